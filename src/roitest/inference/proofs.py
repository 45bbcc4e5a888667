"""Has the engine find the truncation set of one test, and more of it later."""

from __future__ import annotations

import contextlib
import pickle
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from roitest.arrays import Bools, Floats
from roitest.engine import search as engine
from roitest.engine.evaluator import Evaluator
from roitest.engine.linear_piece import linear_piece
from roitest.engine.prover import Conditions, Prover
from roitest.errors import OptionError, RoitestError
from roitest.frontend.model import Model, load_model
from roitest.frontend.trace import flatten
from roitest.hypotheses.compiling import EngineScorer
from roitest.hypotheses.scorers import Marking
from roitest.hypotheses.selections import Selection
from roitest.inference.effect import Search
from roitest.inference.subject import Subject
from roitest.inference.watch import OutOfTimeError, Watch
from roitest.stats.pvalues import Question, Tolerance, Truncation


class Line(NamedTuple):
    """The images `image + direction · (z − statistic)`, with z in standard errors."""

    image: Floats
    direction: Floats
    statistic: float


class Proof:
    def __init__(self, marking: Marking, line: Line, watch: Watch, alone: Bools | None) -> None:
        """`alone` is a lesion that is conditioned on without the rest of the region."""
        self.line, self._watch = line, watch
        self.marking = marking if alone is None else _lesion_alone(marking, alone)
        self._conditions = Conditions(self.marking.margins.values, self.marking.required)

    def search(
        self, connected: bool, *jobs: Callable[[Search], None], known: Truncation | None = None
    ) -> Truncation:
        """Running out of time ends a job quietly, and leaves what was proven valid."""
        watch, program = self._watch, self.marking.margins.compiled.program
        with Evaluator(program, flatten(self.line.image)) as evaluator:
            evaluator.line[1], evaluator.checkpoint = flatten(self.line.direction), watch.check
            prover = Prover(evaluator, self._conditions, self.line.statistic)
            search = _Search(prover, connected, watch)
            if known is not None:
                search.resume(known.inside, known.undecided)
            for index, job in enumerate(jobs):
                if known is not None:
                    watch.begin_part(index, len(jobs))
                with contextlib.suppress(OutOfTimeError):
                    job(search)
        watch.share_done = float  # or the watch would keep the working memory alive
        return search.known()

    def linear_piece(self) -> Truncation:
        compiled, line = self.marking.margins.compiled, self.line
        if not compiled.program.is_piecewise_linear:
            raise OptionError(
                'method="over" has no meaning here: it keeps one linear piece, and this model or '
                'selection has smooth functions or products. Use method="exact".'
            )
        both = np.stack([flatten(line.image), flatten(line.direction)])
        low, high = linear_piece(compiled.switches, both, self._conditions)
        return Truncation([(line.statistic + low, line.statistic + high)], [], passes=1)


class _Search(engine.Search):
    def __init__(self, prover: Prover, connected: bool, watch: Watch) -> None:
        super().__init__(prover, connected)
        self._counter, self._watch = prover, watch

    def refine(self, question: Question, tolerance: Tolerance) -> None:
        self._watch.share_done = lambda: self.share_done(question)
        super().refine(question, tolerance)

    def known(self) -> Truncation:
        return Truncation(self.inside, self.undecided, self._counter.passes)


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
    alone: Bools | None
    connected: bool
    time_limit: float | None
    progress: bool | None

    @classmethod
    def of(cls, subject: Subject, line: Line, alone: Bools | None, connected: bool) -> SavedProof:
        selector, spec = subject.selector, subject.spec
        digest = None if subject.given is selector.source else selector.engine().runner.digest
        settings = connected, spec.time_limit, spec.progress
        return cls(subject.given, digest, selector.select, subject.mask, line, alone, *settings)

    def __getstate__(self) -> dict[str, Any]:
        try:
            pickle.dumps((self.model, self.select))
        except Exception:  # a module can hold anything, and fail in any way
            return self.__dict__ | {"model": None, "select": None}
        return self.__dict__

    def resume(self, known: Truncation, jobs: Sequence[Callable[[Search], None]]) -> Truncation:
        try:
            model = self.model if isinstance(self.model, Model) else load_model(self.model)
        except RoitestError:  # it is gone
            return known
        scorer = EngineScorer(model, self.line.image, self.select.map.needs.tensors)
        if self.digest is not None and self.digest != scorer.runner.digest:
            return known
        with Watch(self.time_limit, self.progress, "Interval") as watch:
            proof = Proof(self.select.select(scorer, self.mask), self.line, watch, self.alone)
            return proof.search(self.connected, *jobs, known=known)


def _lesion_alone(marking: Marking, lesion: Bools) -> Marking:
    """Require only that the lesion's pixels stay selected and those that touch it do not."""
    from scipy import ndimage

    if not marking.is_pixelwise:
        raise OptionError(
            "A lesion of the top pixels depends on all the others, so it cannot be conditioned "
            "on alone. Select with a threshold."
        )
    required = marking.required
    required = np.ones(len(marking.margins.values), bool) if required is None else required.copy()
    required[: lesion.size] &= ndimage.maximum_filter(lesion, size=3, mode="constant").ravel()
    return replace(marking, required=required)
