"""Has the engine find the truncation set of one test, and more of it later."""

from __future__ import annotations

import contextlib
import functools
import math
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from roitest.arrays import Bools, Floats
from roitest.engine import search as engine
from roitest.engine.evaluator import Evaluator
from roitest.engine.linear_piece import linear_piece
from roitest.engine.prover import Conditions, Prover
from roitest.engine.warmup import ensure_compiled
from roitest.errors import OptionError, RoitestError
from roitest.frontend.model import Model, load_model
from roitest.frontend.trace import flatten
from roitest.hypotheses.compiling import EngineScorer
from roitest.hypotheses.parts import touching
from roitest.hypotheses.scorers import Marking
from roitest.hypotheses.selections import Selection
from roitest.inference.effect import Search, picklable
from roitest.inference.routes import Found, Line, Route
from roitest.inference.subject import Subject
from roitest.inference.watch import OutOfTimeError, Watch
from roitest.regions import Region
from roitest.stats.pvalues import Question, Tolerance, Truncation

# An end of the truncation set this near the statistic, relative to its size, is the statistic.
TIE = 1e-13
# A search that foresees more seconds than this, and than its time limit, stops at once.
PATIENCE = 3600.0

_ON_EDGE = (
    "The image lies exactly on the edge of its selection, which continuous noise never does. The "
    "p-value is therefore given as 1."
)
_GAVE_UP = (
    "The engine gave up on a part of the line: the model jumps or is undefined there, or its "
    'bounds stay too wide. The default method with search="lattice" (--search lattice) needs none.'
)
_HOPELESS = (
    "The engine stopped early: its bounds on this model hold only over such short strides that the "
    'search would take {}. The default method with search="lattice" (--search '
    "lattice) needs no bounds. To go on all the same, give a `time_limit` longer than that."
)


class EngineRoute(Route):
    name = "engine"

    def __init__(self, subject: Subject, connected: bool) -> None:
        """With `connected`, only the piece of the truncation set that holds the image counts."""
        self._subject, self._connected, selector = subject, connected, subject.selector
        if not isinstance(selector.source, Model):
            raise OptionError(
                "The engine can prove nothing about a plain function. Use the default method, or "
                "give the network itself."
            )
        _ensure_compiled()
        self._scorer = _scorer(selector.source, subject.frame.pixels, selector.select)
        self.marking = selector.select.select(self._scorer, subject.mask)

    def find(self, line: Line, question: Question, tolerance: Tolerance) -> Found:
        subject, spec = self._subject, self._subject.spec
        proof = Proof(self.marking, line, subject.watch)
        known = proof.search(self._connected, lambda search: search.refine(question, tolerance))
        digest = None if subject.given is subject.selector.source else self._scorer.runner.digest
        what = subject.given, digest, subject.selector.select, subject.mask, line
        saved = SavedProof(*what, self._connected, spec.time_limit, spec.progress)
        return Found(known, saved, proof.obstacle, proof.tie(known))


class LinearPieceRoute(EngineRoute):
    def find(self, line: Line, question: Question, tolerance: Tolerance) -> Found:
        proof = Proof(self.marking, line, self._subject.watch)
        known = proof.linear_piece()
        return Found(known, None, None, proof.tie(known))


class Proof:
    def __init__(self, marking: Marking, line: Line, watch: Watch) -> None:
        self.line, self._direction, self._watch = line, line.direction(), watch
        self.obstacle: str | None = None
        """What stopped the last search, if not the tolerance or the time."""
        self._is_blurred = False
        self.marking = marking if line.alone is None else _lesion_alone(marking, line.alone)
        margins = self.marking.margins
        self._conditions = Conditions(margins.values, self.marking.required, margins.scale)

    def tie(self, known: Truncation) -> str | None:
        """Continuous noise never puts an image on an end of its truncation set. A drawing can."""
        if self._is_blurred:
            return _ON_EDGE
        image, steps, statistic = self.line.image, self._direction, self.line.statistic

        def margin_at(size: float) -> float:
            return max(TIE * max(abs(statistic), 1.0), 8 * sys.float_info.epsilon * size)

        # Scores round at the size of the pixels, which may lie thousands of steps from zero. Most
        # images are well inside even by a rough bound on that size, which is quicker.
        margin = margin_at(steps.size * math.sqrt(np.vdot(image, image) / np.vdot(steps, steps)))
        if any(low + margin < statistic < high - margin for low, high in known.inside):
            return None
        margin = margin_at(np.abs(image).max() * np.count_nonzero(steps) / np.abs(steps).sum())
        below = above = False
        for low, high in known.inside + known.undecided:
            below |= low <= statistic - margin <= high
            above |= low <= statistic + margin <= high
        return None if below and above else _ON_EDGE

    def search(
        self, connected: bool, *jobs: Callable[[Search], None], known: Truncation | None = None
    ) -> Truncation:
        """Running out of time ends a job quietly, and leaves what was proven valid."""
        watch, program = self._watch, self.marking.margins.compiled.program
        with Evaluator(program, flatten(self.line.image)) as evaluator:
            evaluator.line[1], evaluator.checkpoint = flatten(self._direction), watch.check
            prover = Prover(evaluator, self._conditions, self.line.statistic, _tell)
            search = _Search(prover, connected, watch)
            if known is not None:
                search.resume(known.inside, known.undecided)
            for index, job in enumerate(jobs):
                if known is not None:
                    watch.begin_part(index, len(jobs))
                with contextlib.suppress(OutOfTimeError):
                    job(search)
        self._is_blurred |= prover.is_blurred
        watch.share_done = float  # or the watch would keep the working memory alive
        if search.foreseen is not None:
            hours = search.foreseen / 3600
            wait = f"about {hours:.1f} hours" if hours < 100 else "days, if not for ever"
            self.obstacle = _HOPELESS.format(wait)
        elif search.gave_up:
            self.obstacle = _GAVE_UP
        return search.known()

    def linear_piece(self) -> Truncation:
        compiled, line = self.marking.margins.compiled, self.line
        if not compiled.program.is_piecewise_linear:
            raise OptionError(
                'method="over" has no meaning here: it keeps one linear piece, and this model or '
                'selection has smooth functions or products. Use method="exact".'
            )
        both = np.stack([flatten(line.image), flatten(self._direction)])
        low, high = linear_piece(compiled.switches, both, self._conditions)
        return Truncation([(line.statistic + low, line.statistic + high)], [], passes=1)


class _Search(engine.Search):
    def __init__(self, prover: Prover, connected: bool, watch: Watch) -> None:
        super().__init__(prover, connected, max(PATIENCE, watch.time_limit or 0.0))
        self._counter, self._watch = prover, watch

    def refine(self, question: Question, tolerance: Tolerance) -> None:
        self._watch.share_done = lambda: self.share_done(question)
        super().refine(question, tolerance)

    def known(self) -> Truncation:
        inside, _, undecided = self.sets
        return Truncation(inside, undecided, self._counter.passes)


@dataclass(frozen=True, eq=False)
class SavedProof:
    """What it takes to search a line again. It holds nothing compiled, and no working memory."""

    model: Any
    """As the user gave it."""
    digest: str | None
    """To notice that a file, a proto or a module has changed since. A `Model` cannot."""
    select: Selection
    mask: Bools | None
    line: Line
    connected: bool
    time_limit: float | None
    progress: bool | None

    def __getstate__(self) -> dict[str, Any]:
        return picklable(self.__dict__, "model", "select")

    def resume(self, known: Truncation, jobs: Sequence[Callable[[Search], None]]) -> Truncation:
        try:
            model = self.model if isinstance(self.model, Model) else load_model(self.model)
        except RoitestError:  # it is gone
            return known
        scorer = _scorer(model, self.line.image, self.select)
        if self.digest is not None and self.digest != scorer.runner.digest:
            return known
        with Watch(self.time_limit, self.progress, "Interval") as watch:
            proof = Proof(self.select.select(scorer, self.mask), self.line, watch)
            return proof.search(self.connected, *jobs, known=known)


@functools.cache
def _ensure_compiled() -> None:
    ensure_compiled(_tell)


def _tell(message: str) -> None:
    print(message, file=sys.stderr)


def _scorer(model: Model, image: Floats, select: Selection) -> EngineScorer:
    return EngineScorer(model, image, select.map.needs.tensors)


def _lesion_alone(marking: Marking, lesion: Region) -> Marking:
    """Require only that the lesion's pixels stay selected and those that touch it do not."""
    if not marking.is_pixelwise:
        raise OptionError(
            "A lesion of the top pixels depends on all the others, so it cannot be conditioned "
            "on alone. Select with a threshold."
        )
    required = marking.required
    required = np.ones(len(marking.margins.values), bool) if required is None else required.copy()
    required[: marking.region.size] &= touching(lesion).dense().ravel()
    return replace(marking, required=required)
