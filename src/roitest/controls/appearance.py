"""A few numbers that show whether a scan is plainly unlike the controls."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from roitest.arrays import Floats

_SAMPLED_VALUES = 4096
# How far beyond the range of all the controls a number must lie.
_SIZE_FACTOR, _INTENSITY_FACTOR = 1.25, 1.5

OTHER_SIZE = (
    "The scan's size is unlike that of any control. A larger scan has more room for false "
    "findings, so its p-value may be too small."
)
OTHER_INTENSITY = (
    "The scan's intensities are unlike those of any control. If it comes from another scanner or "
    "was prepared in another way, its p-value may be wrong."
)


class Appearance(NamedTuple):
    pixels: float
    level: float
    """The median of the values that are not zero; NaN if there are none."""
    spread: float
    """Between their first and last decile."""

    @classmethod
    def of(cls, image: Floats) -> Appearance:
        """`image` is channels × space."""
        count = min(image.size, _SAMPLED_VALUES)
        # Steps of the golden ratio spread evenly, and fall in with no axis of the image.
        places = np.arange(count) * (math.sqrt(5) - 1) / 2 % 1 * image.size
        values = np.sort(image.take(places.astype(np.intp)))
        if not len(values := values[values != 0]):
            return cls(image[0].size, math.nan, math.nan)
        low, level, high = values[[len(values) * tenths // 10 for tenths in (1, 5, 9)]].tolist()
        return cls(image[0].size, level, high - low)

    def differences(self, controls: Floats) -> list[str]:
        """Notes. `controls` has a row like this one for each scan."""
        least = Appearance(*np.fmin.reduce(controls).tolist())
        most = Appearance(*np.fmax.reduce(controls).tolist())
        has_other_size = (
            not least.pixels / _SIZE_FACTOR <= self.pixels <= most.pixels * _SIZE_FACTOR
        )
        reach = (_INTENSITY_FACTOR - 1) * most.spread
        has_other_intensity = (
            self.level < least.level - reach
            or self.level > most.level + reach
            or self.spread < least.spread / _INTENSITY_FACTOR**2
            or self.spread > most.spread * _INTENSITY_FACTOR
        )
        return [OTHER_SIZE] * has_other_size + [OTHER_INTENSITY] * has_other_intensity
