"""Contrasts: what is compared once the region is known.

The weights η may depend on the image only through the selection. A contrast's repr is a stable
description of it.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from roitest.arrays import Bools, Floats, Shape
from roitest.errors import OptionError
from roitest.frontend.images import real_array
from roitest.stats.descriptions import describe


class Contrast(ABC):
    @abstractmethod
    def weights(self, region: Bools, mask: Bools | None, shape: Shape) -> Floats | None:
        """η as channels × space, or None if there is nothing to compare.

        The region may be compared with the other pixels of `mask`.
        """


@dataclass(frozen=True)
class Background(Contrast):
    """The region's mean less that of the other pixels: over all channels, or in one."""

    channel: int | None = None

    def weights(self, region: Bools, mask: Bools | None, shape: Shape) -> Floats | None:
        rest = ~region if mask is None else mask & ~region
        inside, outside = np.count_nonzero(region), np.count_nonzero(rest)
        spread = _channel_weights(self.channel, shape[0])
        if inside == 0 or outside == 0:
            return None
        weights = np.multiply.outer(spread / -outside, rest.astype(np.float64))
        for plane, share in zip(weights, spread, strict=True):
            plane[region] = share / inside
        return weights


@dataclass(frozen=True)
class Ring(Contrast):
    """The region's mean less that of the other pixels within `width` pixels (Euclidean) of it."""

    width: float
    channel: int | None = None

    def __post_init__(self) -> None:
        if not (isinstance(self.width, Real) and 1 <= self.width < math.inf):
            raise OptionError(f"A ring's width is a number of pixels from 1, not {self.width!r}.")

    def weights(self, region: Bools, mask: Bools | None, shape: Shape) -> Floats | None:
        near = within(region, self.width)
        return Background(self.channel).weights(
            region, near if mask is None else near & mask, shape
        )


@dataclass(frozen=True)
class RegionMean(Contrast):
    """The region's mean alone, to set against a `template` or a `null_value`."""

    channel: int | None = None

    def weights(self, region: Bools, mask: Bools | None, shape: Shape) -> Floats | None:
        spread, size = _channel_weights(self.channel, shape[0]), np.count_nonzero(region)
        return np.multiply.outer(spread, region / size) if size else None


@dataclass(frozen=True)
class OtherClass(Contrast):
    """The mean of the class that `Argmax` selects, less that of the pixels where `label` wins."""

    label: int
    channel: int | None = None

    def weights(self, region: Bools, mask: Bools | None, shape: Shape) -> Floats | None:
        """The selection has narrowed `mask` to the two classes."""
        return Background(self.channel).weights(region, mask, shape)


class Reference:
    """The region's mean less its mean in other scans, aligned with the image.

    Args:
        images: One scan of the image's shape, or several. Their noise counts, and must be
            independent of the image's and of each other's.
        channel: Compare this channel, not the mean of all.
        contrast: Compare this contrast between the scans, in place of the region's mean.
            `Ring` or `Background` ignore a difference in overall brightness.
        sigma, covariance: The noise of each reference scan, if it differs from the image's.
    """

    def __init__(
        self,
        images: ArrayLike,
        channel: int | None = None,
        *,
        contrast: Any = None,
        sigma: ArrayLike | None = None,
        covariance: Any = None,
    ) -> None:
        if contrast is not None and channel is not None:
            raise OptionError("Name the channel in the Reference's `contrast`.")
        self.images = real_array(images, "The reference").copy()
        self.images.setflags(write=False)
        self.contrast = RegionMean(channel) if contrast is None else contrast
        self.sigma, self.covariance = sigma, covariance

    def __repr__(self) -> str:
        return describe(self, **vars(self))


def within(region: Bools, distance: float) -> Bools:
    """The pixels no further than `distance` from the region, itself included."""
    from scipy import ndimage

    near = np.zeros(region.shape, bool)
    for box in ndimage.find_objects(region.view(np.uint8)):
        reach = int(distance)
        box = tuple(slice(max(side.start - reach, 0), side.stop + reach) for side in box)
        near[box] = ndimage.distance_transform_edt(~region[box]) <= distance
    return near


def _channel_weights(channel: int | None, channels: int) -> Floats:
    if channel is None:
        return np.full(channels, 1 / channels)
    if not isinstance(channel, int | np.integer) or channel not in range(channels):
        raise OptionError(
            f"The image has no channel {channel!r}: they run from 0 to {channels - 1}."
        )
    return np.asarray(np.eye(channels)[int(channel)])
