"""Two common tests that are not valid after selection. They are here for comparison only."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any, Unpack

import numpy as np
from numpy.typing import ArrayLike

from roitest.arrays import Bools
from roitest.errors import OptionError
from roitest.inference.gaussian import GaussianNull
from roitest.inference.randomness import generator_for
from roitest.inference.selector import as_source
from roitest.inference.specification import Keywords, Record, Specification
from roitest.inference.statistic import Statistic, applied
from roitest.inference.subject import Subject
from roitest.inference.watch import Watch
from roitest.requirements import require_count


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


def naive_test(model: Any, image: ArrayLike, **keywords: Unpack[Keywords]) -> Baseline:
    """A z-test as if the region had been drawn beforehand. It takes `region_test`'s keywords.

    Returns:
        A `Baseline`, whose `pvalue` is too small.

    Examples:
        >>> from roitest import demo
        >>> roitest.naive_test(demo.load_network(), demo.noise_image(), sigma=1.0).pvalue < 0.05
        True
    """
    subject = Subject(model, as_source(model, False), Record(image), Specification(**keywords))
    null, part = GaussianNull(subject, "note"), subject.whole(subject.selector.plain)
    if (measured := null.measure(part)) is None:
        return Baseline("naive", math.nan, math.nan, part.region.dense())
    return Baseline(
        "naive", null.question(measured).naive_pvalue(), measured.statistic, part.region.dense()
    )


def permutation_test(model: Any, image: ArrayLike, **keywords: Unpack[Keywords]) -> Baseline:
    """Shuffle the pixels within the mask, select again, and compare absolute statistics.

    It takes `region_test`'s keywords, with 1,000 `permutations` by default, and needs no noise.

    Returns:
        A `Baseline`. In its `pvalue`, a shuffle with no region counts as less extreme.

    Examples:
        >>> from roitest import demo
        >>> model, image = demo.load_network(), demo.lesion_image()
        >>> roitest.permutation_test(model, image, permutations=19).pvalue <= 0.2
        True
    """
    require_count("permutations", keywords.setdefault("permutations", 1000), least=1)
    spec = Specification(**keywords)
    return permuted(Subject(model, as_source(model, False), Record(image), spec))


def permuted(subject: Subject) -> Baseline:
    spec, pixels, statistic = subject.spec, subject.frame.pixels, Statistic(subject)
    if not subject.selector.source.can_rerun:
        raise OptionError("The permutation test selects again, which a saved prediction cannot do.")
    part = subject.whole(subject.selector.plain)
    if (weights := statistic.weights(part)) is None:
        return Baseline("permutation", math.nan, math.nan, part.region.dense(), math.nan)
    value = applied(weights.own, statistic.residual(pixels))
    observed = abs(value - spec.null_value) * (1 - 1e-12)  # so that ties count
    rng, _ = generator_for(pixels, spec.rng)
    places = np.arange(pixels[0].size) if subject.mask is None else np.flatnonzero(subject.mask)
    shuffled = pixels.copy()
    flat = shuffled.reshape(len(pixels), -1)
    with_region = as_extreme = 1  # the image itself is one of its permutations
    with Watch(None, spec.progress, "Permuting") as watch:
        for done in range(spec.permutations):
            watch.begin_part(done, spec.permutations)
            watch.check()
            flat[:, places] = flat[:, rng.permutation(places)]
            weights = statistic.weights(subject.whole(subject.selector.mark(shuffled)))
            if weights is not None:
                with_region += 1
                other = applied(weights.own, statistic.residual(shuffled))
                as_extreme += abs(other - spec.null_value) >= observed
    pvalue = as_extreme / (spec.permutations + 1)
    return Baseline("permutation", pvalue, value, part.region.dense(), as_extreme / with_region)
