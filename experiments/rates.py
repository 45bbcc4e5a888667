"""Shares of p-values below the level, and means, with 95% intervals."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, TypedDict, TypeVar

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

from roitest import Baseline, Result
from roitest.stats.rates import rate_of

Trial = TypeVar("Trial", Result, Baseline)

LEVEL = 0.05
# Bounds the work where a network hardly ever finds a region.
DRAWS_PER_TRIAL = 50


class Estimate(TypedDict):
    value: float
    low: float
    high: float
    count: int


def rate(pvalues: ArrayLike, patients: Sequence[int] | None = None) -> Estimate:
    """The share at or below the level. NaN, which means no region, does not count."""
    values = np.asarray(pvalues, float)
    is_tested = ~np.isnan(values)
    groups = None if patients is None else np.asarray(patients)[is_tested]
    return share(values[is_tested] <= LEVEL, groups)


def share(hits: ArrayLike, patients: ArrayLike | None = None) -> Estimate:
    """With Clopper and Pearson's interval, widened for the patients if they are given."""
    groups = None if patients is None else np.asarray(patients).tolist()
    found = rate_of(np.asarray(hits, bool).tolist(), groups)
    return _estimate(found.value if found.total else 0.0, found.low, found.high, found.total)


def mean(values: ArrayLike) -> Estimate:
    sample = np.asarray(values, float)
    centre, margin = sample.mean(), 1.96 * stats.sem(sample)
    return _estimate(centre, centre - margin, centre + margin, sample.size)


def with_regions(
    run: Callable[[np.random.Generator], Trial], trials: int, seed: Any
) -> list[Trial]:
    """Repeat until `trials` runs had a region. One seed gives every method the same images."""
    rng, kept = np.random.default_rng(seed), list[Trial]()
    for _ in range(trials * DRAWS_PER_TRIAL):
        if not math.isnan((result := run(rng)).pvalue):
            kept.append(result)
        if len(kept) == trials:
            break
    return kept


def _estimate(value: float, low: float, high: float, count: int) -> Estimate:
    value, low, high = (round(float(number), 4) for number in (value, low, high))
    return {"value": value, "low": low, "high": high, "count": count}
