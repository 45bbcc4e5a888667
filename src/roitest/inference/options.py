"""The keywords that `region_test` shares with its siblings."""

from __future__ import annotations

import math
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, Literal, TypeAlias, get_args

import numpy as np
from numpy.typing import ArrayLike

from roitest.errors import OptionError
from roitest.hypotheses.selections import Selection
from roitest.stats.pvalues import ALTERNATIVES, Alternative, Tolerance

Method: TypeAlias = Literal["exact", "connected", "over", "split"]
METHODS: tuple[str, ...] = get_args(Method)
Seed: TypeAlias = "int | np.random.Generator | None"


@dataclass(frozen=True, eq=False)
class Options:
    """See `region_test`. What can be checked without the image is checked here."""

    sigma: ArrayLike | None = None
    covariance: Any = None
    select: Selection | None = None
    contrast: Any = None
    mask: ArrayLike | None = None
    template: ArrayLike | None = None
    null_value: float = 0.0
    method: Method = "exact"
    alternative: Alternative = "two-sided"
    alpha: float | None = None
    rtol: float = 1e-3
    atol: float = 0.0
    time_limit: float | None = None
    progress: bool | None = None
    gamma: float = 0.5
    rng: Seed = None
    permutations: int = 0

    def __post_init__(self) -> None:
        require_choice("method", self.method, METHODS)
        require_choice("alternative", self.alternative, ALTERNATIVES)
        for name in ("rtol", "atol", "time_limit"):
            value = getattr(self, name)
            if not (is_number(value) and value >= 0) and (name, value) != ("time_limit", None):
                raise OptionError(f"`{name}` must be a number from 0 up, not {value!r}.")
        if not (is_number(self.null_value) and math.isfinite(self.null_value)):
            raise OptionError(f"`null_value` must be a finite number, not {self.null_value!r}.")
        if not (is_number(self.gamma) and 1e-6 <= self.gamma <= 1e6):
            raise OptionError(f"`gamma` must be a positive number, not {self.gamma!r}.")
        if self.alpha is not None:
            require_share("alpha", self.alpha)
        require_count("permutations", self.permutations, least=0)
        if self.rng is not None and not isinstance(self.rng, np.random.Generator):
            require_count("rng", self.rng, least=0)
        if self.select is not None and not isinstance(self.select, Selection):
            raise OptionError(
                f"`select` must be a selection such as Threshold(0.0), not {self.select!r}."
            )

    def tolerance(self, family: int = 1) -> Tolerance:
        """For one of `family` tests, which Holm's method judges at `alpha / family` and up."""
        levels = None if self.alpha is None else (self.alpha / family, self.alpha)
        return Tolerance(self.rtol, self.atol, levels)


def is_number(value: object) -> bool:
    return isinstance(value, float | Real)  # the first is the quick check


def require_choice(name: str, value: object, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise OptionError(
            f"`{name}` must be one of {', '.join(map(repr, choices))}, not {value!r}."
        )


def require_share(name: str, value: Any) -> None:
    if not (is_number(value) and 0 < value < 1):
        raise OptionError(f"`{name}` must lie between 0 and 1, not {value!r}.")


def require_count(name: str, value: Any, least: int) -> None:
    if not (isinstance(value, int | Integral) and int(value) >= least):
        raise OptionError(f"`{name}` must be a whole number from {least} up, not {value!r}.")
