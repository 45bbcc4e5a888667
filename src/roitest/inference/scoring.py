"""How strong a finding is, by the same measure in the controls and in a tested scan."""

from __future__ import annotations

import math

from roitest.arrays import Floats, long_axes
from roitest.controls.appearance import Appearance
from roitest.controls.pipeline import Pipeline, layout_words, rule_words, score_words, source_words
from roitest.controls.ranking import NOTHING, Score
from roitest.controls.table import Scored, scan_code
from roitest.errors import OptionError, users_code
from roitest.frontend.sources import Source
from roitest.hypotheses.parts import lesions_of
from roitest.inference.specification import Specification
from roitest.inference.subject import Subject
from roitest.regions import Region


def pipeline_of(source: Source, spec: Specification) -> Pipeline:
    """As far as it is known without an image."""
    selection = None if spec.select is None else rule_words(spec.select)
    return Pipeline(source_words(source), selection, score_words(spec.score))


def _is_bare_mask(scores: Floats) -> bool:
    """Programs save the same mask as 0 and 1, or as 0 and 255."""
    top = scores.max()
    return bool(top > 1 and top % 1 == 0 and ((scores == 0) | (scores == top)).all())


class Scoring:
    """It costs the one forward pass that marks the region."""

    def __init__(self, subject: Subject) -> None:
        self._subject, self._own_score = subject, subject.spec.score
        self.marking, self._strengths = subject.selector.with_strengths()
        if not subject.selector.source.can_rerun and _is_bare_mask(self._strengths):
            self._strengths = self._strengths.clip(max=1)
        pixels = subject.frame.pixels
        self.code, self.appearance = scan_code(pixels, self.marking.region), Appearance.of(pixels)
        layout = layout_words(len(pixels), len(long_axes(pixels.shape[1:])))
        implied = rule_words(subject.selector.select) if subject.spec.select is None else None
        self.pipeline = Pipeline(selection=implied, layout=layout)
        """What `pipeline_of` could not know."""

    def of_lesion(self, lesion: Region) -> Score:
        if self._own_score is None:
            return Score(float(self._strengths[lesion.box][lesion.inside].max()), lesion.size)
        frame = self._subject.frame
        with users_code("The `score` function", OptionError):
            image, region = frame.as_given(frame.pixels), lesion.dense().copy()
            value = float(self._own_score(image, region, self._strengths.copy()))
        if math.isnan(value):
            raise OptionError("The `score` function returned NaN.")
        return Score(value, lesion.size)

    def of_region(self) -> Score:
        if self._own_score is None or not self.marking.region.any():
            return self._strongest_lesion()
        return self.of_lesion(Region.of(self.marking.region))

    def as_control(self) -> Scored:
        whole = self.of_region()
        lesion = whole if self._own_score is None else self._strongest_lesion()
        return Scored(self.code, whole, lesion, self.appearance, self._subject.mask is not None)

    def _strongest_lesion(self) -> Score:
        lesions = lesions_of(self.marking.region, self.marking.labels, min_size=1)
        return max(map(self.of_lesion, lesions), default=NOTHING)
