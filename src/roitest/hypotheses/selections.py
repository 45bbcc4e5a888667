"""Selections: rules that turn a score map into a region, and the signs that fix that region."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import takewhile
from numbers import Real

import numpy as np

from roitest.arrays import Bools, Floats
from roitest.engine.prover import Conditions
from roitest.errors import OptionError
from roitest.frontend.network import Network
from roitest.frontend.structure import only_moves
from roitest.frontend.trace import Trace
from roitest.graph import algebra, peeling
from roitest.graph.tensor import Tensor
from roitest.hypotheses.maps import ClassMargin, Output, ScoreMap
from roitest.hypotheses.stage import Event, Plan, Stage

_OUTPUT = Output()


class Selection(ABC):
    @property
    @abstractmethod
    def map(self) -> ScoreMap: ...

    @abstractmethod
    def select(self, stage: Stage, mask: Bools | None) -> Event:
        """The region for the stage's image. Only pixels in `mask` take part."""

    def _evaluate(
        self, stage: Stage, scores: ScoreMap, rule: Callable[[Tensor], Sequence[Tensor]], keep: bool
    ) -> tuple[Plan, Floats]:
        """`keep` says that the rule is the same for every image."""

        def build(trace: Trace) -> list[Tensor]:
            pixels, guards = scores.build(trace)
            return [*rule(pixels), *guards]

        return stage.evaluate(
            (self, scores) if keep else None, scores.tensors(stage.network), build
        )

    def _where_positive(
        self,
        stage: Stage,
        mask: Bools | None,
        excess: Callable[[Tensor], Tensor],
        keep: bool = True,
    ) -> Event:
        plan, values = self._evaluate(stage, self.map.settle(stage), lambda s: [excess(s)], keep)
        space = stage.image.shape[1:]
        region = values[: math.prod(space)].reshape(space) > 0
        if mask is None:
            return Event(region, plan, Conditions(values))
        required = np.ones(len(values), bool)
        required[: mask.size] = mask.ravel()
        return Event(region & mask, plan, Conditions(values, required))


@dataclass(frozen=True)
class _OnMap(Selection):
    value: float
    of: ScoreMap = _OUTPUT

    def __post_init__(self) -> None:
        kind = type(self).__name__
        if not isinstance(self.value, Real) or not math.isfinite(self.value):
            raise OptionError(f"{kind} needs a finite number, not {self.value!r}.")
        if not isinstance(self.of, ScoreMap):
            raise OptionError(
                f"{kind}'s `of` must be a map such as Attention(name), not {self.of!r}."
            )
        if (allowed := self._range_if_outside()) is not None:
            raise OptionError(f"{kind} needs {allowed}, not {self.value!r}.")

    def _range_if_outside(self) -> str | None:
        return None

    @property
    def map(self) -> ScoreMap:
        return self.of


@dataclass(frozen=True)
class Threshold(_OnMap):
    """The pixels whose score is strictly above `value`, on the scale that the model gives."""

    def select(self, stage: Stage, mask: Bools | None) -> Event:
        return self._where_positive(
            stage, mask, lambda s: peeling.excess_over(s, float(self.value))
        )


@dataclass(frozen=True)
class MinMaxThreshold(_OnMap):
    """The pixels above `value` once the scores are scaled to run from 0 to 1."""

    def _range_if_outside(self) -> str | None:
        return None if 0 < self.value < 1 else "a value between 0 and 1"

    def select(self, stage: Stage, mask: Bools | None) -> Event:
        def excess(scores: Tensor) -> Tensor:
            ranked = scores.reshape((-1,)) if mask is None else scores[mask]
            low, high = algebra.reduce_min(ranked, [0]), algebra.reduce_max(ranked, [0])
            # Written so that a flat map gives exactly zero.
            level = algebra.combine([algebra.subtract(high, low), low], [float(self.value), 1.0])
            return algebra.subtract(scores, level)

        return self._where_positive(stage, mask, excess, keep=mask is None)


@dataclass(frozen=True)
class TopK(_OnMap):
    """The `value` pixels of highest score. Pixels that tie with the next one are left out."""

    def _range_if_outside(self) -> str | None:
        return (
            None if self.value >= 1 and self.value == int(self.value) else "a whole number from 1"
        )

    def _count(self, pixels: int) -> int:
        return int(self.value)

    def select(self, stage: Stage, mask: Bools | None) -> Event:
        scores, space = self.map.settle(stage), stage.image.shape[1:]
        plan, values = self._evaluate(stage, scores, lambda s: [peeling.same_order(s)], keep=True)
        allowed = np.ones(space, bool) if mask is None else mask
        observed, count = values[: allowed.size].reshape(space), self._count(int(allowed.sum()))
        if count >= allowed.sum():
            return Event(allowed, plan, Conditions(values), is_pixelwise=False)
        runner_up = np.partition(observed[allowed], -count - 1)[-count - 1]
        region = allowed & (observed > runner_up)

        def ranking(pixels: Tensor) -> list[Tensor]:
            ordered, rest = peeling.same_order(pixels), allowed & ~region
            # Copies of one value, as after nearest upsampling, always tie. If no set of them
            # would fit into the places left, the region stays for as long as it leads.
            copies = np.unique(ordered.address[rest], return_counts=True)[1]
            if copies.min() > count - region.sum():
                return [algebra.subtract(ordered[region], algebra.reduce_max(ordered[rest], [0]))]
            # Another tie straddles the cut. The region stays while it does, so fix the tie too.
            pivot = ordered[allowed & (observed == runner_up)][:1]
            tied = allowed & (observed == runner_up) & (ordered.address != pivot.address)
            lower = rest & (ordered.address != pivot.address)
            return [
                algebra.subtract(ordered[region | tied], pivot),
                algebra.subtract(pivot, ordered[lower]),
            ]

        if region.any():
            plan, values = self._evaluate(stage, scores, ranking, keep=False)
        return Event(region, plan, Conditions(values), is_pixelwise=False)


@dataclass(frozen=True)
class TopShare(TopK):
    """Like `TopK`, with k the share `value` of the pixels, rounded, and at least 1."""

    def _range_if_outside(self) -> str | None:
        return None if 0 < self.value < 1 else "a share between 0 and 1"

    def _count(self, pixels: int) -> int:
        return max(round(self.value * pixels), 1)


@dataclass(frozen=True)
class Argmax(Selection):
    """The pixels where class `label` (or one of several) strictly beats every other class.

    The default is any class but 0, the background.
    """

    label: int | Sequence[int] | None = None
    output: str | None = None

    def __post_init__(self) -> None:
        if self.label is not None and np.ndim(self.label):  # a list could not be hashed
            object.__setattr__(self, "label", tuple(np.ravel(self.label).tolist()))

    @property
    def map(self) -> ScoreMap:
        labels = None if self.label is None else tuple(np.atleast_1d(self.label).tolist())
        return ClassMargin(self.output, labels)

    def select(self, stage: Stage, mask: Bools | None) -> Event:
        return self._where_positive(stage, mask, lambda margin: margin)


def default_selection(network: Network) -> Selection:
    """What a sigmoid or softmax head implies."""
    heads = {name: network.structure.head(name) for name in network.outputs}
    kinds = {head.op_type if head else None for head in heads.values()}
    if kinds == {"Sigmoid"}:
        return Threshold(0.5)
    moves = (takewhile(only_moves, network.structure.lineage(name)) for name in network.outputs)
    has_all_classes = not any(
        n.op_type in ("Slice", "Gather", "Split") for chain in moves for n in chain
    )
    if kinds <= {"Softmax", "LogSoftmax"} and has_all_classes:
        return Argmax()
    raise OptionError(
        "The model does not end in a sigmoid or a whole softmax, so say how to select: "
        "`select=Threshold(0.0)` (--threshold 0) if its output is logits."
    )
