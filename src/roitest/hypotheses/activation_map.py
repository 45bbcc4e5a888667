"""The class activation map of a classifier that ends in global pooling and a linear layer."""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import takewhile
from typing import NamedTuple

import numpy as np
from onnx import NodeProto

from roitest.arrays import Floats
from roitest.engine.evaluator import Evaluator
from roitest.engine.program import Program
from roitest.errors import OptionError
from roitest.frontend.lowering import lower
from roitest.frontend.network import Network
from roitest.frontend.trace import Trace, symbolic_image
from roitest.graph import algebra
from roitest.graph.nodes import Graph, Kind
from roitest.graph.primitives import rectify
from roitest.graph.tensor import Tensor, new_input
from roitest.hypotheses.layouts import as_channels
from roitest.hypotheses.maps import (
    Interpolation,
    ScoreMap,
    Scores,
    checked_index,
    lead_of,
    to_image_size,
)
from roitest.hypotheses.stage import Stage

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

    def tensors(self, network: Network) -> tuple[str, ...]:
        return tuple(dict.fromkeys(_find_head(network)))

    def settle(self, stage: Stage) -> ScoreMap:
        if self.label is not None:
            return self
        names = self.tensors(stage.network)
        _, logits = stage.evaluate(("logits", names), names, lambda trace: [_logits(trace)])
        return replace(self, label=int(logits.argmax()), _is_predicted=True)

    def build(self, trace: Trace) -> Scores:
        logits = _logits(trace)
        label = checked_index(self.label or 0, logits.shape[0], "class")
        features = as_channels(trace, _find_head(trace.network).features)
        weights = _class_weights(trace, features.shape[0])[label]
        by_pixel = features.at(np.moveaxis(features.address, 0, -1))
        scores = algebra.as_tensor(algebra.matmul(by_pixel, weights))
        scores = to_image_size(
            rectify(scores) if self.rectified else scores, trace, self.interpolation
        )
        return Scores(scores, (lead_of(logits, [label]),) if self._is_predicted else ())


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


def _with_negative_class(logits: Tensor) -> Tensor:
    flat = logits.reshape((-1,))
    return flat if flat.shape[0] > 1 else algebra.stack_last([algebra.negate(flat), flat])[0]


def _logits(trace: Trace) -> Tensor:
    return _with_negative_class(trace.tensors[_find_head(trace.network).logits])


def _class_weights(trace: Trace, channels: int) -> Floats:
    """classes × channels: the slopes of the logits in the pooled features, however it is wired."""
    network, head = trace.network, _find_head(trace.network)
    shape = trace.tensors[head.pooled].shape
    if np.prod(shape) != channels:
        raise _not_a_classifier("its last pooling is not over the whole image")
    graph = Graph()
    image = symbolic_image(network, (network.image.channels or 1, *trace.space))  # for its shape
    given = {head.pooled: new_input(graph, shape, None), network.image.name: image}
    if network.image.name in _read_past(network, head):
        raise _not_a_classifier("some features bypass its last pooling")
    logits = _with_negative_class(algebra.as_tensor(lower(network.proto, given, [head.logits])[0]))
    nodes = [graph.nodes[number] for number in graph.ancestors(logits.address)]
    if not all(node.is_affine or node.kind in (Kind.INPUT, Kind.CONSTANT) for node in nodes):
        raise _not_a_classifier("the layers after its pooling are not linear")
    columns = []
    with Evaluator(Program(logits), np.zeros(channels)) as evaluator:
        for direction in np.eye(channels):
            evaluator.line[1] = direction
            columns.append(evaluator.bands(0.0, 1.0)[1])
    return np.stack(columns, axis=1)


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
