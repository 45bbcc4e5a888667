"""The null hypothesis of Gaussian noise, which several methods share."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from roitest.arrays import Floats, Interval
from roitest.errors import NoiseError
from roitest.inference.result import Result
from roitest.inference.statistic import Statistic
from roitest.inference.subject import Part, Subject
from roitest.stats.pvalues import Question, Truncation

_ESTIMATE_NOTE = (
    "Approximate: the noise level was estimated from this image, assuming independent pixels."
)


class Measurement(NamedTuple):
    """A contrast η in one image x of covariance Σ."""

    weights: Floats
    statistic: float
    """ηᵀx, less ηᵀ of the template or of the references' mean."""
    spread: Floats
    """Ση."""
    image_variance: float
    reference_variance: float

    @property
    def error(self) -> float:
        return math.sqrt(self.image_variance + self.reference_variance)

    @property
    def direction(self) -> Floats:
        """How the image moves with each standard error. References move too, but select nothing."""
        return self.spread / self.error


class GaussianNull:
    """Bad noise is refused at once, even where no region would have needed it."""

    def __init__(self, subject: Subject) -> None:
        self._subject, self.statistic = subject, Statistic(subject)
        frame, spec, sigma = subject.frame, subject.spec, subject.record.sigma
        self.is_approximate = isinstance(sigma, str) and sigma == "estimate"
        if self.is_approximate:
            from roitest.stats.robust import robust_sigma

            has_template = subject.record.template is not None
            pixels = self.statistic.residual(frame.pixels) if has_template else frame.pixels
            sigma = robust_sigma(pixels, subject.mask)
            subject.notes.insert(0, _ESTIMATE_NOTE)
        self.noise = self.reference_noise = frame.fit_noise(sigma, spec.covariance)
        reference = spec.comparison.references()
        if reference and not (reference.sigma is None and reference.covariance is None):
            self.reference_noise = frame.fit_noise(reference.sigma, reference.covariance)

    def measure(self, part: Part) -> Measurement | None:
        """None if there is nothing to test."""
        if (weights := self.statistic.weights(part)) is None:
            return None
        spread = self.noise.times(weights)
        variance, from_references = float(np.vdot(weights, spread)), 0.0
        if not 0 < variance < math.inf:
            raise NoiseError(
                f"The statistic's variance is {variance:.3g}: the covariance is not positive "
                "definite, or it or the contrast's weights are out of all scale."
            )
        if self.statistic.references:
            noise = self.reference_noise
            each = variance if noise is self.noise else np.vdot(weights, noise.times(weights))
            from_references = float(each) / len(self.statistic.references)
        statistic = self.statistic.value(weights, self._subject.frame.pixels)
        return Measurement(weights, statistic, spread, variance, from_references)

    def question(self, measured: Measurement) -> Question:
        spec, error = self._subject.spec, measured.error
        return Question(measured.statistic / error, spec.alternative, spec.null_value / error)

    def untested(self, part: Part, **found: Any) -> Result:
        return self._subject.result(part, approximate=self.is_approximate, **found)

    def result(
        self, part: Part, measured: Measurement, known: Truncation, bounds: Interval, **found: Any
    ) -> Result:
        """`bounds` are those of log p."""
        return self.untested(
            part,
            pvalue=math.exp(bounds[1]),
            log_pvalue=bounds[1],
            pvalue_bounds=(math.exp(bounds[0]), math.exp(bounds[1])),
            statistic=measured.statistic,
            standard_error=measured.error,
            truncation=np.array(known.inside).reshape(-1, 2) * measured.error,
            undecided=np.array(known.undecided).reshape(-1, 2) * measured.error,
            passes=known.passes,
            **found,
        )
