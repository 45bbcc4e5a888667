"""One scan under one specification: what every method starts from."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from roitest.arrays import Bools, Indices
from roitest.frontend.sources import Source
from roitest.hypotheses.scorers import Marking
from roitest.inference.result import Result
from roitest.inference.selector import Selector
from roitest.inference.specification import Record, Specification
from roitest.inference.watch import Watch
from roitest.limits import require_memory


class Part(NamedTuple):
    """The whole region, or one of its lesions."""

    region: Bools
    available: Bools | None
    """It may be compared with those of these pixels that lie outside it. None is all."""
    family: int = 1
    """How many parts are corrected together."""
    is_alone: bool = False
    """Only this lesion is conditioned on, not the whole region."""


class Subject:
    def __init__(self, given: Any, source: Source, record: Record, spec: Specification) -> None:
        """`given` is the source as the user passed it."""
        self.given, self.spec, self.watch = given, spec, Watch(spec.time_limit, spec.progress)
        self.record = record = spec.completed(record)
        self.selector = Selector(source, record.image, record.mask, spec.select, spec.comparison)
        self.frame, self.mask = self.selector.frame, self.selector.mask
        self.notes = source.notes(self.frame.pixels)
        """For every result."""

    def whole(self, marking: Marking) -> Part:
        return Part(marking.region, self.mask if marking.rivals is None else marking.rivals)

    def parts(self, marking: Marking) -> Iterator[Part]:
        """What is to be tested, each with its share of the time limit."""
        rule, (region, available, *_) = self.spec.lesions, self.whole(marking)
        if rule is None:
            yield Part(region, available)
            return
        labels = _numbered(region, rule.min_size)
        count = int(labels.max())
        require_memory(count * labels.size, f"Keeping {count:,} lesions (raise `min_size`)")
        is_alone, family = rule.condition_on == "lesion", count if rule.correction == "holm" else 1
        if not is_alone:
            available = ~region if available is None else available & ~region
        for index in range(count):
            self.watch.begin_part(index, count)
            yield Part(labels == index + 1, available, family, is_alone)

    def result(self, part: Part, notes: tuple[str, ...] = (), **found: Any) -> Result:
        """Without any of the fields that a method found, the status is "no_region"."""
        return Result(
            region=part.region,
            image=self.frame.pixels,
            method=self.spec.method,
            alternative=self.spec.alternative,
            null_value=float(self.spec.null_value),
            notes=(*self.notes, *notes),
            **found,
        )


def _numbered(region: Bools, min_size: int) -> Indices:
    """The lesions from 1, the largest first."""
    from scipy import ndimage

    found, count = ndimage.label(region, np.ones((3,) * region.ndim))
    sizes = np.bincount(found.ravel(), minlength=count + 1)[1:]
    kept = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes >= min_size)]
    numbers = np.zeros(count + 1, np.int32)
    numbers[kept + 1] = np.arange(1, len(kept) + 1)
    return np.asarray(numbers[found])
