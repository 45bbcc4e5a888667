"""The methods that condition on the selection: each finds a truncation set along the line."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from roitest.arrays import Floats, Interval
from roitest.engine.evaluator import Evaluator
from roitest.engine.linear_piece import linear_piece
from roitest.engine.prover import Prover
from roitest.engine.search import Search
from roitest.errors import OptionError
from roitest.frontend.trace import flatten
from roitest.hypotheses.stage import Event
from roitest.inference.watch import OutOfTimeError, Watch
from roitest.stats.pvalues import Question, Tolerance


class Line(NamedTuple):
    """The images `image + direction · (z − statistic)`, with z in standard errors."""

    image: Floats
    direction: Floats
    statistic: float


class Truncation(NamedTuple):
    """In standard errors."""

    inside: list[Interval]
    undecided: list[Interval]
    passes: int


@contextlib.contextmanager
def open_search(
    event: Event, line: Line, watch: Watch, connected: bool
) -> Iterator[tuple[Search, Prover]]:
    """Running out of time ends the block quietly, and leaves the search valid."""
    with Evaluator(event.plan.program, flatten(line.image)) as evaluator:
        evaluator.line[1] = flatten(line.direction)
        evaluator.checkpoint = watch.check
        prover = Prover(evaluator, event.conditions, line.statistic)
        try:
            yield Search(prover, connected), prover
        except OutOfTimeError:
            pass
        finally:
            watch.share_done = float  # or the watch would keep the working memory alive


def search_line(
    event: Event,
    line: Line,
    question: Question,
    tolerance: Tolerance,
    watch: Watch,
    connected: bool,
) -> Truncation:
    with open_search(event, line, watch, connected) as (search, prover):
        watch.share_done = lambda: search.share_done(question)
        search.refine(question, tolerance)
    return Truncation(search.inside, search.undecided, prover.passes)


def over_conditioned(event: Event, line: Line) -> Truncation:
    if not event.plan.program.is_piecewise_linear:
        raise OptionError(
            'method="over" has no meaning here: it keeps one linear piece, and this model or '
            'selection has smooth functions or products. Use method="exact".'
        )
    both = np.stack([flatten(line.image), flatten(line.direction)])
    low, high = linear_piece(event.plan.switches, both, event.conditions)
    return Truncation([(line.statistic + low, line.statistic + high)], [], passes=1)
