"""The route that needs only forward passes: a walk over a lattice of images along the line."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from roitest.arrays import Floats
from roitest.errors import ImageError
from roitest.hypotheses.parts import touching
from roitest.inference.effect import Search, picklable
from roitest.inference.noise_in_use import NoiseInUse
from roitest.inference.rounding import Rounding
from roitest.inference.routes import Found, Line, Route
from roitest.inference.selector import Selector
from roitest.inference.subject import Subject
from roitest.inference.watch import OutOfTimeError, Watch
from roitest.stats.lattice import MOST_POINTS, Lattice, Run, Walk
from roitest.stats.pvalues import Question, Tolerance

# For a progress bar only.
_USUAL_PASSES = 60


class LatticeRoute(Route):
    name = "lattice"

    def __init__(self, subject: Subject, noise: NoiseInUse) -> None:
        self._subject, self.marking = subject, subject.selector.plain
        self._rounding = noise.rounding()

    def find(self, line: Line, question: Question, tolerance: Tolerance) -> Found:
        subject, spec = self._subject, self._subject.spec
        start = Run(Lattice(line.statistic, question.mean))
        walk, obstacle = _walk(subject.selector, line, start, subject.watch, self._rounding), None
        try:
            walk.refine(question, tolerance)
            obstacle = f"The walk along the lattice ended after {MOST_POINTS} points."
        except OutOfTimeError:
            pass
        except ImageError as error:  # which says nothing of the selection there
            obstacle = f"The search stopped at an image near this one. {error}"
        saved = SavedWalk(subject.selector, line, self._rounding, spec.time_limit, spec.progress)
        return Found(walk.known(), saved, obstacle)


@dataclass(frozen=True, eq=False)
class SavedWalk:
    selector: Selector | None
    line: Line
    rounding: Rounding | None
    time_limit: float | None
    progress: bool | None

    def __getstate__(self) -> dict[str, Any]:
        return picklable(self.__dict__, "selector")

    def resume(self, known: Run, jobs: Sequence[Callable[[Search], None]]) -> Run:
        selector = self.selector
        # A function may have come to behave differently, as when its network was trained further.
        if selector is None or not selector.mark(self.line.image).agrees_with(selector.plain):
            return known
        with Watch(self.time_limit, self.progress, "Interval") as watch:
            walk = _walk(selector, self.line, known, watch, self.rounding)
            for index, job in enumerate(jobs):
                watch.begin_part(index, len(jobs))
                with contextlib.suppress(OutOfTimeError, ImageError):
                    job(walk)
        return walk.known()


def _walk(
    selector: Selector, line: Line, start: Run, watch: Watch, rounding: Rounding | None
) -> Walk:
    direction, near = line.direction(), None if line.alone is None else touching(line.alone)
    rounded = None if rounding is None else rounding.of_moves(line.image)

    def moved_to(position: float) -> Floats:
        image = direction * (position - line.statistic)
        image = image if rounded is None else rounded(image)
        image += line.image
        return image

    def keeps_selection(positions: Floats) -> list[bool]:
        watch.check()
        markings = selector.mark_many([moved_to(position) for position in positions])
        return [marking.agrees_with(selector.plain, near) for marking in markings]

    walk = Walk(start, keeps_selection, selector.runner.batch_size)
    watch.share_done = lambda: 1 - _USUAL_PASSES / (_USUAL_PASSES + walk.known().passes)
    return walk
