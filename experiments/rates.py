"""Shares of p-values below the level, and means, with 95% intervals."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, TypedDict, TypeVar

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

from roitest import Baseline, NoiseError, Result
from roitest.stats.rates import rate_of

Trial = TypeVar("Trial", Result, Baseline)

LEVEL = 0.05
# Bounds the work where a network hardly ever finds a region.
DRAWS_PER_TRIAL = 50
# A right noise model is refused now and then. More than this would bias a rate unseen.
MOST_REFUSED = 0.01


class Estimate(TypedDict):
    value: float
    low: float
    high: float
    count: int


def rate(pvalues: ArrayLike, patients: Sequence[str] | None = None) -> Estimate:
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
    kept, refused = with_regions_and_refusals(run, trials, seed)
    if refused["low"] > MOST_REFUSED:
        raise RuntimeError(f"{refused['value']:.0%} of the images were refused.")
    return kept


def with_regions_and_refusals(
    run: Callable[[np.random.Generator], Trial], trials: int, seed: Any
) -> tuple[list[Trial], Estimate]:
    """Also the share of draws that were refused, as when they contradict their noise model.

    A refusal uses up a trial, so that a study ends even if all images are refused.
    """
    rng, kept, draws, refusals = np.random.default_rng(seed), list[Trial](), 0, 0
    while len(kept) + refusals < trials and draws < trials * DRAWS_PER_TRIAL:
        draws += 1
        try:
            if not math.isnan((result := run(rng)).pvalue):
                kept.append(result)
        except NoiseError:
            refusals += 1
    return kept, share(np.arange(draws) < refusals)


def _estimate(value: float, low: float, high: float, count: int) -> Estimate:
    value, low, high = (round(float(number), 4) for number in (value, low, high))
    return {"value": value, "low": low, "high": high, "count": count}
