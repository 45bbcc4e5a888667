"""The method "split": select on one noisier copy of the image, and test on an independent one.

With ω drawn from the image's own noise model, x + γω and x − ω/γ are independent. References
select nothing, so they are not split.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from roitest.arrays import Bools, Floats
from roitest.inference.effect import Effect
from roitest.inference.options import Options
from roitest.inference.randomness import generator_for
from roitest.inference.result import Result
from roitest.inference.selectors import Choice, Selector
from roitest.inference.tester import Tester, question_of
from roitest.inference.truncation import Truncation
from roitest.inference.watch import Watch

_WHOLE_LINE = Truncation([(-math.inf, math.inf)], [], passes=0)
_UNSUPPORTED_NOTE = (
    "The image itself does not show this difference: it comes from the added noise. If that "
    "happens often, the noise model overstates the noise; check it with `roitest calibrate`."
)
LOW_DICE = 0.5
_UPSET_NOTE = (
    "The added noise changed most of the region, or erased it (Dice under 0.5 with the image's own "
    "region). Lower `gamma` (--gamma), or check that the noise is not overstated."
)


class SplitTester(Tester):
    def __init__(self, selector: Selector, options: Options) -> None:
        super().__init__(selector, options)
        pixels = selector.frame.pixels
        rng, self._seed = generator_for(pixels, options.rng)
        self._draw = self.hypothesis.noise.draw(rng, pixels.shape)
        perturbed = options.gamma * self._draw
        perturbed += pixels
        self.choice = selector.choose(perturbed)
        self._dice = _dice(self.choice.region, selector.plain.region)
        if self._dice < LOW_DICE:
            self._notes.append(_UPSET_NOTE)

    def _labels(self, choice: Choice) -> dict[str, Any]:
        return super()._labels(choice) | {"seed": self._seed, "dice": self._dice}

    def _test(
        self, choice: Choice, weights: Floats, watch: Watch, family: int, alone: bool
    ) -> Result:
        gamma, plain = self.options.gamma, self.hypothesis.measure(weights)
        measured = plain._replace(
            statistic=plain.statistic - float(np.vdot(weights, self._draw)) / gamma,
            image_variance=plain.image_variance * (1 + 1 / gamma**2),
        )
        question, naive = question_of(measured, self.options), question_of(plain, self.options)
        log_bounds = question.log_pvalue_bounds(_WHOLE_LINE.inside)
        side = math.copysign(1.0, question.statistic - question.mean)
        is_unsupported = (
            log_bounds[1] < math.log(0.05) and side * (naive.statistic - naive.mean) < 1
        )
        return self._result(
            choice,
            measured,
            _WHOLE_LINE,
            log_bounds,
            notes=(_UNSUPPORTED_NOTE,) if is_unsupported else (),
            naive_pvalue=naive.naive_pvalue(),
            _effect=Effect(question.statistic, _WHOLE_LINE),
        )


def _dice(first: Bools, second: Bools) -> float:
    """Two empty regions agree."""
    total = np.count_nonzero(first) + np.count_nonzero(second)
    return float(2 * np.count_nonzero(first & second) / total) if total else 1.0
