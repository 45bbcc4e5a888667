"""What a method is."""

from __future__ import annotations

from abc import ABC, abstractmethod

from roitest.frontend.sources import Source
from roitest.inference.result import Result
from roitest.inference.specification import Specification
from roitest.inference.subject import Subject

GAUSSIAN = (
    *("sigma", "covariance", "contrast", "template"),
    *("null_value", "alternative", "permutations"),
)
"""The options of every test of a contrast in Gaussian noise."""


class Method(ABC):
    """A way to a valid p-value. It holds no state, and nothing else knows it by name."""

    needs_proof = False
    """The engine must be able to bound the source."""
    needs_reruns = True
    """It runs the source on other images than the one tested."""
    options: tuple[str, ...] = GAUSSIAN
    """What it reads of the specification, besides what all methods do. The rest is refused."""

    def check(self, spec: Specification, source: Source) -> None:  # noqa: B027
        """Refuse what can be refused before any scan is read."""

    @abstractmethod
    def run(self, subject: Subject) -> list[Result]:
        """Mark a region, and give a result for each of `subject.parts` of it."""

    @abstractmethod
    def describe(self, spec: Specification, source: Source) -> list[str]:
        """Sentences for the methods paragraph."""

    def is_conditional(self, source: Source) -> bool:
        """Does its level hold among the images that have a region, or only among all?"""
        return True

    def why_not_uniform(self, spec: Specification) -> str | None:
        """Null p-values are valid in any case. A sentence, if they are also too large."""
        return None
