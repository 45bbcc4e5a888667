"""`region_test`: from a model and an image to a result."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from numpy.typing import ArrayLike

from roitest.hypotheses.selections import Selection
from roitest.inference.baselines import permuted
from roitest.inference.conditional import ConditionalTester
from roitest.inference.options import Method, Options, Seed
from roitest.inference.result import Result
from roitest.inference.selectors import any_selector
from roitest.inference.split import SplitTester
from roitest.inference.tester import Tester
from roitest.inference.watch import Watch
from roitest.stats.pvalues import Alternative


def region_test(
    model: Any,
    image: ArrayLike,
    *,
    sigma: ArrayLike | None = None,
    covariance: Any = None,
    select: Selection | None = None,
    contrast: Any = None,
    mask: ArrayLike | None = None,
    template: ArrayLike | None = None,
    null_value: float = 0.0,
    method: Method = "exact",
    alternative: Alternative = "two-sided",
    alpha: float | None = None,
    rtol: float = 1e-3,
    atol: float = 0.0,
    time_limit: float | None = None,
    progress: bool | None = None,
    gamma: float = 0.5,
    rng: Seed = None,
    permutations: int = 0,
) -> Result:
    """Test the region that a network marks in an image, given that the network chose it.

    Args:
        model: From `load_model`, or anything that it takes. With "split", also any function
            from an image to its region.
        image: One image, with or without batch and channel axes of length one.
        sigma: The noise's standard deviation: a number, one for each channel, or a map.
            "estimate" takes it from the image itself, and makes the result approximate.
        covariance: In place of `sigma`: a dense or sparse matrix over `image.ravel()`, a linear
            operator, `Stationary`, `Separable`, or a model from `fit_noise` or `load_noise`.
        select: How scores become a region. Optional if the model ends in a sigmoid or softmax.
        contrast: What is compared: `Background()` (the default), `Ring`, `Reference`,
            `OtherClass`, `RegionMean`, or a function from the region to a weight for each pixel.
        mask: The pixels that may take part.
        template: The known mean of an image with nothing in it. The model sees the image; the
            statistic is that of the image less the template.
        null_value: The statistic's mean under the null hypothesis.
        method: "exact" uses all of the truncation set; "connected" only its piece around the
            image; "over" only the linear piece, which is valid but weak. "split" selects on a
            noisier copy of the image and tests that region; it is often far more powerful.
        alternative: "two-sided" goes by absolute value; "equal-tailed" doubles the smaller tail.
        alpha: Stop as soon as it is certain on which side of this level p lies.
        rtol, atol: Stop once upper − lower bound on p ≤ atol + rtol · lower.
        time_limit: Seconds after which the search stops, with valid bounds.
        progress: Show a bar on long work. By default, only on a terminal.
        gamma: For "split": the added noise, relative to the image's own. More of it gives a
            stronger test of a less faithful region.
        rng: The seed of "split" and of the permutations. By default it comes from the image.
        permutations: Also run the permutation test this many times, for comparison only.
    """
    options = Options(
        sigma=sigma,
        covariance=covariance,
        select=select,
        contrast=contrast,
        mask=mask,
        template=template,
        null_value=null_value,
        method=method,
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
    with Watch(time_limit, progress) as watch:
        tester = tester_for(model, image, options)
        result = tester.test(tester.choice, watch)
    if permutations:
        baseline = permuted(tester.selector, tester.hypothesis, options)
        return replace(result, permutation_pvalue=baseline.pvalue)
    return result


def tester_for(model: Any, image: ArrayLike, options: Options) -> Tester:
    if options.method == "split":
        return SplitTester(any_selector(model, image, options), options)
    return ConditionalTester(model, image, options)
