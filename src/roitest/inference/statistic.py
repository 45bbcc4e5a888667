"""The statistic of a region: a contrast, applied to the image less what is expected of it."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from roitest.arrays import Bools, Floats
from roitest.errors import ImageError, OptionError
from roitest.frontend.images import real_array
from roitest.hypotheses.contrasts import Weights
from roitest.hypotheses.parts import Part, Surroundings
from roitest.inference.frame import Frame
from roitest.inference.subject import Subject
from roitest.stats.patches import Patch


class Statistic:
    def __init__(self, subject: Subject) -> None:
        record, frame = subject.record, subject.frame
        self._frame, self._mask, self._contrast = frame, subject.mask, subject.spec.comparison
        self.channel_weights = self._contrast.channel_weights(len(frame.pixels))
        self._pixels = frame.pixels[0].size if self._mask is None else np.count_nonzero(self._mask)
        self._narrowed: Callable[[Surroundings], Surroundings] | None = None
        self.references: list[Floats] = []
        self.expected: Floats | None = None
        if record.references is not None:
            if record.template is not None:
                raise OptionError("Give a `template` or a Reference: each says what to expect.")
            self.references = _reference_scans(record.references, frame)
            self.expected = np.mean(self.references, axis=0)
        elif self._contrast.references() is not None:
            raise OptionError("The Reference has no images.")
        elif record.template is not None:
            self.expected = frame.fit_mean(record.template, "The template")

    def weigh_only(self, pixels: Bools) -> None:
        """Give no weight to the other pixels, be they in the region or not."""
        self._mask, self._pixels = pixels, np.count_nonzero(pixels)
        self._narrowed = functools.lru_cache(maxsize=1)(
            lambda around: replace(
                around, pixels=pixels if around.pixels is None else pixels & around.pixels
            )
        )

    def weights(self, part: Part) -> Weights | None:
        """None if the region is empty or full, or the contrast has nothing to compare."""
        shape = self._frame.pixels.shape
        region, around = part.region, part.surroundings
        if self._narrowed is not None and self._mask is not None:
            region = region._replace(inside=region.inside & self._mask[region.box])
            around = self._narrowed(around)
        if not 0 < region.size < self._pixels:
            return None
        weights = self._contrast.patches(region, around, shape)
        if weights is None or self.channel_weights is not None:
            return weights
        values = weights.own.values  # of a user's contrast
        values = values if values.shape == shape else self._in_our_layout(values)
        if self._mask is not None and values[:, ~self._mask].any():
            raise OptionError(
                "The contrast gives weight to pixels outside the mask, or in a perfectly flat area."
            )
        return Weights(weights.own._replace(values=values)) if values.any() else None

    def cancels_offsets(self, part: Part) -> bool:
        """Do the weights add up to zero in each channel?"""
        if (weights := self.weights(part)) is None:
            return True
        rows = weights.dense(self._frame.pixels.shape).reshape(len(self._frame.pixels), -1)
        return bool(np.abs(rows.sum(axis=1)).max() <= 1e-6 * np.abs(rows).sum())

    def residual(self, pixels: Floats) -> Floats:
        return pixels if self.expected is None else pixels - self.expected

    def _in_our_layout(self, values: Floats) -> Floats:
        frame, shape = self._frame, self._frame.pixels.shape
        pixels = frame.pixels[0].size
        if values.ndim == 1 and values.size in (pixels, frame.pixels.size):
            values = values.reshape(frame.space if values.size == pixels else frame.given_shape)
        weights = frame.fit_map(values)
        if weights is None or weights.size < pixels:
            raise OptionError(
                f"The contrast must return a weight for each pixel: shape {frame.space}, "
                f"not {values.shape}."
            )
        return weights if weights.shape == shape else np.broadcast_to(weights / shape[0], shape)


def applied(patch: Patch | None, pixels: Floats) -> float:
    """ηᵀx, for a channels × space image x."""
    if patch is None:
        return 0.0
    within = pixels[:, *patch.box]
    if patch.channels is None:
        return float(np.vdot(patch.values, within))
    return float(patch.channels.dot(within.reshape(len(within), -1).dot(patch.values.ravel())))


def _reference_scans(given: ArrayLike, frame: Frame) -> list[Floats]:
    """Each as channels × space."""
    images, pixels = real_array(given, "The reference"), frame.pixels
    scans = []
    for scan in images if images.ndim and images.size > pixels.size else [images]:
        fitted = frame.fit_map(scan) if scan.size == pixels.size else None
        if fitted is None:
            raise ImageError(
                f"The reference has shape {images.shape}, which is neither one scan like the "
                f"image, {frame.given_shape}, nor several."
            )
        scans.append(fitted.reshape(pixels.shape))
        if np.array_equal(scans[-1], pixels):
            raise ImageError("A reference is the image itself. It must be an independent scan.")
    return scans
