"""Confidence limits of a finished test, which may need more of the line than its p-value did."""

from __future__ import annotations

import math
import pickle
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Protocol

from roitest.arrays import Interval
from roitest.stats.effects import FURTHEST, Limit
from roitest.stats.pvalues import Knowledge, Question, Tolerance

# A round ends when a limit is settled or has moved. It moves once for each new piece found.
MOST_ROUNDS = 200


class Search(Protocol):
    def refine(self, question: Question, tolerance: Tolerance) -> None: ...

    def known(self) -> Knowledge: ...


class Resumable(Protocol):
    def resume(self, known: Any, jobs: Sequence[Callable[[Search], None]]) -> Knowledge:
        """Search on from what is known, as far as the jobs ask and the time allows."""


class Effect(Protocol):
    """The statistic's mean, in standard errors."""

    def interval(self, tail: float) -> tuple[Interval, bool]:
        """With this chance of a miss on each side, and whether it is as narrow as it can be."""

    def median(self) -> float: ...

    def noise_limit(self, level: float) -> float:
        """The distance from the null value past which a bound for all regions rejects, or NaN."""


@dataclass(frozen=True, eq=False)
class ConditionalEffect:
    """Each answer starts from what the test found, not from earlier ones."""

    statistic: float
    known: Knowledge
    saved: Resumable | None = None
    _answers: dict[tuple[Limit, ...], list[float]] = field(default_factory=dict)

    def interval(self, tail: float) -> tuple[Interval, bool]:
        limits = Limit(self.statistic, "greater", tail), Limit(self.statistic, "less", tail)
        (low, high), is_settled = self._solve(limits)
        return (low, high), is_settled

    def noise_limit(self, level: float) -> float:
        return math.nan

    def median(self) -> float:
        (mean,), is_settled = self._solve((Limit(self.statistic, "greater", 0.5),))
        return mean if is_settled else math.nan

    def _solve(self, limits: tuple[Limit, ...]) -> tuple[list[float], bool]:
        if limits in self._answers:
            return self._answers[limits], True
        means, is_settled = _outermost(limits, self.known)
        if not is_settled and self.saved is not None:
            jobs = [partial(_settle, limit) for limit in limits]
            means, is_settled = _outermost(limits, self.saved.resume(self.known, jobs))
        if is_settled:
            self._answers[limits] = means
        return means, is_settled


def picklable(state: dict[str, Any], *names: str) -> dict[str, Any]:
    """An object's state, with None for these of the user's things if one cannot be pickled."""
    try:
        pickle.dumps([state[name] for name in names])
    except Exception:  # a module or a function can hold anything, and fail in any way
        return state | dict.fromkeys(names)
    return state


def _outermost(limits: Sequence[Limit], known: Knowledge) -> tuple[list[float], bool]:
    means = [limit.outermost(known) for limit in limits]
    return means, all(each.is_settled(m, known) for each, m in zip(limits, means, strict=True))


def _settle(limit: Limit, search: Search) -> None:
    """Search where the outermost limit puts its mass, until that no longer moves it."""
    # With the mean at the statistic first: until its surroundings are known, limits lie far out.
    mean = limit.statistic
    for _ in range(MOST_ROUNDS):
        search.refine(limit.question(mean), limit.tolerance)
        outermost = limit.outermost(known := search.known())
        asked, mean = mean, min(max(outermost, -FURTHEST), FURTHEST)
        if mean == asked or limit.is_settled(outermost, known):
            return
