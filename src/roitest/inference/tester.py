"""What the methods share: each selects once in an image, then tests the region or its parts."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from roitest.arrays import Floats, Interval
from roitest.inference.hypothesis import Hypothesis, Measurement
from roitest.inference.options import Options
from roitest.inference.result import Result, Status
from roitest.inference.selectors import Choice, ModelSelector, Selector
from roitest.inference.truncation import Truncation
from roitest.inference.watch import Watch
from roitest.stats.pvalues import Question

_ESTIMATE_NOTE = (
    "Approximate: the noise level was estimated from this image, assuming independent pixels."
)


class Tester(ABC):
    choice: Choice
    """The whole region."""

    def __init__(self, selector: Selector, options: Options) -> None:
        self.selector, self.options = selector, options
        self.hypothesis = Hypothesis(selector.frame, selector.mask, options)
        self.hypothesis.require_noise()
        self._notes = [_ESTIMATE_NOTE] if self.hypothesis.is_approximate else []
        if isinstance(selector, ModelSelector) and selector.network.original is not None:
            shift = selector.model.output_shift(selector.frame.pixels)
            self._notes.append(f"Linear pieces moved the model's output by up to {shift:.3g}.")

    def test(self, choice: Choice, watch: Watch, family: int = 1, alone: bool = False) -> Result:
        """Test the whole region, or one of a `family` of its lesions.

        With `alone`, only that lesion is conditioned on.
        """
        weights = self.hypothesis.weights(choice)
        if weights is None:
            nan, nowhere = math.nan, np.empty((0, 2))
            numbers = (nan, nan, (nan, nan), nan, nan, nan)
            labels = self._labels(choice)
            labels.update(passes=0, notes=tuple(self._notes))
            return Result("no_region", *numbers, truncation=nowhere, undecided=nowhere, **labels)
        return self._test(choice, weights, watch, family, alone)

    @abstractmethod
    def _test(
        self, choice: Choice, weights: Floats, watch: Watch, family: int, alone: bool
    ) -> Result: ...

    def _labels(self, choice: Choice) -> dict[str, Any]:
        return {
            "region": choice.region,
            "image": self.selector.frame.pixels,
            "method": self.options.method,
            "alternative": self.options.alternative,
            "null_value": float(self.options.null_value),
            "approximate": self.hypothesis.is_approximate,
        }

    def _result(
        self,
        choice: Choice,
        measured: Measurement,
        found: Truncation,
        log_bounds: Interval,
        status: Status = "ok",
        notes: tuple[str, ...] = (),
        **others: Any,
    ) -> Result:
        error = measured.error
        return Result(
            status=status,
            pvalue=math.exp(log_bounds[1]),
            log_pvalue=log_bounds[1],
            pvalue_bounds=(math.exp(log_bounds[0]), math.exp(log_bounds[1])),
            statistic=measured.statistic,
            standard_error=error,
            truncation=np.array(found.inside).reshape(-1, 2) * error,
            undecided=np.array(found.undecided).reshape(-1, 2) * error,
            passes=found.passes,
            notes=(*self._notes, *notes),
            **self._labels(choice),
            **others,
        )


def question_of(measured: Measurement, options: Options) -> Question:
    error = measured.error
    return Question(measured.statistic / error, options.alternative, options.null_value / error)
