"""Makes reference scans do what they are for: cancel the anatomy."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from roitest.arrays import Bools, Floats, channel_means

# Standard errors that one image in 15,000 reaches by chance, and for the gain, one in 3,000.
SIGNIFICANCE, GAIN_SIGNIFICANCE = 4.0, 3.6
# Once all the pixels show a difference, those outside the region need only go this far.
CONFIRMING = 2.5
# A lesion's rim is often left unmarked, so this many pixels around the region do not count.
RIM = 3
# Another lesion that came or went is this thick, as an edge that is out of line is not. All of them
# cover at most that share of the image.
THICK, LARGEST_CHANGE = 5, 0.25


def distinct(scans: list[Floats]) -> list[Floats]:
    return [a for i, a in enumerate(scans) if not any(np.array_equal(a, b) for b in scans[:i])]


def _away_from(marked: Bools, usable: Bools) -> Bools:
    """The rim is narrower if it would take most of what is left, as around speckle."""
    from scipy import ndimage

    outside = usable & ~marked
    for rim in range(RIM, 0, -1):
        away: Bools = usable & ~ndimage.maximum_filter(marked, 2 * rim + 1)
        if away.sum() >= outside.sum() / 2:
            return away
    return outside


def _smoothed(difference: Floats, usable: Bools) -> Floats:
    """Less its median."""
    from scipy import ndimage

    smooth = ndimage.uniform_filter(difference, 3)
    return np.asarray(smooth - np.median(smooth[usable]))


def _changes(smooth: Floats, away: Bools) -> Bools:
    """Thick areas in which a smoothed difference is plainly not zero."""
    from scipy import ndimage

    limit = 3 * np.median(np.abs(smooth[away]))  # two standard deviations
    window = [min(THICK, length) for length in smooth.shape]
    sides = (sign * smooth > limit for sign in (1, -1))
    cores = np.any([ndimage.minimum_filter(side, window) for side in sides], axis=0)
    return np.asarray(ndimage.maximum_filter(cores, window))


def _centred(values: Floats, usable: Bools | None) -> Floats:
    """Less each channel's mean, and zero on the pixels that are not usable."""
    centred = values - channel_means(values, usable)
    return centred if usable is None else centred * usable


class Gain(NamedTuple):
    """From the reference to the image. Each is channels × 1 × …"""

    factor: Floats
    error: Floats


@dataclass(frozen=True, eq=False)
class Pair:
    """An image and the mean of its references, as channels × space."""

    image: Floats
    reference: Floats
    share: float
    """The image's part of their difference's variance."""
    variance: Callable[[Floats], float]
    """wᵀΣw, for weights w on that difference."""

    @cached_property
    def mean(self) -> Floats:
        """One of the two that is independent of their difference, so it can weigh or select."""
        return (1 - self.share) * self.image + self.share * self.reference

    def unchanged(self, region: Bools, usable: Bools | None) -> Bools:
        """The pixels away from the region, and from any other lesion that came or went."""
        usable = np.ones(region.shape, bool) if usable is None else usable
        if not (away := _away_from(region, usable)).any():
            return away
        # Whichever gain cancels most of the anatomy; a lesion may mislead either estimate.
        gains = [
            np.ones(1),
            *(self._slope(self._level(away, each)).factor for each in (False, True)),
        ]
        differences = ((self.image - gain * self.reference).mean(axis=0) for gain in gains)
        smoothed = (_smoothed(difference, away) for difference in differences)
        changes = _changes(min(smoothed, key=lambda each: np.median(np.abs(each[away]))), away)
        if not changes.any() or (changes & away).sum() > LARGEST_CHANGE * away.sum():
            return away
        return _away_from(region | changes, usable)

    def may_differ_in_gain(self, usable: Bools | None) -> bool:
        levels = (self._level(usable, is_centred) for is_centred in (False, True))
        return any(self._shows(level, GAIN_SIGNIFICANCE) for level in levels)

    def gain(self, usable: Bools | None, unchanged: Bools, ignore_offset: bool) -> Gain | None:
        """From the `unchanged` pixels. None if it may be 1 in every channel.

        A ratio of levels is precise, but takes an offset for a gain. So for a contrast that
        cancels offsets, the slope against the anatomy has to bear it out.
        """
        if not unchanged.any():
            return None
        factor, error = self._slope(self._level(unchanged, is_centred=False))
        of_all = self._slope(self._level(usable, is_centred=False)).factor
        is_clear = np.abs(factor - 1) > np.minimum(CONFIRMING * error, np.abs(factor - of_all))
        if ignore_offset:
            slope, slope_error = self._slope(self._level(unchanged, is_centred=True))
            gap = np.abs(slope - factor)
            is_ratio = is_clear & (gap < np.abs(slope - 1)) & (gap < SIGNIFICANCE * slope_error)
            factor, error = np.where(is_ratio, [factor, error], [slope, slope_error])
            is_clear = is_ratio | (np.abs(slope - 1) > CONFIRMING * slope_error)
        return Gain(np.where(is_clear, factor, 1), error * is_clear) if is_clear.any() else None

    def misalignment(self, usable: Bools | None, unchanged: Callable[[], Bools]) -> Floats | None:
        """What a slight shift or blur of the references adds to the difference, if one shows.

        To first order that is a blend of the anatomy's slopes and curvatures along the axes.
        """
        from scipy import ndimage

        smooth = ndimage.uniform_filter(self.mean, (1, *[3] * (self.image.ndim - 1)))
        axes = [axis for axis in range(1, smooth.ndim) if smooth.shape[axis] > 2]

        def shapes() -> Iterator[Floats]:
            for axis, taps in itertools.product(axes, ([-1, 0, 1], [1, -2, 1])):
                yield ndimage.correlate1d(smooth, taps, axis)

        def is_shown(within: Bools | None) -> bool:
            return any(self._shows(_centred(each, within), SIGNIFICANCE) for each in shapes())

        if not (is_shown(usable) and (within := unchanged()).any() and is_shown(within)):
            return None
        columns = np.stack([_centred(each, within)[:, within].ravel() for each in shapes()], axis=1)
        amounts = np.linalg.lstsq(columns, (self.image - self.reference)[:, within].ravel())[0]
        return np.asarray(sum(map(np.multiply, amounts, shapes())))

    def _shows(self, weights: Floats, errors: float) -> bool:
        """Does the difference follow these weights by so many standard errors?"""
        lead = np.vdot(weights, self.image) - np.vdot(weights, self.reference)
        return bool(lead**2 > errors**2 * self.variance(weights))

    def _level(self, usable: Bools | None, is_centred: bool) -> Floats:
        if is_centred:
            return _centred(self.mean, usable)
        return self.mean if usable is None else self.mean * usable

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
