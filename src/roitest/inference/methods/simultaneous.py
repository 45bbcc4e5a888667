"""The method "simultaneous": a bound on what noise can fake, for all regions at once."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from roitest.arrays import Interval
from roitest.frontend.sources import Source
from roitest.hypotheses.parts import Part
from roitest.inference.gaussian import GaussianNull
from roitest.inference.methods.base import Method
from roitest.inference.result import Result
from roitest.inference.specification import Specification
from roitest.inference.subject import Subject
from roitest.outlines.bound import Measure, OutlineBound, log_pvalue, margin

# A noise model from one image needs a table of its own. That is built only for a statistic of this
# many standard errors, and this many past the least allowance: a smaller one is hardly significant.
LEAST_FOR_OWN_TABLE, LEAD_FOR_OWN_TABLE = 8.0, 5.0

BOUND = (
    "a bound that holds for all regions of an image at once, from the length of the region's "
    "outline and the Gaussian isoperimetric inequality"
)


@dataclass(frozen=True, eq=False)
class OutlineEffect:
    """In standard errors. It builds no table until it must."""

    statistic: float
    error: float
    bound: OutlineBound | None
    measures: tuple[Measure, ...]
    needs_own_table: bool

    @cached_property
    def allowance(self) -> float:
        assert self.bound is not None
        return self.bound.allowance(*self.measures) / self.error

    @cached_property
    def least(self) -> float:
        """A smaller distance gets p = 1 without the table."""
        assert self.bound is not None
        least = self.bound.least_allowance(*self.measures) / self.error
        return (
            max(least + LEAD_FOR_OWN_TABLE, LEAST_FOR_OWN_TABLE) if self.needs_own_table else least
        )

    def __getstate__(self) -> dict[str, Any]:
        """A user's noise model may not pickle."""
        return self.__dict__ | {"allowance": self.allowance, "least": self.least, "bound": None}

    def log_pvalue(self, distance: float) -> float:
        """For a mean that lies this far from the statistic."""
        return 0.0 if distance <= self.least else log_pvalue(distance - self.allowance)

    def interval(self, tail: float) -> tuple[Interval, bool]:
        reach = self.allowance + margin(2 * tail)
        return (self.statistic - reach, self.statistic + reach), True

    def noise_limit(self, level: float) -> float:
        return max(self.allowance + margin(level), self.least)

    def median(self) -> float:
        """Nothing says how much of the statistic the selection made, so this is the centre."""
        return self.statistic


def simultaneous_tests(subject: Subject, null: GaussianNull, parts: list[Part]) -> list[Result]:
    shape, channels = subject.frame.pixels.shape, null.statistic.channel_weights
    is_own = null.noise.is_fitted
    bound = OutlineBound(null.noise.parts, channels, shape, keep=not is_own)

    def test(part: Part) -> Result:
        if (measured := null.measure(part)) is None:
            return null.untested(part)
        question, weights = null.question(measured), measured.weights
        shared = null.once(weights.shared, "outline", bound.measure)
        measures = (bound.measure(weights.own), *([] if shared is None else [shared]))
        effect = OutlineEffect(question.statistic, measured.error, bound, measures, is_own)
        lead = question.statistic - question.mean
        log_p = effect.log_pvalue(
            {"greater": lead, "less": -lead}.get(question.alternative, abs(lead))
        )
        return null.result(
            part,
            measured,
            (log_p, log_p),
            simultaneous_pvalue=math.exp(log_p),
            unconditional_share=1.0,
            _effect=effect,
        )

    return list(map(test, parts))


class Simultaneous(Method):
    needs_reruns = False

    def run(self, subject: Subject) -> list[Result]:
        null = GaussianNull(subject, "adapt")
        return simultaneous_tests(subject, null, subject.parts(subject.selector.plain))

    def is_conditional(self, source: Source) -> bool:
        return False

    def describe(self, spec: Specification, source: Source) -> list[str]:
        return [f"P-values came from {BOUND}, so they hold however the region was chosen."]
