"""The null hypothesis of Gaussian noise, which several methods share."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from roitest.arrays import Floats, Interval
from roitest.errors import NoiseError
from roitest.hypotheses.contrasts import Weights
from roitest.hypotheses.parts import Part
from roitest.inference.noise_in_use import NoiseInUse, Policy
from roitest.inference.result import Result
from roitest.inference.statistic import Statistic, applied
from roitest.inference.subject import Subject
from roitest.stats.noise import NoiseModel
from roitest.stats.patches import Patch
from roitest.stats.pvalues import Question

Item = TypeVar("Item")


class Measurement(NamedTuple):
    """A contrast η in one image x of covariance Σ."""

    weights: Weights
    statistic: float
    """ηᵀx, less ηᵀ of the template or of the references' mean."""
    image_variance: float
    reference_variance: float

    @property
    def error(self) -> float:
        return math.sqrt(self.image_variance + self.reference_variance)


class GaussianNull:
    """Bad noise is refused at once, even where no region would have needed it."""

    def __init__(self, subject: Subject, policy: Policy) -> None:
        self._subject, self.statistic = subject, Statistic(subject)
        self.noise = NoiseInUse(subject, self.statistic, policy)
        self._residual = self.statistic.residual(subject.frame.pixels)
        self._shared: tuple[Floats | None, dict[Hashable, Any]] = None, {}

    def measure(self, part: Part) -> Measurement | None:
        """None if there is nothing to test."""
        if (weights := self.statistic.weights(part)) is None:
            return None
        (noise, _), *references = self.noise.parts
        variance, from_references = self._variance(noise, weights), 0.0
        if not 0 < variance < math.inf:
            raise NoiseError(
                f"The statistic's variance is {variance:.3g}: the covariance is not positive "
                "definite, or it or the contrast's weights are out of all scale."
            )
        for other, factor in references:
            from_references = factor * (
                variance if other is noise else self._variance(other, weights)
            )
        for moved in self.noise.matching_errors:
            rest = self.once(weights.shared, id(moved), partial(applied, pixels=moved))
            from_references += (applied(weights.own, moved) + (rest or 0.0)) ** 2
        shared = self.once(weights.shared, "value", lambda patch: applied(patch, self._residual))
        statistic = applied(weights.own, self._residual) + (shared or 0.0)
        return Measurement(weights, statistic, variance, from_references)

    def direction(self, measured: Measurement) -> Floats:
        """How the image moves with each standard error. References move too, but select nothing."""
        spread = self.noise.image.times(measured.weights.dense(self._residual.shape))
        return self.noise.confined(spread / measured.error)

    def once(
        self, shared: Patch | None, what: Hashable, find: Callable[[Patch], Item]
    ) -> Item | None:
        """Something about the background that all the lesions share, found for the first only."""
        if shared is None:
            return None
        if self._shared[0] is not shared.values:
            self._shared = shared.values, {}
        if what not in self._shared[1]:
            self._shared[1][what] = find(shared)
        found: Item = self._shared[1][what]
        return found

    def _variance(self, noise: NoiseModel, weights: Weights) -> float:
        shape = self._residual.shape

        def spread_and_variance(patch: Patch) -> tuple[Floats, float]:
            spread = noise.times(patch.dense(shape))
            return spread, applied(patch, spread)

        own, shared = noise.variance_of(weights.own, shape), weights.shared
        found = self.once(shared, id(noise), spread_and_variance)
        return own if found is None else own + 2 * applied(weights.own, found[0]) + found[1]

    def question(self, measured: Measurement) -> Question:
        spec, error = self._subject.spec, measured.error
        return Question(measured.statistic / error, spec.alternative, spec.null_value / error)

    def untested(self, part: Part, **found: Any) -> Result:
        noise = self.noise
        return self._subject.result(
            part, noise=noise.description, approximate=noise.is_approximate, **found
        )

    def result(self, part: Part, measured: Measurement, bounds: Interval, **found: Any) -> Result:
        """`bounds` are those of log p. Any intervals among `found` are in standard errors."""
        for name in found.keys() & {"truncation", "undecided"}:
            found[name] = np.multiply(found[name], measured.error).reshape(-1, 2)
        if "naive_pvalue" not in found:
            found["naive_pvalue"] = self.question(measured).naive_pvalue()
        found.setdefault("status", "ok")
        return self.untested(
            part,
            pvalue=math.exp(bounds[1]),
            log_pvalue=bounds[1],
            pvalue_bounds=(math.exp(bounds[0]), math.exp(bounds[1])),
            statistic=measured.statistic,
            standard_error=measured.error,
            **found,
        )
