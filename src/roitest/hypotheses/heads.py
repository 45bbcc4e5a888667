"""Finds a classifier's logits, its last pooling and the weights between them."""

from __future__ import annotations

from itertools import takewhile
from typing import NamedTuple

import numpy as np
from onnx import NodeProto

from roitest.arrays import Floats, Shape
from roitest.errors import OptionError
from roitest.frontend.layered import LayeredRunner
from roitest.frontend.linear_maps import linear_map
from roitest.frontend.sources import Runner
from roitest.frontend.structure import Structure
from roitest.hypotheses.values import Values

_REDUCTIONS = ("ReduceMean", "ReduceMax")
_POOLS = (*_REDUCTIONS, "GlobalAveragePool", "GlobalMaxPool", "AveragePool", "MaxPool")


class HeadError(OptionError):
    """Its message completes "..., but"; each map says what it needed."""


class Head(NamedTuple):
    features: str
    pooled: str
    logits: str


def with_layers(runner: Runner) -> LayeredRunner:
    if not isinstance(runner, LayeredRunner):
        raise HeadError("only a model shows its layers")
    return runner


def find_head(runner: LayeredRunner) -> Head:
    return runner.remembered("head", lambda: _find_head(runner.structure, runner.outputs))


def find_logits(runner: LayeredRunner) -> str:
    """What goes into a last softmax or sigmoid, or else the output."""
    if len(runner.outputs) == 1:
        return _before_ending(runner.structure, runner.outputs[0])
    try:
        return find_head(runner).logits
    except HeadError:
        raise HeadError("it has several outputs; name the logits with `output`") from None


def by_class(values: Values) -> Values:
    """A single logit, or its row of weights, stands for class 1, and its negative for class 0."""
    if values.shape[0] > 1:
        return values
    return values[[0, 0]] * np.reshape([-1.0, 1.0], (2, *[1] * (values.ndim - 1)))


def head_weights(runner: LayeredRunner, channels: int, space: Shape) -> Floats:
    """classes × channels: the slopes of the logits in the pooled features, however it is wired."""

    def build() -> Floats:
        head = find_head(runner)
        if runner.image.name in _read_past(runner.structure, head):
            raise HeadError("some features bypass its last pooling")
        tail = runner.tail(head.pooled, head.logits, space)
        if np.prod(tail.shape) != channels:
            raise HeadError("its last pooling is not over the whole image")
        weights = linear_map(tail)
        if weights is None:
            raise HeadError("the layers after its pooling are not linear")
        return np.asarray(by_class(weights))

    return runner.remembered(("weights", channels, space), build)


def _find_pooling(structure: Structure, output: str) -> NodeProto | None:
    return next((node for node in structure.lineage(output) if node.op_type in _POOLS), None)


def _before_ending(structure: Structure, output: str) -> str:
    last = structure.head(output)
    ends = last is not None and last.op_type in ("Softmax", "LogSoftmax", "Sigmoid")
    return str(last.input[0]) if last is not None and ends else output


def _find_head(structure: Structure, outputs: list[str]) -> Head:
    pools = {name: pool for name in outputs if (pool := _find_pooling(structure, name))}
    if len(pools) != 1:
        raise HeadError(
            "it has several outputs; name the logits with `output`"
            if pools
            else "it has no pooling"
        )
    output, pool = pools.popitem()
    # Pooling is also written as one reduction for each axis, or on flattened features.
    features = pool.input[0]
    if pool.op_type in _REDUCTIONS:
        earlier = takewhile(
            lambda node: node.op_type in (*_REDUCTIONS, "Reshape", "Flatten"),
            structure.lineage(features),
        )
        features = [pool, *earlier][-1].input[0]
    return Head(features, pool.output[0], _before_ending(structure, output))


def _read_past(structure: Structure, head: Head) -> set[str]:
    """The tensors whose values reach the logits other than through the pooling."""
    reached = {head.logits} - {head.pooled}
    for node in reversed(structure.graph.node):
        if reached.intersection(node.output) & structure.varying:
            reached.update(name for name in node.input if name != head.pooled)
    return reached
