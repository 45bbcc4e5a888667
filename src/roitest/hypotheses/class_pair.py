"""One class against another: the pixels of both are selected, so both are conditioned on."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from roitest.arrays import Bools
from roitest.errors import OptionError
from roitest.hypotheses.maps import ClassMargin, ScoreMap, Scores
from roitest.hypotheses.scorers import Layers, Marking, Scorer
from roitest.hypotheses.selections import Selection
from roitest.hypotheses.values import Values


@dataclass(frozen=True)
class _BothMargins(ClassMargin):
    """The chosen classes' margins, guarded by the rival's."""

    rival: int = 0

    def build(self, layers: Layers) -> Scores:
        rivals = ClassMargin(self.name, (self.rival,)).build(layers).pixels
        return Scores(super().build(layers).pixels, (rivals,))


@dataclass(frozen=True)
class ClassPair(Selection):
    first: Selection
    rival: int

    def suits_engine(self, mask: Bools | None) -> bool:
        return True

    @property
    def map(self) -> ScoreMap:
        first = self.first.map
        if not isinstance(first, ClassMargin):
            raise OptionError("OtherClass (--versus) goes with `select=Argmax(label)` (--argmax).")
        is_selected = self.rival in first.labels if first.labels else self.rival != 0
        if is_selected:
            raise OptionError(
                f"Class {self.rival} is part of the selected region. Select another class with "
                "`Argmax(label)` (--argmax --class N)."
            )
        return _BothMargins(first.name, first.labels, self.rival)

    def margins(self, scores: Values, mask: Bools | None) -> Values:
        return scores

    def select(self, scorer: Scorer, mask: Bools | None) -> Marking:
        margins = self._evaluate(scorer, self.map, lambda margin: [margin], keep=True)
        region, rivals = margins.values.reshape(2, *scorer.space) > 0
        if mask is None:
            return Marking(region, margins, rivals=rivals)
        return Marking(region & mask, margins, np.tile(mask.ravel(), 2), rivals=rivals & mask)
