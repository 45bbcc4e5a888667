"""The result of a test."""

from __future__ import annotations

import math
import warnings
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from roitest.arrays import Interval
from roitest.errors import OptionError
from roitest.findings import Finding
from roitest.inference.effect import Effect
from roitest.requirements import require_share

NO_INTERVAL = "A test against controls estimates no effect, so it has no confidence interval."
_MEASURES = ("region_size", "volume_mm3", "centre_voxel", "centre_world")
_NOT_PLAIN = ("extent", "image", "grid", "control_scores", "control_weights", "_effect")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Result(Finding):
    """The p-value and all else that a test found. The manual's reference lists its fields."""

    _effect: Effect | None = None

    def confidence_interval(self, confidence_level: float = 0.95) -> Interval:
        """An interval for the statistic's mean that allows for the selection.

        It searches more of the line if it must, within the test's `time_limit` again. If that is
        cut short, it warns, and the interval is wider than it need be, never narrower.
        """
        require_share("confidence_level", confidence_level)
        if self.control_patients is not None:
            raise OptionError(NO_INTERVAL)
        if self._effect is None:
            return (math.nan, math.nan) if self.status == "no_region" else (-math.inf, math.inf)
        (low, high), is_settled = self._effect.interval((1 - confidence_level) / 2)
        if not is_settled:
            warnings.warn(
                "The interval is valid, but may be wider than it need be: the search stopped "
                "short, or the model is no longer at hand to search further.",
                stacklevel=2,
            )
        return low * self.standard_error, high * self.standard_error

    def estimate(self) -> float:
        """The statistic's mean, with the selection allowed for; NaN if its search is cut short."""
        return math.nan if self._effect is None else self._effect.median() * self.standard_error

    def plot(self, *, title: str | None = None, alpha: float = 0.05, figure: Any = None) -> Any:
        """A matplotlib figure: the scan with the region's outline, beside what gave the p-value.

        Args:
            title: Stands above the scan.
            alpha: The outline is orange if the p-value is at most this.
            figure: A figure or subfigure to draw in. By default, a new pyplot figure.
        """
        from roitest.drawing.figures import plot_result

        def noise_limit() -> float:
            return math.nan if self._effect is None else self._effect.noise_limit(alpha)

        require_share("alpha", alpha)
        return plot_result(self, noise_limit, title, alpha, figure)

    def _repr_html_(self) -> str:
        from roitest.drawing.notebook import result_html

        return result_html(self)

    def __repr__(self) -> str:
        shown = ["status", "region_size", "statistic", "standard_error", "naive_pvalue", "pvalue"]
        if self.control_patients is not None:
            shown = ["status", "region_size", "score", "pvalue", "pvalue_given_region"]
        values = {name: getattr(self, name) for name in shown}
        values |= {"approximate": True} if self.approximate else {}
        parts = (
            f"{k}={v:.4g}" if isinstance(v, float) else f"{k}={v!r}" for k, v in values.items()
        )
        return f"Result({', '.join(parts)})"

    def to_dict(self, confidence_level: float | None = None) -> dict[str, Any]:
        """Plain values for strict JSON: NaN and infinities become None, the region its size.

        With a confidence level, the interval and the estimate are added.
        """
        names = [*_MEASURES, *(each.name for each in fields(self) if each.name not in _NOT_PLAIN)]
        values = {name: getattr(self, name) for name in names}
        if confidence_level is not None:
            values["confidence_level"] = confidence_level
            values["confidence_interval"] = self.confidence_interval(confidence_level)
            values["estimate"] = self.estimate()
        return dict(plain(values))


def plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: plain(item) for name, item in value.items()}
    if isinstance(value, tuple | np.ndarray):
        return [plain(item) for item in value]
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    return value
