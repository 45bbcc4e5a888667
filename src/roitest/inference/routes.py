"""A route is a way to learn what else along the line would have given the same selection."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from roitest.arrays import Floats
from roitest.hypotheses.scorers import Marking
from roitest.inference.effect import Resumable
from roitest.regions import Region
from roitest.stats.pvalues import Knowledge, Question, Tolerance


@dataclass(frozen=True, eq=False)
class Line:
    """The images `image + direction() · (z − statistic)`, with z in standard errors."""

    image: Floats
    statistic: float
    heading: Floats | Callable[[], Floats]
    """The lesions of an image make theirs again, rather than each keep an image's worth."""
    alone: Region | None = None
    """A lesion that is conditioned on without the rest of the region."""

    def direction(self) -> Floats:
        return self.heading() if callable(self.heading) else self.heading

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"heading": self.direction()}


class Found(NamedTuple):
    known: Knowledge
    saved: Resumable | None
    """To find out more later."""
    obstacle: str | None = None
    """What stopped the search, if not the tolerance or the time."""
    tie: str | None = None
    """Why no p-value below 1 can be trusted for this image, if that is so."""


class Route(ABC):
    name: str
    marking: Marking
    """The image's selection, in this route's own arithmetic."""

    @abstractmethod
    def find(self, line: Line, question: Question, tolerance: Tolerance) -> Found:
        """As much as the tolerance needs, and the time allows."""
