"""Makes reference scans do what they are for: cancel the anatomy."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from roitest.arrays import Bools, Floats

# One image in 15,000 whose references have its own gain goes this far.
SIGNIFICANCE = 4.0
# Once all the pixels show a difference, those outside the region need only go this far.
CONFIRMING = 2.5
# A lesion's rim is often left unmarked, so this many pixels around the region do not count.
RIM = 3


def distinct(scans: list[Floats]) -> list[Floats]:
    return [a for i, a in enumerate(scans) if not any(np.array_equal(a, b) for b in scans[:i])]


def away_from(region: Bools, usable: Bools | None) -> Bools:
    from scipy import ndimage

    away = ~np.asarray(ndimage.maximum_filter(region, 2 * RIM + 1))
    return away if usable is None else away & usable


class Gain(NamedTuple):
    """From the reference to the image. Each is channels × 1 × …"""

    factor: Floats
    error: Floats


class Pair(NamedTuple):
    """An image and the mean of its references, as channels × space."""

    image: Floats
    reference: Floats
    share: float
    """The image's part of their difference's variance."""
    variance: Callable[[Floats], float]
    """wᵀΣw, for weights w on that difference."""

    def may_differ_in_gain(self, usable: Bools | None) -> bool:
        difference = self.image - self.reference
        levels = (self._level(usable, is_centred) for is_centred in (False, True))
        return any(np.vdot(w, difference) ** 2 > SIGNIFICANCE**2 * self.variance(w) for w in levels)

    def gain(self, away: Bools, ignore_offset: bool) -> Gain | None:
        """From the pixels `away` from the region. None if it may be 1 in every channel.

        A ratio of levels is precise, but takes an offset for a gain. So for a contrast that
        cancels offsets, the slope against the anatomy has to bear it out.
        """
        if not away.any():
            return None
        factor, error = self._slope(self._level(away, is_centred=False))
        if ignore_offset:
            slope, slope_error = self._slope(self._level(away, is_centred=True))
            gap = np.abs(slope - factor)
            is_ratio = (gap < np.abs(slope - 1)) & (gap < SIGNIFICANCE * slope_error)
            factor, error = np.where(is_ratio, [factor, error], [slope, slope_error])
        is_clear = np.abs(factor - 1) > CONFIRMING * error
        return Gain(np.where(is_clear, factor, 1), error * is_clear) if is_clear.any() else None

    def _level(self, usable: Bools | None, is_centred: bool) -> Floats:
        """A mean of the two that is independent of their difference, so it can serve as weights."""
        level = (1 - self.share) * self.image + self.share * self.reference
        if is_centred:
            where = True if usable is None else usable
            level -= level.mean(tuple(range(1, level.ndim)), keepdims=True, where=where)
        return level if usable is None else level * usable

    def _slope(self, level: Floats) -> Gain:
        shape = (len(level), *[1] * (level.ndim - 1))
        factors, errors = np.ones(len(level)), np.zeros(len(level))
        for channel, alone in enumerate(np.eye(len(level))):
            weights = level * alone.reshape(shape)
            theirs = np.vdot(weights, self.reference)
            # Where there is no anatomy to cancel, the ratio is one of noise to noise.
            if theirs > 0.5 * np.vdot(weights, weights):
                factors[channel] = np.vdot(weights, self.image) / theirs
                errors[channel] = math.sqrt(self.variance(weights)) / theirs
        return Gain(factors.reshape(shape), errors.reshape(shape))
