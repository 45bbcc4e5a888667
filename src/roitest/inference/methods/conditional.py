"""The methods that condition on the selection: "exact", "connected" and "over"."""

from __future__ import annotations

from abc import abstractmethod
from functools import partial

from roitest.arrays import Floats
from roitest.errors import OptionError
from roitest.frontend.sources import Source
from roitest.hypotheses.parts import Part
from roitest.inference.choosing import connected_route
from roitest.inference.effect import ConditionalEffect
from roitest.inference.gaussian import GaussianNull
from roitest.inference.methods.base import GAUSSIAN, Method
from roitest.inference.result import Result
from roitest.inference.routes import Line, Route
from roitest.inference.specification import Specification
from roitest.inference.subject import Subject
from roitest.stats.pvalues import Tolerance

SELECTIVE = (
    "selective inference (Duy, Iwazaki and Takeuchi, NeurIPS 2022), conditioning on the selected "
    "region"
)
PIECE = (
    "and on the connected piece of the truncation set that holds the statistic, which was either "
    "proven or sampled on a lattice that was conditioned on too"
)
_EARLY_NOTE = "The search stopped once the decision at {:g} was certain: p is an upper bound."


def conditional_test(
    subject: Subject, null: GaussianNull, route: Route, part: Part, tolerance: Tolerance
) -> Result:
    if (measured := null.measure(part)) is None:
        return null.untested(part)
    spec, question = subject.spec, null.question(measured)
    heading = null.direction(measured) if spec.lesions is None else partial(_heading, null, part)
    alone = part.region if part.is_alone else None
    line = Line(subject.frame.pixels, question.statistic, heading, alone)
    known, saved, obstacle, tie = route.find(line, question, tolerance)
    bounds = known.log_bounds(question)
    is_complete = known.is_close_enough(bounds, tolerance)
    note = tie or (None if is_complete else obstacle)
    if is_complete and not known.is_close_enough(bounds, Tolerance(spec.rtol, spec.atol)):
        note = note or _EARLY_NOTE.format(spec.alpha)
    return null.result(
        part,
        measured,
        (bounds[0], 0.0) if tie else bounds,
        status="ok" if is_complete or tie else "incomplete",
        truncation=known.inside,
        undecided=known.undecided,
        search=route.name,
        passes=known.passes,
        notes=(note,) if note else (),
        _effect=None if tie else ConditionalEffect(line.statistic, known, saved),
    )


def _heading(null: GaussianNull, part: Part) -> Floats:
    if (measured := null.measure(part)) is None:
        raise OptionError("The contrast no longer gives the weights that were tested.")
    return null.direction(measured)


def _describe_stop(spec: Specification) -> str:
    goal = f"a relative {spec.rtol:g}" + f" plus an absolute {spec.atol:g}" * bool(spec.atol)
    early = f", or once the decision at {spec.alpha:g} was certain" if spec.alpha else ""
    limit = "" if spec.time_limit is None else f", or after {spec.time_limit:g} s"
    return f"Each is an upper bound from a search that stopped within {goal}{early}{limit}."


class _Conditional(Method):
    needs_proof = True

    @abstractmethod
    def route(self, subject: Subject, null: GaussianNull) -> Route: ...

    def run(self, subject: Subject) -> list[Result]:
        null = GaussianNull(subject, "note")
        route, results = self.route(subject, null), []
        parts = subject.parts(route.marking)
        for index, part in enumerate(parts):
            subject.watch.begin_part(index, len(parts))
            tolerance = subject.spec.tolerance(part.family)
            results.append(conditional_test(subject, null, route, part, tolerance))
        return results

    def why_not_uniform(self, spec: Specification) -> str | None:
        early = "Searches stopped early, so the p-values are upper bounds and not uniform."
        return early if spec.alpha else None


class Exact(_Conditional):
    def route(self, subject: Subject, null: GaussianNull) -> Route:
        from roitest.inference.proofs import EngineRoute

        return EngineRoute(subject, connected=False)

    def describe(self, spec: Specification, source: Source) -> list[str]:
        return [f"P-values were computed by {SELECTIVE}.", _describe_stop(spec)]


class Connected(_Conditional):
    needs_proof = False
    options = (*GAUSSIAN, "search")

    def route(self, subject: Subject, null: GaussianNull) -> Route:
        return connected_route(subject, null.noise)

    def describe(self, spec: Specification, source: Source) -> list[str]:
        return [
            f"P-values were computed by {SELECTIVE} {PIECE}.",
            _describe_stop(spec),
        ]


class OverConditioned(_Conditional):
    def route(self, subject: Subject, null: GaussianNull) -> Route:
        from roitest.inference.proofs import LinearPieceRoute

        return LinearPieceRoute(subject, connected=True)

    def describe(self, spec: Specification, source: Source) -> list[str]:
        piece = "and on the linear piece of the network"
        return [f"P-values were computed by over-conditioned {SELECTIVE} {piece}."]

    def why_not_uniform(self, spec: Specification) -> None:
        return None
