"""One class against another: the pixels of both are selected, so both are conditioned on."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from roitest.arrays import Bools
from roitest.engine.prover import Conditions
from roitest.errors import OptionError
from roitest.frontend.network import Network
from roitest.frontend.trace import Trace
from roitest.hypotheses.maps import ClassMargin, ScoreMap, Scores
from roitest.hypotheses.selections import Selection
from roitest.hypotheses.stage import Event, Stage


@dataclass(frozen=True)
class _BothMargins(ScoreMap):
    """The first class's margins, guarded by the second's."""

    first: ClassMargin
    second: ClassMargin

    def tensors(self, network: Network) -> tuple[str, ...]:
        return self.first.tensors(network)

    def build(self, trace: Trace) -> Scores:
        return Scores(self.first.build(trace).pixels, (self.second.build(trace).pixels,))


@dataclass(frozen=True)
class ClassPair(Selection):
    first: Selection
    rival: int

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
        return _BothMargins(first, ClassMargin(first.name, (self.rival,)))

    def select(self, stage: Stage, mask: Bools | None) -> Event:
        plan, values = self._evaluate(stage, self.map, lambda margin: [margin], keep=True)
        region = values.reshape(2, *stage.image.shape[1:])[0] > 0
        if mask is None:
            return Event(region, plan, Conditions(values))
        return Event(region & mask, plan, Conditions(values, np.tile(mask.ravel(), 2)))


def rival_pixels(event: Event) -> Bools:
    """Where the second class wins, in the event of a `ClassPair`."""
    return np.asarray(event.conditions.observed.reshape(2, *event.region.shape)[1] > 0)
