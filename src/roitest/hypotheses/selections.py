"""Selections: rules that turn a score map into a region, and the signs that fix that region."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import ClassVar

import numpy as np

from roitest.arrays import Bools, Floats
from roitest.errors import ImageError, OptionError
from roitest.frontend.sources import Ending
from roitest.hypotheses.maps import ClassMargin, Output, ScoreMap
from roitest.hypotheses.scorers import Layers, Margins, Marking, Scorer
from roitest.hypotheses.values import Expression, Values, excess_over, same_order

_OUTPUT = Output()


class Selection(ABC):
    """A rule of your own defines `margins`, and `map` if it does not read the output.

    Examples:
        >>> from roitest import demo
        >>> class NearThePeak(roitest.Selection):
        ...     def margins(self, scores, mask):
        ...         return scores - (scores.max() - 0.1)
        >>> model, image = demo.load_network(), demo.lesion_image()
        >>> roitest.region_test(model, image, sigma=1, select=NearThePeak()).region_size
        30
    """

    @property
    def map(self) -> ScoreMap:
        return _OUTPUT

    def suits_engine(self, mask: Bools | None) -> bool:
        """Does it add little to the engine's work on a network, and only once for all images?"""
        return False

    @abstractmethod
    def margins(self, scores: Values, mask: Bools | None) -> Values:
        """A value for each pixel, positive where it is selected.

        `scores` may be an array or a stand-in for one. Both have + − * / **, abs, indexing, and
        the methods mean, sum, min and max. Pixels outside `mask` are never selected.
        """

    def describe(self) -> str:
        """For the methods paragraph."""
        return f"a region by the rule {type(self).__name__}"

    def select(self, scorer: Scorer, mask: Bools | None) -> Marking:
        """The region for the scorer's image."""
        scores, space = self.map.settle(scorer), scorer.space

        def rule(pixels: Values) -> list[Values]:
            margins = self.margins(pixels, mask)
            if getattr(margins, "shape", None) != space:
                raise OptionError(f"A selection's margins must have the image's shape, {space}.")
            return [margins]

        margins = self._evaluate(scorer, scores, rule, self._is_reusable(mask))
        region = margins.values[: math.prod(space)].reshape(space) > 0
        if mask is None:
            return Marking(region, margins, choice=scores)
        required = np.ones(len(margins.values), bool)
        required[: mask.size] = mask.ravel()
        return Marking(region & mask, margins, required, choice=scores)

    def strengths(self, scorer: Scorer, mask: Bools | None) -> Floats:
        """How strongly each pixel is marked, on a scale that all images share."""
        margins = self._evaluate(
            scorer, self.map.settle(scorer), lambda s: [self._strength(s, mask)], keep=False
        )
        return margins.values[: math.prod(scorer.space)].reshape(scorer.space).astype(np.float64)

    def _strength(self, scores: Floats, mask: Bools | None) -> Floats:
        return np.asarray(self.margins(scores, mask))

    def _is_reusable(self, mask: Bools | None) -> bool:
        """May the rule, once compiled, serve other images?"""
        return False

    def _evaluate(
        self, scorer: Scorer, scores: ScoreMap, rule: Callable[[Values], list[Values]], keep: bool
    ) -> Margins:
        def build(layers: Layers) -> list[Values]:
            pixels, guards = scores.build(layers)
            return [*rule(pixels), *guards]

        return scorer.evaluate(
            (self, scores) if keep else None, scores.tensors(scorer.runner), build
        )


@dataclass(frozen=True)
class _OnMap(Selection):
    value: float
    of: ScoreMap = _OUTPUT
    _allowed: ClassVar[str] = "a finite number"

    def __post_init__(self) -> None:
        kind = type(self).__name__
        if not (isinstance(self.value, Real) and math.isfinite(self.value) and self._is_allowed()):
            raise OptionError(f"{kind} needs {self._allowed}, not {self.value!r}.")
        if not isinstance(self.of, ScoreMap):
            raise OptionError(
                f"{kind}'s `of` must be a map such as Attention(name), not {self.of!r}."
            )

    def _is_allowed(self) -> bool:
        return True

    @property
    def map(self) -> ScoreMap:
        return self.of

    def suits_engine(self, mask: Bools | None) -> bool:
        return self.of.is_near_output and self._is_reusable(mask)

    def _strength(self, scores: Floats, mask: Bools | None) -> Floats:
        return scores


@dataclass(frozen=True)
class Threshold(_OnMap):
    """The pixels whose score is strictly above `value`, on the scale that the model gives."""

    def margins(self, scores: Values, mask: Bools | None) -> Values:
        return excess_over(scores, float(self.value))

    def describe(self) -> str:
        return f"the pixels where {self.of.describe()} exceeded {self.value:g}"

    def _is_reusable(self, mask: Bools | None) -> bool:
        return True


@dataclass(frozen=True)
class MinMaxThreshold(_OnMap):
    """The pixels above `value` once the scores are scaled to run from 0 to 1."""

    _allowed = "a value between 0 and 1"

    def margins(self, scores: Values, mask: Bools | None) -> Values:
        ranked = scores if mask is None else scores[mask]
        low = ranked.min()
        # Written so that a flat map gives exactly zero.
        return scores - ((ranked.max() - low) * float(self.value) + low)

    def describe(self) -> str:
        return f"the pixels where {self.of.describe()}, scaled from 0 to 1, exceeded {self.value:g}"

    def _is_allowed(self) -> bool:
        return 0 < self.value < 1

    def _is_reusable(self, mask: Bools | None) -> bool:
        return mask is None


@dataclass(frozen=True)
class TopK(_OnMap):
    """The `value` pixels of highest score. Pixels that tie with the next one are left out."""

    _allowed = "a whole number from 1"

    def margins(self, scores: Values, mask: Bools | None) -> Values:
        """Only their order counts."""
        return same_order(scores)

    def describe(self) -> str:
        return f"the {self.value:g} pixels where {self.of.describe()} was highest"

    def select(self, scorer: Scorer, mask: Bools | None) -> Marking:
        scores, space = self.map.settle(scorer), scorer.space
        margins = self._evaluate(scorer, scores, lambda s: [self.margins(s, mask)], keep=True)
        allowed = np.ones(space, bool) if mask is None else mask
        observed = margins.values[: allowed.size].reshape(space)
        count = self._count(int(allowed.sum()))
        if count >= allowed.sum():
            return Marking(allowed, margins, is_pixelwise=False)
        runner_up = np.partition(observed[allowed], -count - 1)[-count - 1]
        region = allowed & (observed > runner_up)

        def ranking(pixels: Expression) -> list[Values]:
            ordered, rest = same_order(pixels), allowed & ~region
            # Copies of one value, as after nearest upsampling, always tie. If no set of them
            # would fit into the places left, the region stays for as long as it leads.
            copies = np.unique(ordered.address[rest], return_counts=True)[1]
            if copies.min() > count - region.sum():
                return [ordered[region] - ordered[rest].max()]
            # Another tie straddles the cut. The region stays while it does, so fix the tie too.
            pivot = ordered[allowed & (observed == runner_up)][:1]
            tied = allowed & (observed == runner_up) & (ordered.address != pivot.address)
            lower = rest & (ordered.address != pivot.address)
            return [ordered[region | tied] - pivot, pivot - ordered[lower]]

        if region.any() and margins.compiled is not None:  # only a proof needs signs
            margins = self._evaluate(scorer, scores, ranking, keep=False)
            margins = margins._replace(scale=abs(float(runner_up)))
        return Marking(region, margins, is_pixelwise=False, choice=scores)

    def _is_allowed(self) -> bool:
        return self.value >= 1 and self.value == int(self.value)

    def _count(self, pixels: int) -> int:
        return int(self.value)


@dataclass(frozen=True)
class TopShare(TopK):
    """Like `TopK`, with k the share `value` of the pixels, rounded, and at least 1."""

    _allowed = "a share between 0 and 1"

    def describe(self) -> str:
        return f"the {100 * self.value:g}% of pixels where {self.of.describe()} was highest"

    def _is_allowed(self) -> bool:
        return 0 < self.value < 1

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

    def suits_engine(self, mask: Bools | None) -> bool:
        return True

    def margins(self, scores: Values, mask: Bools | None) -> Values:
        return scores

    def describe(self) -> str:
        winner = "a class other than 0" if self.label is None else f"class {self.label}"
        return f"the pixels where {winner} had the highest score"

    def _is_reusable(self, mask: Bools | None) -> bool:
        return True


@dataclass(frozen=True)
class AsMarked(Selection):
    """For a source that returns the region itself, or a label for each object or class in it."""

    def margins(self, scores: Values, mask: Bools | None) -> Values:
        return abs(scores)

    def select(self, scorer: Scorer, mask: Bools | None) -> Marking:
        marking = super().select(scorer, mask)
        values = marking.margins.values.reshape(scorer.space)
        marked = values[marking.region]
        if not marked.size or marked.min() == marked.max():
            return marking
        if not _are_labels(values):
            raise ImageError(
                f"{scorer.runner.outputs[0]} is no region: it must be boolean, or hold 0 and "
                "whole-number labels. If it holds scores, say how to select, as with "
                "`select=Threshold(0.5)` (--threshold 0.5)."
            )
        labels = np.zeros(scorer.space, np.int32)
        labels[marking.region] = np.unique(marked, return_inverse=True)[1] + 1
        return replace(marking, labels=labels)

    def describe(self) -> str:
        return "a region"

    def _strength(self, scores: Floats, mask: Bools | None) -> Floats:
        """A higher label is no stronger."""
        return np.asarray(scores != 0, np.float64)


def _are_labels(values: Floats) -> bool:
    """Scans and probabilities are stored as whole numbers too, but their neighbours differ."""
    along = np.moveaxis(values, np.argmax(values.shape), 0)
    are_marked = (along[1:] != 0) & (along[:-1] != 0)
    changes = np.count_nonzero(are_marked & (along[1:] != along[:-1]))
    return bool(changes <= np.count_nonzero(are_marked) / 2 and (values == values.round()).all())


def implied_selection(ending: Ending | None) -> Selection:
    """What a source's last step implies."""
    if ending is None:
        raise OptionError(
            "The model does not end in a sigmoid or a whole softmax, so say how to select: "
            "`select=Threshold(0.0)` (--threshold 0) if its output is logits."
        )
    return {"sigmoid": Threshold(0.5), "softmax": Argmax(), "region": AsMarked()}[ending]
