"""The method "split": select on one noisier copy of the image, and test on an independent one.

With ω drawn from the image's own noise model, x + γω and x − ω/γ are independent. References
select nothing, so they are not split.
"""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from roitest.arrays import Bools
from roitest.frontend.sources import Source
from roitest.hypotheses.parts import Part
from roitest.inference.effect import ConditionalEffect
from roitest.inference.gaussian import GaussianNull
from roitest.inference.methods.base import GAUSSIAN, Method
from roitest.inference.randomness import generator_for
from roitest.inference.result import Result
from roitest.inference.specification import Specification
from roitest.inference.statistic import applied
from roitest.inference.subject import Subject
from roitest.stats.pvalues import Truncation

_WHOLE_LINE = Truncation([(-math.inf, math.inf)], [])
_UNSUPPORTED_NOTE = (
    "The image itself does not show this difference: it comes from the added noise. If that "
    "happens often, the noise model overstates the noise; check it with `roitest calibrate`."
)
LOW_DICE = 0.5
_UPSET_NOTE = (
    "The added noise changed most of the region, or erased it (Dice under 0.5 with the image's own "
    "region). Lower `gamma` (--gamma), or check that the noise is not overstated."
)


class Split(Method):
    options = (*GAUSSIAN, "gamma")

    def run(self, subject: Subject) -> list[Result]:
        # One seed, from the image as it was given, repeats the split and any dither before it.
        rng, seed = generator_for(subject.frame.pixels, subject.spec.rng)
        subject.spec = replace(subject.spec, rng=seed)
        null = GaussianNull(subject, "refuse")
        pixels, gamma = subject.frame.pixels, _gamma(subject.spec)
        own_region = subject.selector.plain.region
        draw = null.noise.confined(null.noise.image.draw(rng, pixels.shape))
        marking = subject.selector.mark(pixels + gamma * draw)
        if (dice := _dice(marking.region, own_region)) < LOW_DICE:
            subject.notes.append(_UPSET_NOTE)

        def test(part: Part) -> Result:
            if (plain := null.measure(part)) is None:
                return null.untested(part, seed=seed, dice=dice)
            shared = null.once(plain.weights.shared, "draw", lambda patch: applied(patch, draw))
            drawn = applied(plain.weights.own, draw) + (shared or 0.0)
            measured = plain._replace(
                statistic=plain.statistic - drawn / gamma,
                image_variance=plain.image_variance * (1 + 1 / gamma**2),
            )
            question, naive = null.question(measured), null.question(plain)
            bounds = _WHOLE_LINE.log_bounds(question)
            side = math.copysign(1.0, question.statistic - question.mean)
            is_unsupported = (
                bounds[1] < math.log(0.05) and side * (naive.statistic - naive.mean) < 1
            )
            return null.result(
                part,
                measured,
                bounds,
                truncation=_WHOLE_LINE.inside,
                notes=(_UNSUPPORTED_NOTE,) if is_unsupported else (),
                naive_pvalue=naive.naive_pvalue(),
                seed=seed,
                dice=dice,
                _effect=ConditionalEffect(question.statistic, _WHOLE_LINE),
            )

        return list(map(test, subject.parts(marking)))

    def describe(self, spec: Specification, source: Source) -> list[str]:
        return [
            "Each image was split into two independent copies by adding and subtracting Gaussian "
            f"noise (γ = {_gamma(spec):g}); the region was selected on one copy and tested on the "
            "other by a z-test."
        ]


def _gamma(spec: Specification) -> float:
    return 0.5 if spec.gamma is None else spec.gamma


def _dice(first: Bools, second: Bools) -> float:
    """Two empty regions agree."""
    total = np.count_nonzero(first) + np.count_nonzero(second)
    return float(2 * np.count_nonzero(first & second) / total) if total else 1.0
