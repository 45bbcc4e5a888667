"""A classifier's maps of one class: its features, weighted by how much each adds to the logit."""

from __future__ import annotations

import contextlib
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

import numpy as np

from roitest.errors import OptionError
from roitest.frontend.layered import LayeredRunner
from roitest.frontend.network import Network
from roitest.frontend.sources import Needs, Runner
from roitest.hypotheses.heads import (
    HeadError,
    by_class,
    find_head,
    find_logits,
    head_weights,
    with_layers,
)
from roitest.hypotheses.maps import ScoreMap, Scores, checked_index, lead_of
from roitest.hypotheses.placement import Interpolation, inner_map, layered
from roitest.hypotheses.scorers import Layers, Scorer
from roitest.hypotheses.values import Values, moved, rectified


class _Reads(NamedTuple):
    logits: str
    features: str
    gradient: str | None = None
    """None if the weights are those of a linear head."""


class _OfClass(ScoreMap):
    label: int | None
    interpolation: Interpolation
    rectified: bool
    _is_predicted: bool
    _refusal: ClassVar[str]

    @abstractmethod
    def _reads(self, runner: LayeredRunner) -> _Reads: ...

    def _scale(self, cells: int) -> float:
        """Of a linear head's weights."""
        return 1.0

    def tensors(self, runner: Runner) -> tuple[str, ...]:
        with self._explained():
            return tuple(dict.fromkeys(name for name in self._reads(with_layers(runner)) if name))

    def settle(self, scorer: Scorer) -> ScoreMap:
        if self.label is not None:
            return self
        names = self.tensors(scorer.runner)
        logits = scorer.evaluate(("logits", names), names, lambda layers: [self._logits(layers)])
        this: Any = self
        settled: ScoreMap = replace(this, label=int(logits.values.argmax()), _is_predicted=True)
        return settled

    def build(self, layers: Layers) -> Scores:
        runner = layered(layers)
        reads, logits = self._reads(runner), self._logits(layers)
        label = checked_index(self.label or 0, logits.shape[0], "class")
        inner = inner_map(layers, reads.features)
        features = inner.channels(layers.tensors[reads.features])
        count = features.shape[0]
        if reads.gradient is None:
            with self._explained():
                weights = head_weights(runner, count, layers.space)[label]
            weights = weights * self._scale(inner.grid.cells.size)
        else:
            weights = inner.channels(layers.tensors[reads.gradient]).reshape(count, -1).mean(axis=1)
        scores = moved(features, lambda x: np.moveaxis(x, 0, -1)) @ weights
        scores = rectified(scores) if self.rectified else scores
        guards = (lead_of(logits, [label]),) if self._is_predicted else ()
        return Scores(inner.grid.to_image_size(scores, self.interpolation), guards)

    def _logits(self, layers: Layers) -> Values:
        logits = layers.tensors[self._reads(layered(layers)).logits]
        if sum(length > 1 for length in logits.shape) > 1:
            reason = f"its output has shape {logits.shape}, not one logit for each class"
            raise OptionError(self._refusal.format(reason))
        return by_class(logits.reshape((-1,)))

    def _class_words(self) -> str:
        return "the predicted class" if self.label is None else f"class {self.label}"

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except HeadError as reason:
            raise OptionError(self._refusal.format(reason)) from None


@dataclass(frozen=True)
class ClassActivationMap(_OfClass):
    """The last feature map times one class's weights (without its bias), at the image's size.

    Without a label, the class is the predicted one, and the test conditions on that too.
    A classifier with a single logit has the classes 0 (negative) and 1 (positive).
    """

    label: int | None = None
    interpolation: Interpolation = "linear"
    rectified: bool = False
    """Set negative values to zero before resizing."""
    _is_predicted: bool = False
    _refusal = (
        "A class activation map needs global pooling followed by a linear layer, but {}. Use "
        "`GradCAM` on a PyTorch module, or `Attention` (--attention) on one of the model's tensors."
    )

    def describe(self) -> str:
        kind = "rectified " if self.rectified else ""
        return f"its {kind}class activation map of {self._class_words()}"

    def _reads(self, runner: LayeredRunner) -> _Reads:
        head = find_head(runner)
        return _Reads(head.logits, head.features)


@dataclass(frozen=True)
class GradCAM(_OfClass):
    """A layer's channels, each weighted by the mean derivative of a class's logit in it.

    The default layer is the one before the last pooling, and the default class the predicted one.
    A PyTorch module may name any layer. An ONNX model has no gradients, nor has the engine: there
    the layer must be followed by global pooling and linear layers, whose slopes are constant.

    References:
        Selvaraju et al., "Grad-CAM: visual explanations from deep networks via gradient-based
        localization", ICCV 2017.
    """

    layer: str | None = None
    label: int | None = None
    interpolation: Interpolation = "linear"
    rectified: bool = True
    """Set negative values to zero before resizing."""
    _is_predicted: bool = False
    _refusal = (
        "Grad-CAM needs a classifier, and either gradients or global pooling and linear layers "
        "after its layer, but {}. For gradients, pass the PyTorch module, name one of its layers "
        "in `GradCAM`, and leave `method` out."
    )

    def __post_init__(self) -> None:
        if not isinstance(self.layer, str | None):
            raise OptionError(
                "GradCAM's layer is a name, as `named_modules()` gives them, not "
                f"{type(self.layer).__name__}. The class goes in `label`."
            )
        if self.label is not None and not isinstance(self.label, int | np.integer):
            raise OptionError(f"GradCAM's label is the number of a class, not {self.label!r}.")

    @property
    def needs(self) -> Needs:
        return Needs((self.layer,) if self.layer else ())

    def describe(self) -> str:
        layer = f" at its layer {self.layer}" if self.layer else ""
        kind = "" if self.rectified else "unrectified "
        return f"its {kind}Grad-CAM of {self._class_words()}{layer}"

    def _scale(self, cells: int) -> float:
        return 1 / cells

    def _reads(self, runner: LayeredRunner) -> _Reads:
        label = None if self._is_predicted else self.label
        return runner.remembered(("Grad-CAM", self.layer, label), lambda: self._find(runner, label))

    def _find(self, runner: LayeredRunner, label: int | None) -> _Reads:
        logits = find_logits(runner)
        if self.layer:
            features = runner.tensor_named(self.layer)
        else:
            features = runner.nearest_layer(find_head(runner).features)
        if gradient := runner.gradient(features, logits, label):
            return _Reads(logits, features, gradient)
        if runner.structure.origin(features) != runner.structure.origin(find_head(runner).features):
            kind = "an ONNX model and the engine have" if isinstance(runner, Network) else "it has"
            raise HeadError(f"{kind} no gradients, and its last pooling reads another tensor")
        return _Reads(logits, features)
