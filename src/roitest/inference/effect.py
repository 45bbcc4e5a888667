"""Confidence limits of a finished test, which may need more of the line than its p-value did."""

from __future__ import annotations

import contextlib
import math
import pickle
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from roitest.arrays import Bools, Floats, Interval
from roitest.engine.search import Search
from roitest.errors import RoitestError
from roitest.hypotheses.selections import Selection
from roitest.hypotheses.stage import Event, Stage
from roitest.inference.selectors import as_model
from roitest.inference.truncation import Line, Truncation, open_search
from roitest.inference.watch import OutOfTimeError, Watch
from roitest.stats.effects import FURTHEST, Limit

# A round ends when a limit is settled or has moved. It moves once for each new piece found.
MOST_ROUNDS = 200


@dataclass(frozen=True, eq=False)
class Recipe:
    """What it takes to search a line again. It holds no plan and no working memory."""

    model: Any
    """As the user gave it."""
    digest: str | None
    """To notice that a file, a proto or a module has changed since. A `Model` cannot."""
    select: Selection
    tensors: tuple[str, ...]
    mask: Bools | None
    image: Floats
    direction: Floats | Callable[[], Floats]
    """The lesions of an image make theirs again, rather than each keep an image's worth."""
    required: Callable[[Event], Event] | None
    """Narrows the conditions to those of one lesion."""
    connected: bool
    time_limit: float | None
    progress: bool | None

    def __getstate__(self) -> dict[str, Any]:
        state = self.__dict__ | {"direction": self.line(0.0).direction}
        try:
            pickle.dumps((self.model, self.select))
        except Exception:  # a module can hold anything, and fail in any way
            state |= {"model": None, "select": None}
        return state

    def line(self, statistic: float) -> Line:
        direction = self.direction() if callable(self.direction) else self.direction
        return Line(self.image, direction, statistic)

    def event(self) -> Event | None:
        """None if the model is gone or has changed."""
        try:
            stage = Stage(as_model(self.model, needs_proof=True), self.image, self.tensors)
        except RoitestError:
            return None
        if self.digest is not None and self.digest != stage.network.digest:
            return None
        event = self.select.select(stage, self.mask)
        return event if self.required is None else self.required(event)


@dataclass(frozen=True, eq=False)
class Effect:
    """In standard errors. Each answer starts from what the test found, not from earlier ones."""

    statistic: float
    found: Truncation
    recipe: Recipe | None = None
    _answers: dict[tuple[Limit, ...], list[float]] = field(default_factory=dict)

    def interval(self, tail: float) -> Interval:
        limits = Limit(self.statistic, "greater", tail), Limit(self.statistic, "less", tail)
        (low, high), is_settled = self._solve(limits)
        if not is_settled:
            warnings.warn(
                "The interval is valid, but may be wider than it need be: time ran out, or the "
                "model is no longer at hand to search further.",
                stacklevel=3,
            )
        return low, high

    def median(self) -> float:
        (mean,), is_settled = self._solve((Limit(self.statistic, "greater", 0.5),))
        return mean if is_settled else math.nan

    def _solve(self, limits: tuple[Limit, ...]) -> tuple[list[float], bool]:
        if limits in self._answers:
            return self._answers[limits], True
        means, is_settled = _outermost(limits, self.found)
        if not is_settled:
            means, is_settled = _outermost(limits, self._search_further(limits))
        if is_settled:
            self._answers[limits] = means
        return means, is_settled

    def _search_further(self, limits: Sequence[Limit]) -> Truncation:
        recipe, known = self.recipe, self.found
        if recipe is None:
            return known
        watch = Watch(recipe.time_limit, recipe.progress, "Interval")
        if (event := recipe.event()) is None:
            return known
        line = recipe.line(self.statistic)
        with watch, open_search(event, line, watch, recipe.connected) as (search, _):
            search.resume(known.inside, known.undecided)
            for part, limit in enumerate(limits):
                watch.begin_part(part, len(limits))
                with contextlib.suppress(OutOfTimeError):
                    _settle(limit, search)
        return known._replace(inside=search.inside, undecided=search.undecided)


def _outermost(limits: Sequence[Limit], known: Truncation) -> tuple[list[float], bool]:
    sets = known.inside, known.undecided
    means = [limit.outermost(*sets) for limit in limits]
    return means, all(each.is_settled(m, *sets) for each, m in zip(limits, means, strict=True))


def _settle(limit: Limit, search: Search) -> None:
    """Search where the outermost limit puts its mass, until that no longer moves it."""
    # With the mean at the statistic first: until its surroundings are known, limits lie far out.
    mean = limit.statistic
    for _ in range(MOST_ROUNDS):
        search.refine(limit.question(mean), limit.tolerance)
        sets = search.inside, search.undecided
        outermost = limit.outermost(*sets)
        asked, mean = mean, min(max(outermost, -FURTHEST), FURTHEST)
        if mean == asked or limit.is_settled(outermost, *sets):
            return
