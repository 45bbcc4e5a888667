"""The rank of a score among those of patients with unequal numbers of scans.

This is hierarchical conformal inference: each patient has one vote, shared among their scans.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from roitest.arrays import Floats, Indices


class Score(NamedTuple):
    """Ordered as a tuple: of equal values, the larger lesion is the stronger."""

    value: float
    size: int


NOTHING = Score(-math.inf, 0)
"""Of a scan with no region."""


class Ranking:
    def __init__(self, scores: Floats, patients: Indices) -> None:
        """`scores` has a row (value, size) for each scan, and `patients` a number."""
        _, owners, counts = np.unique(patients, return_inverse=True, return_counts=True)
        self.values, self._sizes = scores.T
        self.weights: Floats = 1 / counts[owners]
        self.patients = len(counts)

    def pvalues(self, score: Score) -> tuple[float, float]:
        """Among all clear scans, and among those with a region.

        The tested patient's vote counts in full against the finding, in both.
        """
        ties = (self.values == score.value) & (self._sizes >= score.size)
        as_strong = 1 + math.fsum(self.weights[(self.values > score.value) | ties])
        with_region = 1 + math.fsum(self.weights[self._sizes > 0])
        return min(as_strong / (1 + self.patients), 1.0), min(as_strong / with_region, 1.0)


def patients_needed(level: float, tests: int = 1) -> int:
    """For the least possible p-value, 1 / (patients + 1), to pass Holm's correction."""
    return math.ceil(tests / level - 1e-9) - 1


def why_too_few(patients: int, level: float, scans: int = 1) -> str | None:
    """If no finding, or no single one among so many scans, could be significant."""
    if patients >= (needed := patients_needed(level, scans)):
        return None
    floor = f"With {patients} control patient(s), no p-value is below {1 / (patients + 1):.3g}"
    if patients < patients_needed(level):
        return f"{floor}. The level {level:g} needs {patients_needed(level)} patients."
    together = math.ceil(scans / (level * (patients + 1)) - 1e-9)
    return (
        f"{floor}. Across {scans:,} tests at the level {level:g}, Holm's correction needs "
        f"{needed:,} patients, and Benjamini-Hochberg's finds nothing unless at least "
        f"{together:,} tests stand out together. Uncorrected p-values are not affected."
    )
