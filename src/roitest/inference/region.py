"""`region_test` and `lesion_tests`: from a model and an image to a result."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any, Literal, Unpack, cast

import numpy as np
from numpy.typing import ArrayLike

from roitest.controls.table import Controls
from roitest.hypotheses.selections import Selection
from roitest.inference.analysis import Analysis
from roitest.inference.lesions import LesionResults
from roitest.inference.result import Result
from roitest.inference.specification import (
    Keywords,
    LesionRule,
    Record,
    ScoreFunction,
    Search,
    Specification,
)
from roitest.stats.pvalues import Alternative


def region_test(
    model: Any,
    image: ArrayLike,
    *,
    sigma: ArrayLike | None = None,
    covariance: Any = None,
    controls: Controls | None = None,
    score: ScoreFunction | None = None,
    patient: Hashable = None,
    stratum: Hashable = None,
    select: Selection | None = None,
    contrast: Any = None,
    mask: ArrayLike | None = None,
    template: ArrayLike | None = None,
    null_value: float = 0.0,
    method: str = "hybrid",
    search: Search = "auto",
    alternative: Alternative = "two-sided",
    alpha: float | None = None,
    rtol: float = 1e-3,
    atol: float = 0.0,
    time_limit: float | None = None,
    progress: bool | None = None,
    gamma: float | None = None,
    rng: int | np.random.Generator | None = None,
    permutations: int = 0,
) -> Result:
    """Test the region that a network marks in an image, given that the network chose it.

    Args:
        model: From `load_model`, or anything that it takes; or any function from an image to its
            region or its scores; or a saved `Prediction`.
        image: One image, with or without batch and channel axes of length one.
        sigma: The noise's standard deviation: a number, one for each channel, or a map.
            "estimate" takes it, and any correlation, from the image: the result is approximate.
        covariance: In place of `sigma`: a dense or sparse matrix over `image.ravel()`, a linear
            operator, `Stationary`, `Separable`, or a model from `fit_noise` or `load_noise`.
        controls: In place of `sigma`: from `fit_controls`. The region's score is ranked among
            theirs, with no contrast or method.
        score: The one that the controls were fitted with, if it was your own.
        patient: Whose image it is. Their own scans are left out of the controls.
        stratum: Its scanner or site, if the controls are in strata.
        select: How scores become a region. Optional if the model ends in a sigmoid or softmax.
        contrast: What is compared: `Background()` (the default), `Ring`, `Reference`,
            `OtherClass`, `RegionMean`, or a function from the region to a weight for each pixel.
        mask: The pixels that may take part.
        template: The known mean of an image with nothing in it. The model sees the image; the
            statistic is that of the image less the template.
        null_value: The statistic's mean under the null hypothesis.
        method: "hybrid" joins "connected", which conditions on the selection near the image, with
            "simultaneous", which holds for all regions at once and finds obvious lesions. "exact"
            conditions on all of the truncation set, and "over" on one linear piece, which is
            weak. "split" selects on a noisier copy of the image and tests that region.
        search: For "hybrid" and "connected": by the "engine", which proves bounds, or on a
            "lattice" of forward passes. By default the quicker for this model and image size.
        alternative: "two-sided" goes by absolute value; "equal-tailed" doubles the smaller tail.
        alpha: Stop as soon as it is certain on which side of this level p lies.
        rtol, atol: Stop once upper − lower bound on p ≤ atol + rtol · lower.
        time_limit: Seconds after which the search stops, with valid bounds.
        progress: Show a bar on long work. By default, only on a terminal.
        gamma: For "split": the added noise, relative to the image's own; 0.5 by default. More
            gives a stronger test of a less faithful region.
        rng: The seed of "split" and of the permutations. By default it comes from the image.
        permutations: Also run the permutation test this many times, for comparison only.

    Returns:
        A `Result`: `pvalue`, `region`, `statistic`, `confidence_interval()`, `plot()` and more.

    Examples:
        >>> from roitest import demo
        >>> result = roitest.region_test(demo.load_network(), demo.noise_image(), sigma=1.0)
        >>> result.naive_pvalue < 0.05, result.pvalue < 0.05
        (True, False)

    References:
        Duy, Iwazaki and Takeuchi, "Quantifying Statistical Significance of Neural Network-based
        Image Segmentation by Selective Inference", NeurIPS 2022.
    """
    spec = Specification(
        sigma=sigma,
        covariance=covariance,
        controls=controls,
        score=score,
        patient=patient,
        stratum=stratum,
        select=select,
        contrast=contrast,
        mask=mask,
        template=template,
        null_value=null_value,
        method=method,
        search=search,
        alternative=alternative,
        alpha=alpha,
        rtol=rtol,
        atol=atol,
        time_limit=time_limit,
        progress=progress,
        gamma=gamma,
        rng=rng,
        permutations=permutations,
    )
    return cast(Result, Analysis(model, spec).test(Record(image)))


def lesion_tests(
    model: Any,
    image: ArrayLike,
    *,
    min_size: int = 1,
    correction: Literal["holm", "none"] = "holm",
    condition_on: Literal["region", "lesion"] = "region",
    **keywords: Unpack[Keywords],
) -> LesionResults:
    """Test each lesion: a part of the region whose pixels touch, if only at a corner.

    Args:
        min_size: Lesions of fewer pixels are not tested, and do not count in the correction.
        correction: "holm" bounds the chance of any false finding in the image.
        condition_on: With "region", no lesion is part of another's background. "lesion" fixes
            only the lesion's own outline, which is more powerful; but then the other lesions
            are background, and no correction is valid, since their number is not fixed.
        keywords: As for `region_test`. `time_limit` is for all the lesions together.

    Returns:
        A `LesionResults`: a `Result` for each of its `lesions`, `adjusted_pvalues` and `labels`.

    Examples:
        >>> from roitest import demo
        >>> image = demo.lesion_image() + 3 * demo.disc((26, 6), 3)
        >>> len(roitest.lesion_tests(demo.load_network(), image, sigma=1.0).lesions)
        2
    """
    spec = Specification(**keywords, lesions=LesionRule(min_size, correction, condition_on))
    return cast(LesionResults, Analysis(model, spec).test(Record(image)))
