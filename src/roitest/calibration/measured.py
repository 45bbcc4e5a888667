"""The plain values that a calibration measures."""

from __future__ import annotations

from dataclasses import dataclass

from roitest.arrays import Floats
from roitest.stats.rates import Rate


@dataclass(frozen=True)
class Power:
    """Against inserted lesions of one height."""

    height: float
    found: Rate
    """The share of lesions that the region touched."""
    power: Rate
    """The share of those that was significant."""
    overall: Rate
    """The share of all lesions that was both found and significant."""


@dataclass(frozen=True, eq=False, repr=False)
class Measured:
    level: float
    images: int
    """Null images, with or without a region."""
    groups: int | None
    false_positive_rate: Rate
    """Among null images with a region; among their lesions, if those are not corrected.

    Against controls, for saved predictions and for "simultaneous": among all null images.
    """
    naive_false_positive_rate: Rate
    uniformity_pvalue: float | None
    """Kolmogorov and Smirnov's test, if the p-values are independent and searched in full."""
    pvalues: Floats
    naive_pvalues: Floats
    power: tuple[Power, ...]
    notes: tuple[str, ...]

    @property
    def verdict(self) -> str:
        rate, level = self.false_positive_rate, self.level
        if rate.low > level:
            return f"The false positive rate is above {level:g}: do not trust this set-up."
        if rate.high > 2 * level:
            return f"Too few images had a region to tell whether the level {level:g} holds."
        if rate.high < level:
            return f"The level {level:g} holds with room to spare, which may cost power."
        return f"The false positive rate is consistent with the level {level:g}."
