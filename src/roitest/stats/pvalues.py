"""P-values of a normal statistic truncated to a set that may be only partly known."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Protocol, TypeAlias, get_args

from roitest.arrays import Interval
from roitest.stats.normal import log_add, log_mass

Alternative: TypeAlias = Literal["two-sided", "greater", "less", "equal-tailed"]
ALTERNATIVES: tuple[str, ...] = get_args(Alternative)

# A search adds up the same masses in another order, so its log p can differ from ours by this.
ROUNDING = 1e-11

Masses: TypeAlias = list[float]
"""The log masses of the values less extreme than the statistic, and of those more extreme."""


@dataclass(frozen=True)
class Question:
    """How extreme is `statistic` for a normal of this mean? Both are in standard errors."""

    statistic: float
    alternative: Alternative = "two-sided"
    mean: float = 0.0
    cuts: tuple[float, ...] = field(init=False)
    """The points at which values turn from less extreme to more extreme, in order."""

    def __post_init__(self) -> None:
        mirror = (
            2 * self.mean - self.statistic if self.alternative == "two-sided" else self.statistic
        )
        object.__setattr__(self, "cuts", tuple(sorted({self.statistic, mirror})))

    def is_extreme(self, low: float, high: float) -> bool:
        """For an interval that holds no cut. Equal tails count the side away from the mean."""
        if self.alternative == "two-sided":
            return high <= self.cuts[0] or low >= self.cuts[-1]
        if self.alternative == "equal-tailed":
            return (low >= self.statistic) == (self.statistic >= self.mean)
        return (low >= self.statistic) == (self.alternative == "greater")

    def split(self, low: float, end: float) -> Iterator[Interval]:
        for high in (*self.cuts, end):
            if low < high <= end:
                yield low, high
                low = high

    def masses(self, intervals: Iterable[Interval]) -> Masses:
        """Up to a constant that is the same for all that one question is asked."""
        totals, mean, cuts = [-math.inf, -math.inf], self.mean, self.cuts
        for interval in intervals:
            is_cut = interval[0] < cuts[-1] and cuts[0] < interval[1]
            for low, high in self.split(*interval) if is_cut else (interval,):
                side = 1 if self.is_extreme(low, high) else 0
                mass = log_mass(low - mean, high - mean, self.statistic - mean)
                totals[side] = mass if totals[side] == -math.inf else log_add(totals[side], mass)
        return totals

    def log_bounds(self, inside: Masses, undecided: Masses) -> Interval:
        """Bounds on log p, from counting the undecided mass against it and then for it."""
        least, most = _share_bounds(inside, undecided)
        if self.alternative != "equal-tailed":
            return least, most
        other_least = other_most = 0.0
        if most > -1:  # or else the other side has over half, whatever is undecided
            other_least, other_most = _share_bounds(inside[::-1], undecided[::-1])
        doubled = math.log(2) + min(least, other_least), math.log(2) + min(most, other_most)
        return min(doubled[0], 0.0), min(doubled[1], 0.0)

    def log_pvalue_bounds(
        self, inside: Iterable[Interval], undecided: Iterable[Interval] = ()
    ) -> Interval:
        return self.log_bounds(self.masses(inside), self.masses(undecided))

    def naive_pvalue(self) -> float:
        excess = self.statistic - self.mean
        if self.alternative in ("two-sided", "equal-tailed"):
            return math.erfc(abs(excess) / math.sqrt(2))
        return math.erfc((excess if self.alternative == "greater" else -excess) / math.sqrt(2)) / 2


class Knowledge(Protocol):
    """What is known of the values that the statistic was conditioned on, in standard errors."""

    @property
    def inside(self) -> list[Interval]: ...

    @property
    def undecided(self) -> list[Interval]: ...

    @property
    def passes(self) -> int:
        """What finding that out took."""

    def log_bounds(self, question: Question) -> Interval: ...

    def is_close_enough(self, log_bounds: Interval, tolerance: Tolerance) -> bool: ...


class Truncation(NamedTuple):
    """`Knowledge` of a truncation set. All else is outside it."""

    inside: list[Interval]
    undecided: list[Interval]
    passes: int = 0

    def log_bounds(self, question: Question) -> Interval:
        return question.log_pvalue_bounds(self.inside, self.undecided)

    def is_close_enough(self, log_bounds: Interval, tolerance: Tolerance) -> bool:
        return tolerance.is_met(log_bounds[0], log_bounds[1] - ROUNDING)


@dataclass(frozen=True)
class Tolerance:
    """When bounds on a p-value are close enough."""

    rtol: float = 1e-3
    atol: float = 0.0
    levels: Interval | None = None
    """The least and the greatest level at which p will be judged. Bounds clear of both will do."""

    def is_met(self, log_lower: float, log_upper: float) -> bool:
        if self.levels is not None and (
            log_upper < math.log(self.levels[0]) or log_lower > math.log(self.levels[1])
        ):
            return True
        log_atol = math.log(self.atol) if self.atol > 0 else -math.inf
        return log_upper <= log_add(log_atol, math.log1p(self.rtol) + log_lower)


def merged(intervals: Iterable[Interval]) -> list[Interval]:
    """The same set as disjoint intervals in order."""
    result: list[Interval] = []
    for low, high in sorted(intervals):
        if result and low <= result[-1][1]:
            result[-1] = (result[-1][0], max(high, result[-1][1]))
        else:
            result.append((low, high))
    return result


def _share_bounds(inside: Masses, undecided: Masses) -> Interval:
    """Bounds on the log of the extreme side's share. A set of no mass is the statistic alone."""
    most_mild, most_extreme = log_add(inside[0], undecided[0]), log_add(inside[1], undecided[1])
    least = 0.0 if most_mild == -math.inf else -log_add(0.0, most_mild - inside[1])
    most = 0.0 if inside[0] == -math.inf else -log_add(0.0, inside[0] - most_extreme)
    return least, most
