"""The methods that condition on the selection: "exact", "connected" and "over"."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass

from roitest.arrays import Bools
from roitest.inference.effect import Effect
from roitest.inference.gaussian import GaussianNull
from roitest.inference.methods.base import Method
from roitest.inference.proofs import Line, Proof, SavedProof
from roitest.inference.result import Result
from roitest.inference.specification import Specification
from roitest.inference.subject import Subject
from roitest.inference.ties import tie_note
from roitest.stats.pvalues import Question, Tolerance, Truncation

# The search adds up the same masses in another order, so its log p can differ from ours by this.
ROUNDING = 1e-11

_SELECTIVE = (
    "selective inference (Duy, Iwazaki and Takeuchi, NeurIPS 2022), conditioning on the selected "
    "region"
)
_EARLY_NOTE = "The search stopped once the decision at {:g} was certain: p is an upper bound."


class _Conditional(Method):
    needs_proof = True

    @abstractmethod
    def find(self, proof: Proof, question: Question, tolerance: Tolerance) -> Truncation:
        """As much of the truncation set as the tolerance needs."""

    def saved(self, subject: Subject, line: Line, alone: Bools | None) -> SavedProof | None:
        """To find more of it later, if there is more."""
        return None

    def run(self, subject: Subject) -> Iterator[Result]:
        scorer, null = subject.selector.engine(), GaussianNull(subject)
        marking = subject.selector.select.select(scorer, subject.mask)
        for part in subject.parts(marking):
            if (measured := null.measure(part)) is None:
                yield null.untested(part)
                continue
            spec, question = subject.spec, null.question(measured)
            line = Line(subject.frame.pixels, measured.direction, question.statistic)
            alone, tolerance = part.region if part.is_alone else None, spec.tolerance(part.family)
            proof = Proof(marking, line, subject.watch, alone)
            known = self.find(proof, question, tolerance)
            effect = Effect(line.statistic, known, self.saved(subject, line, alone))
            lower, upper = known.log_bounds(question)
            is_complete = tolerance.is_met(lower, upper - ROUNDING)
            is_close = Tolerance(spec.rtol, spec.atol).is_met(lower, upper - ROUNDING)
            notes = (_EARLY_NOTE.format(spec.alpha),) if is_complete and not is_close else ()
            if (tie := tie_note(proof.marking, line, known)) is not None:
                upper, is_complete, notes = 0.0, True, (tie,)
            yield null.result(
                part,
                measured,
                known,
                (lower, upper),
                status="ok" if is_complete else "incomplete",
                notes=notes,
                naive_pvalue=question.naive_pvalue(),
                _effect=None if tie else effect,
            )


@dataclass(frozen=True)
class Searched(_Conditional):
    connected: bool
    """Use only the piece of the truncation set that holds the image."""

    def find(self, proof: Proof, question: Question, tolerance: Tolerance) -> Truncation:
        return proof.search(self.connected, lambda search: search.refine(question, tolerance))

    def saved(self, subject: Subject, line: Line, alone: Bools | None) -> SavedProof:
        return SavedProof.of(subject, line, alone, self.connected)

    def describe(self, spec: Specification) -> list[str]:
        piece = " and on the connected piece of the truncation set that holds the statistic"
        absolute = f" plus an absolute {spec.atol:g}" if spec.atol else ""
        early = f", or once the decision at {spec.alpha:g} was certain" if spec.alpha else ""
        limit = "" if spec.time_limit is None else f", or after {spec.time_limit:g} s"
        return [
            f"P-values were computed by {_SELECTIVE}{piece * self.connected}.",
            "Each p-value is an upper bound from a search that stopped within a relative "
            f"{spec.rtol:g}{absolute} of the exact value{early}{limit}.",
        ]

    def why_not_uniform(self, spec: Specification) -> str | None:
        early = "Searches stopped early, so the p-values are upper bounds and not uniform."
        return early if spec.alpha else None


class OverConditioned(_Conditional):
    def find(self, proof: Proof, question: Question, tolerance: Tolerance) -> Truncation:
        return proof.linear_piece()

    def describe(self, spec: Specification) -> list[str]:
        piece = "and on the linear piece of the network"
        return [f"P-values were computed by over-conditioned {_SELECTIVE} {piece}."]
