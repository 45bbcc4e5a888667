"""A share of trials, with its confidence interval."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

_TAIL = 0.025


@dataclass(frozen=True)
class Rate:
    """`count` of `total`, with a 95% interval. Of no trials, the value is NaN."""

    value: float
    low: float
    high: float
    count: int
    total: int

    def __str__(self) -> str:
        if not self.total:
            return "no trials"
        interval = f"95% interval {self.low:.3f} to {self.high:.3f}"
        return f"{self.value:.3f} ({interval}; {self.count} of {self.total})"


def rate_of(hits: Sequence[bool], groups: Sequence[Hashable] | None = None) -> Rate:
    """Clopper and Pearson's interval. Trials of one group, such as a patient, may be dependent."""
    count, total = int(sum(hits)), len(hits)
    if not total:
        return Rate(math.nan, 0.0, 1.0, 0, 0)
    share = count / total
    size = total if groups is None else _effective_size(hits, groups)
    yes, no = share * size, (1 - share) * size
    low = special.betaincinv(yes, no + 1, _TAIL) if yes else 0.0
    high = special.betaincinv(yes + 1, no, 1 - _TAIL) if no else 1.0
    return Rate(share, float(low), float(high), count, total)


def _effective_size(hits: Sequence[bool], groups: Sequence[Hashable]) -> float:
    """How many independent trials would be as precise (the method of Korn and Graubard)."""
    numbers = {group: number for number, group in enumerate(dict.fromkeys(groups))}
    total, count, share = len(hits), len(numbers), float(np.mean(hits))
    if count in (1, total) or share in (0.0, 1.0):  # the data say nothing about dependence
        return count
    excess = np.bincount([numbers[group] for group in groups], np.asarray(hits) - share)
    variance = count / (count - 1) * float(excess @ excess) / total**2
    size = min(share * (1 - share) / variance, total) if variance else total
    few_groups = special.stdtrit(total - 1, _TAIL) / special.stdtrit(count - 1, _TAIL)
    return max(size * float(few_groups) ** 2, 1.0)
