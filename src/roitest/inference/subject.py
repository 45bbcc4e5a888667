"""One scan under one specification: what every method starts from."""

from __future__ import annotations

from typing import Any

from roitest.arrays import Floats
from roitest.frontend.sources import Source
from roitest.hypotheses.parts import Part, Surroundings, lesions_of
from roitest.hypotheses.scorers import Marking
from roitest.inference.result import Result
from roitest.inference.selector import Selector
from roitest.inference.specification import Record, Specification
from roitest.inference.watch import Watch
from roitest.regions import Region

_TOO_SMALL = "There is a region, but each of its lesions has fewer than {} pixels (`min_size`)."


class Subject:
    def __init__(self, given: Any, source: Source, record: Record, spec: Specification) -> None:
        """`given` is the source as the user passed it."""
        self.given, self.spec, self.watch = given, spec, Watch(spec.time_limit, spec.progress)
        self.record = record = spec.completed(record)
        source = source.of_scan(record.prediction)
        self.selector = Selector(source, record.image, record.mask, spec.select, spec.comparison)
        self.frame, self.mask = self.selector.frame, self.selector.mask
        self.notes = source.notes(self.frame.pixels)
        """For every result."""

    def replace_image(self, pixels: Floats) -> None:
        """Test these pixels in its place."""
        self.selector.replace_image(pixels)
        self.frame = self.selector.frame

    def whole(self, marking: Marking) -> Part:
        others = self.mask if marking.rivals is None else marking.rivals
        return Part(Region.of(marking.region), Surroundings(others))

    def parts(self, marking: Marking) -> list[Part]:
        """What is to be tested."""
        rule, whole = self.spec.lesions, self.whole(marking)
        if rule is None:
            return [whole]
        lesions = lesions_of(marking.region, marking.labels, rule.min_size)
        if not lesions and marking.region.any():
            self.notes.append(_TOO_SMALL.format(rule.min_size))
        around, is_alone = whole.surroundings, rule.condition_on == "lesion"
        if not is_alone:
            rest = ~marking.region if around.pixels is None else around.pixels & ~marking.region
            around = Surroundings(rest, is_apart=True)
        family = len(lesions) if rule.correction == "holm" else 1
        return [Part(lesion, around, family, is_alone) for lesion in lesions]

    def result(self, part: Part, notes: tuple[str, ...] = (), **found: Any) -> Result:
        """Without any of the fields that a method found, the status is "no_region"."""
        return Result(
            extent=part.region,
            image=self.frame.pixels,
            method=self.spec.method,
            alternative=self.spec.alternative,
            null_value=float(self.spec.null_value),
            grid=self.record.grid or getattr(self.record.image, "grid", None),  # of a `Scan`
            notes=(*self.notes, *notes),
            **found,
        )
