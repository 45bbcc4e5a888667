"""Two common tests that are not valid after selection. They are here for comparison only."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from roitest.arrays import Bools
from roitest.inference.hypothesis import Hypothesis
from roitest.inference.options import Options, require_count
from roitest.inference.randomness import generator_for
from roitest.inference.selectors import Selector, any_selector
from roitest.inference.tester import question_of
from roitest.inference.watch import Watch


@dataclass(frozen=True, eq=False)
class Baseline:
    """For comparison only. With no region to test, the numbers are NaN."""

    method: str
    pvalue: float
    statistic: float
    region: Bools = field(repr=False)
    pvalue_given_region: float | None = None
    """Of the permutation test: counts only the permutations in which a region was found."""
    note: str = "For comparison only: this p-value is not valid after selection."


def naive_test(model: Any, image: ArrayLike, **keywords: Any) -> Baseline:
    """A z-test as if the region had been drawn beforehand. It takes `region_test`'s keywords."""
    options = Options(**keywords)
    selector = any_selector(model, image, options)
    hypothesis = Hypothesis(selector.frame, selector.mask, options)
    hypothesis.require_noise()
    region, weights = selector.plain.region, hypothesis.weights(selector.plain)
    if weights is None:
        return Baseline("naive", math.nan, math.nan, region)
    measured = hypothesis.measure(weights)
    pvalue = question_of(measured, options).naive_pvalue()
    return Baseline("naive", pvalue, measured.statistic, region)


def permutation_test(
    model: Any, image: ArrayLike, *, permutations: int = 1000, **keywords: Any
) -> Baseline:
    """Shuffle the pixels within the mask, select again, and compare absolute statistics.

    A shuffle in which no region is found counts as less extreme. It takes `region_test`'s
    keywords, and needs no noise level.
    """
    require_count("permutations", permutations, least=1)
    options = Options(permutations=permutations, **keywords)
    selector = any_selector(model, image, options)
    return permuted(selector, Hypothesis(selector.frame, selector.mask, options), options)


def permuted(selector: Selector, hypothesis: Hypothesis, options: Options) -> Baseline:
    pixels, plain = selector.frame.pixels, selector.plain
    if (weights := hypothesis.weights(plain)) is None:
        return Baseline("permutation", math.nan, math.nan, plain.region, math.nan)
    statistic = hypothesis.statistic(weights, pixels)
    observed = abs(statistic - options.null_value) * (1 - 1e-12)  # so that ties count
    rng, _ = generator_for(pixels, options.rng)
    places = np.arange(pixels[0].size) if selector.mask is None else np.flatnonzero(selector.mask)
    shuffled = pixels.copy()
    flat = shuffled.reshape(len(pixels), -1)
    with_region = as_extreme = 1  # the image itself is one of its permutations
    with Watch(None, options.progress, "Permuting") as watch:
        for done in range(options.permutations):
            watch.begin_part(done, options.permutations)
            watch.check()
            flat[:, places] = flat[:, rng.permutation(places)]
            if (weights := hypothesis.weights(selector.choose(shuffled))) is not None:
                with_region += 1
                distance = abs(hypothesis.statistic(weights, shuffled) - options.null_value)
                as_extreme += distance >= observed
    pvalue = as_extreme / (options.permutations + 1)
    return Baseline("permutation", pvalue, statistic, plain.region, as_extreme / with_region)
