"""The result of a test."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import numpy as np

from roitest.arrays import Bools, Floats, Interval

if TYPE_CHECKING:
    from roitest.inference.effect import Effect

Status: TypeAlias = Literal["ok", "no_region", "incomplete"]


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    status: Status
    """With "no_region" (empty or full) the numbers are NaN; "incomplete" has wide bounds."""
    pvalue: float
    """The upper bound, so it is valid even when incomplete."""
    log_pvalue: float
    """Its natural logarithm, which does not underflow."""
    pvalue_bounds: Interval
    naive_pvalue: float
    """Ignores the selection, so it is not valid. For comparison only."""
    statistic: float
    standard_error: float
    region: Bools
    truncation: Floats
    """k × 2, in the statistic's units: proven to give the same region."""
    undecided: Floats
    """k × 2: not decided, and counted in the bounds. All else is proven to give another region."""
    image: Floats
    """The channels × space pixels that were tested."""
    method: str
    alternative: str
    passes: int
    """How many times the engine bounded the network, or a part of it."""
    null_value: float = 0.0
    approximate: bool = False
    """The noise was estimated from this image, so the p-value is not exact."""
    seed: int | None = None
    """Of "split": pass it as `rng` to repeat the test."""
    dice: float | None = None
    """Of "split": the overlap of the tested region with that of the unperturbed image."""
    permutation_pvalue: float | None = None
    """If asked for. It is not valid in general: for comparison only."""
    notes: tuple[str, ...] = ()
    _effect: Effect | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        for array in (self.region, self.truncation, self.undecided, self.image):
            array.setflags(write=False)

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self.__post_init__()

    @property
    def region_size(self) -> int:
        return int(np.count_nonzero(self.region))

    def confidence_interval(self, confidence_level: float = 0.95) -> Interval:
        """An equal-tailed interval for the statistic's mean that allows for the selection.

        It searches more of the line if it must, within the test's `time_limit` again. If that is
        cut short, it warns, and the interval is wider than it need be, never narrower.
        """
        from roitest.inference.options import require_share

        require_share("confidence_level", confidence_level)
        if self._effect is None:
            return (math.nan, math.nan) if self.status == "no_region" else (-math.inf, math.inf)
        low, high = self._effect.interval((1 - confidence_level) / 2)
        return low * self.standard_error, high * self.standard_error

    def estimate(self) -> float:
        """The median-unbiased estimate of the statistic's mean; NaN if its search is cut short."""
        return math.nan if self._effect is None else self._effect.median() * self.standard_error

    def plot(self, **keywords: Any) -> Any:
        """A matplotlib figure of the region and the test. See `report.figures.plot_result`."""
        from roitest.report.figures import plot_result

        return plot_result(self, **keywords)

    def _repr_html_(self) -> str:
        from roitest.report.notebook import result_html

        return result_html(self)

    def __repr__(self) -> str:
        shown = ("status", "region_size", "statistic", "standard_error", "naive_pvalue", "pvalue")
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
        names = [f.name for f in fields(self) if f.name not in ("region", "image", "_effect")]
        values = {"region_size": self.region_size} | {name: getattr(self, name) for name in names}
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
