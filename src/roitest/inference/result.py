"""The result of a test."""

from __future__ import annotations

import math
from dataclasses import dataclass, fields
from typing import Any, Literal, TypeAlias

import numpy as np

from roitest.arrays import Bools, Floats, Interval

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
    method: str
    alternative: str
    passes: int
    """How many times the engine bounded the network, or a part of it."""
    notes: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for array in (self.region, self.truncation, self.undecided):
            array.setflags(write=False)

    @property
    def region_size(self) -> int:
        return int(np.count_nonzero(self.region))

    def __repr__(self) -> str:
        shown = ("status", "region_size", "statistic", "standard_error", "naive_pvalue", "pvalue")
        values = {name: getattr(self, name) for name in shown}
        parts = (
            f"{k}={v:.4g}" if isinstance(v, float) else f"{k}={v!r}" for k, v in values.items()
        )
        return f"Result({', '.join(parts)})"

    def to_dict(self) -> dict[str, Any]:
        """Plain values for strict JSON: NaN and infinities become None, the region its size."""
        names = [field.name for field in fields(self) if field.name != "region"]
        return {"region_size": self.region_size} | {n: _plain(getattr(self, n)) for n in names}


def _plain(value: Any) -> Any:
    if isinstance(value, tuple | np.ndarray):
        return [_plain(item) for item in value]
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    return value
