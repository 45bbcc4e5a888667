"""Contrasts: what is compared once the region is known.

The weights η may depend on the image only through the selection. A contrast's repr is a stable
description of it.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from roitest.arrays import Bools, Floats, Shape
from roitest.errors import OptionError, users_code
from roitest.frontend.images import real_array
from roitest.hypotheses.class_pair import ClassPair
from roitest.hypotheses.parts import Surroundings
from roitest.hypotheses.selections import Selection
from roitest.regions import Region
from roitest.stats.descriptions import describe
from roitest.stats.patches import Patch


class Weights(NamedTuple):
    """η, in two parts that share no pixel."""

    own: Patch
    shared: Patch | None = None
    """The background, if all the lesions of an image have this same one."""

    def dense(self, shape: Shape) -> Floats:
        weights = self.own.dense(shape)
        return weights if self.shared is None else weights + self.shared.dense(shape)


class Contrast(ABC):
    """A contrast of your own defines `weights`.

    Examples:
        >>> from roitest import demo
        >>> class AgainstTheRowsAbove(roitest.Contrast):
        ...     def weights(self, region, mask, shape):
        ...         return (region / region.sum() - np.roll(region, -9, 0) / region.sum())[None]
        >>> model, image = demo.load_network(), demo.lesion_image()
        >>> result = roitest.region_test(model, image, sigma=1, contrast=AgainstTheRowsAbove())
        >>> round(result.statistic, 1)
        1.8
    """

    @abstractmethod
    def weights(self, region: Bools, mask: Bools | None, shape: Shape) -> Floats | None:
        """η as channels × space, or None if there is nothing to compare.

        The region may be compared with the other pixels of `mask`.
        """

    def patches(self, region: Region, around: Surroundings, shape: Shape) -> Weights | None:
        """The same weights, in no more room than they need."""
        weights = self.weights(region.dense(), around.pixels, shape)
        if weights is None:
            return None
        box = tuple(slice(0, length) for length in region.space)
        return Weights(Patch(box, real_array(weights, "The contrast's result"), None))

    def describe(self, part: str, others: str) -> str:
        """For the methods paragraph. `part` names the region, and `others` the pixels left."""
        return f"a custom weighted sum of intensities, with weights that depend only on the {part}"

    def channel_weights(self, channels: int) -> Floats | None:
        """If η is a weight for each pixel times a fixed one for each channel, the latter."""
        return None

    def selection(self, select: Selection) -> Selection:
        """With all else that must be selected, and so conditioned on, to make the weights."""
        return select

    def references(self) -> Reference | None:
        """The other scans in which the same weights are applied and subtracted."""
        return None


class _OfMeans(Contrast):
    """The region's mean, less that of some other pixels or of none."""

    channel: int | None

    def weights(self, region: Bools, mask: Bools | None, shape: Shape) -> Floats | None:
        found = self.patches(Region.of(region), Surroundings(mask), shape) if region.any() else None
        return None if found is None else found.dense(shape)

    def patches(self, region: Region, around: Surroundings, shape: Shape) -> Weights | None:
        if not around.is_apart:
            whole = Region.of(region.dense())
            return self._difference(whole, around.pixels, shape)
        if around.minus_mean is None:
            return None
        box, mean = tuple(slice(0, length) for length in region.space), self._mean(region, shape)
        return Weights(mean, Patch(box, around.minus_mean, mean.channels))

    def _mean(self, region: Region, shape: Shape) -> Patch:
        return Patch(region.box, region.inside[None] / region.size, self.channel_weights(shape[0]))

    def _difference(self, region: Region, others: Bools | None, shape: Shape) -> Weights | None:
        """Less the mean of those of the `others` in the region's box that lie outside it."""
        rest = ~region.inside if others is None else others & ~region.inside
        if not (count := np.count_nonzero(rest)):
            return None
        values = rest / -count
        values[region.inside] = 1 / region.size
        return Weights(Patch(region.box, values[None], self.channel_weights(shape[0])))

    def channel_weights(self, channels: int) -> Floats:
        if self.channel is None:
            return np.array([1 / channels] * channels)
        if not isinstance(self.channel, int | np.integer) or self.channel not in range(channels):
            raise OptionError(
                f"The image has no channel {self.channel!r}: they run from 0 to {channels - 1}."
            )
        return np.asarray(np.eye(channels)[int(self.channel)])


@dataclass(frozen=True)
class Background(_OfMeans):
    """The region's mean less that of the other pixels: over all channels, or in one."""

    channel: int | None = None

    def describe(self, part: str, others: str) -> str:
        return f"{_mean_of(part, self.channel)} minus that of {others}"


@dataclass(frozen=True)
class Ring(_OfMeans):
    """The region's mean less that of the other pixels within `width` pixels (Euclidean) of it."""

    width: float
    channel: int | None = None

    def __post_init__(self) -> None:
        if not (isinstance(self.width, Real) and 1 <= self.width < math.inf):
            raise OptionError(f"A ring's width is a number of pixels from 1, not {self.width!r}.")

    def describe(self, part: str, others: str) -> str:
        near = f"{others} within {self.width:g} pixels of it"
        return f"{_mean_of(part, self.channel)} minus that of {near}"

    def patches(self, region: Region, around: Surroundings, shape: Shape) -> Weights | None:
        from scipy import ndimage

        region = region.with_margin(int(self.width))
        near = ndimage.distance_transform_edt(~region.inside) <= self.width
        near = near if around.pixels is None else near & around.pixels[region.box]
        return self._difference(region, near, shape)


@dataclass(frozen=True)
class RegionMean(_OfMeans):
    """The region's mean alone, to set against a `template` or a `null_value`."""

    channel: int | None = None

    def describe(self, part: str, others: str) -> str:
        return _mean_of(part, self.channel)

    def patches(self, region: Region, around: Surroundings, shape: Shape) -> Weights | None:
        return Weights(self._mean(region, shape))


@dataclass(frozen=True)
class OtherClass(_OfMeans):
    """The mean of the class that `Argmax` selects, less that of the pixels where `label` wins."""

    label: int
    channel: int | None = None

    def describe(self, part: str, others: str) -> str:
        return f"{_mean_of(part, self.channel)} minus that of the pixels of class {self.label}"

    def selection(self, select: Selection) -> Selection:
        """It narrows the surroundings to the other class."""
        return ClassPair(select, self.label)


@dataclass(frozen=True)
class FunctionContrast(Contrast):
    """A user's function from the region to a weight for each pixel, in any layout of theirs."""

    function: Callable[[Bools], Any]

    def weights(self, region: Bools, mask: Bools | None, shape: Shape) -> Floats | None:
        with users_code("The contrast", OptionError):
            weights: Floats | None = self.function(region.copy())
        return weights


class Reference(Contrast):
    """The region's mean less its mean in other scans, aligned with the image.

    Args:
        images: One scan of the image's shape, or several. Their noise counts, and must be
            independent of the image's and of each other's. In a cohort, None: each scan
            has its own `reference`.
        channel: Compare this channel, not the mean of all.
        contrast: Compare this contrast between the scans, in place of the region's mean.
            `Ring` or `Background` ignore a difference in overall brightness.
        sigma, covariance: The noise of each reference scan, if it differs from the image's.
    """

    def __init__(
        self,
        images: ArrayLike | None,
        channel: int | None = None,
        *,
        contrast: Any = None,
        sigma: ArrayLike | None = None,
        covariance: Any = None,
    ) -> None:
        if contrast is not None and channel is not None:
            raise OptionError("Name the channel in the Reference's `contrast`.")
        self.images = None if images is None else real_array(images, "The reference").copy()
        self.contrast = RegionMean(channel) if contrast is None else as_contrast(contrast)
        self.sigma, self.covariance = sigma, covariance

    def __repr__(self) -> str:
        return describe(self, **vars(self))

    def weights(self, region: Bools, mask: Bools | None, shape: Shape) -> Floats | None:
        return self.contrast.weights(region, mask, shape)

    def patches(self, region: Region, around: Surroundings, shape: Shape) -> Weights | None:
        return self.contrast.patches(region, around, shape)

    def describe(self, part: str, others: str) -> str:
        return (
            f"{self.contrast.describe(part, others)}, less the same quantity in the aligned, "
            "independent reference scans (averaged if several)"
        )

    def channel_weights(self, channels: int) -> Floats | None:
        return self.contrast.channel_weights(channels)

    def selection(self, select: Selection) -> Selection:
        return self.contrast.selection(select)

    def references(self) -> Reference:
        return self


def as_contrast(given: Any) -> Contrast:
    if isinstance(given, Contrast):
        return given
    if isinstance(given, type) or not callable(given):
        raise OptionError(
            "`contrast` must be one such as Background() or Ring(4), or a function from the "
            f"region to weights, not {given!r}."
        )
    return FunctionContrast(given)


def _mean_of(part: str, channel: int | None) -> str:
    return f"the mean intensity{'' if channel is None else f' (channel {channel})'} of the {part}"
