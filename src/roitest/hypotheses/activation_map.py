"""The class activation map of a classifier that ends in global pooling and a linear layer."""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import takewhile
from typing import NamedTuple

import numpy as np
from onnx import NodeProto

from roitest.arrays import Floats, Shape
from roitest.errors import OptionError
from roitest.frontend.network import Network
from roitest.frontend.sources import Runner
from roitest.hypotheses.layouts import as_channels
from roitest.hypotheses.maps import (
    Interpolation,
    ScoreMap,
    Scores,
    checked_index,
    lead_of,
    to_image_size,
)
from roitest.hypotheses.scorers import Layers, Scorer
from roitest.hypotheses.values import Values, moved, rectified

_REDUCTIONS = ("ReduceMean", "ReduceMax")
_POOLS = (*_REDUCTIONS, "GlobalAveragePool", "GlobalMaxPool", "AveragePool", "MaxPool")


class _Head(NamedTuple):
    features: str
    pooled: str
    logits: str


@dataclass(frozen=True)
class ClassActivationMap(ScoreMap):
    """The last feature map times one class's weights (without its bias), at the image's size.

    Without a label, the class is the predicted one, and the test conditions on that too.
    A classifier with a single logit has the classes 0 (negative) and 1 (positive).
    """

    label: int | None = None
    interpolation: Interpolation = "linear"
    rectified: bool = False
    """Set negative values to zero before resizing."""
    _is_predicted: bool = False

    def describe(self) -> str:
        chosen = "the predicted class" if self.label is None else f"class {self.label}"
        return f"its {'rectified ' if self.rectified else ''}class activation map of {chosen}"

    def tensors(self, runner: Runner) -> tuple[str, ...]:
        return tuple(dict.fromkeys(_find_head(_network(runner))))

    def settle(self, scorer: Scorer) -> ScoreMap:
        if self.label is not None:
            return self
        names = self.tensors(scorer.runner)
        logits = scorer.evaluate(("logits", names), names, lambda layers: [_logits(layers)])
        return replace(self, label=int(logits.values.argmax()), _is_predicted=True)

    def build(self, layers: Layers) -> Scores:
        logits, network = _logits(layers), _network(layers.runner)
        label, head = checked_index(self.label or 0, logits.shape[0], "class"), _find_head(network)
        features = as_channels(layers, head.features)
        pooled = layers.tensors[head.pooled].shape
        if np.prod(pooled) != features.shape[0]:
            raise _not_a_classifier("its last pooling is not over the whole image")
        weights = _with_negative_class(_head_weights(network, pooled, layers.space))[label]
        scores = moved(features, lambda x: np.moveaxis(x, 0, -1)) @ weights
        scores = rectified(scores) if self.rectified else scores
        guards = (lead_of(logits, [label]),) if self._is_predicted else ()
        return Scores(to_image_size(scores, layers, self.interpolation), guards)


def _network(runner: Runner) -> Network:
    if not isinstance(runner, Network):
        raise _not_a_classifier("only a model shows its layers")
    return runner


def _find_pooling(network: Network, output: str) -> NodeProto | None:
    return next(
        (node for node in network.structure.lineage(output) if node.op_type in _POOLS), None
    )


def _find_head(network: Network) -> _Head:
    pools = {name: pool for name in network.outputs if (pool := _find_pooling(network, name))}
    if len(pools) != 1:
        raise _not_a_classifier("it has several outputs" if pools else "it has no pooling")
    logits, pool = pools.popitem()
    head = network.structure.head(logits)
    if head is not None and head.op_type in ("Softmax", "LogSoftmax", "Sigmoid"):
        logits = head.input[0]
    # Pooling is also written as one reduction for each axis, or on flattened features.
    features = pool.input[0]
    if pool.op_type in _REDUCTIONS:
        earlier = takewhile(
            lambda node: node.op_type in (*_REDUCTIONS, "Reshape", "Flatten"),
            network.structure.lineage(features),
        )
        features = [pool, *earlier][-1].input[0]
    return _Head(features, pool.output[0], logits)


def _with_negative_class(by_class: Values) -> Values:
    if by_class.shape[0] > 1:
        return by_class
    return by_class[[0, 0]] * np.reshape([-1.0, 1.0], (2, *[1] * (by_class.ndim - 1)))


def _logits(layers: Layers) -> Values:
    logits = layers.tensors[_find_head(_network(layers.runner)).logits]
    return _with_negative_class(logits.reshape((-1,)))


def _head_weights(network: Network, pooled: Shape, space: Shape) -> Floats:
    """logits × channels: the slopes of the logits in the pooled features, however it is wired."""
    from roitest.frontend.linear_maps import linear_map

    head = _find_head(network)
    if network.image.name in _read_past(network, head):
        raise _not_a_classifier("some features bypass its last pooling")
    weights = network.remembered(
        ("head", pooled), lambda: linear_map(network, head.pooled, pooled, head.logits, space)
    )
    if weights is None:
        raise _not_a_classifier("the layers after its pooling are not linear")
    return weights


def _read_past(network: Network, head: _Head) -> set[str]:
    """The tensors whose values reach the logits other than through the pooling."""
    reached = {head.logits} - {head.pooled}
    for node in reversed(network.proto.graph.node):
        if reached.intersection(node.output) & network.support.varying:
            reached.update(name for name in node.input if name != head.pooled)
    return reached


def _not_a_classifier(reason: str) -> OptionError:
    return OptionError(
        f"A class activation map needs global pooling followed by a linear layer, but {reason}. "
        "Use `Attention` (--attention) on one of the model's tensors instead."
    )
