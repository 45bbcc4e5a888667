"""Tensors that depend on the image, as arrays of addresses.

Reshaping, slicing, padding and joining only rearrange addresses, so they cost the engine nothing.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from roitest.arrays import Array, Floats, Indices, Shape
from roitest.graph.nodes import ZERO, Graph, Kind, Node, no_taps

# Stands in for infinite constants (attention masks, pool padding), since 0 · ∞ is NaN.
HUGE = 1e150


@dataclass(frozen=True, eq=False)
class Tensor:
    graph: Graph
    address: Indices

    @property
    def shape(self) -> Shape:
        return self.address.shape

    @property
    def ndim(self) -> int:
        return self.address.ndim

    def at(self, address: ArrayLike) -> Tensor:
        return Tensor(self.graph, np.asarray(address))

    def reshape(self, shape: Sequence[int]) -> Tensor:
        return self.at(self.address.reshape(shape))

    def __getitem__(self, index: Any) -> Tensor:
        return self.at(self.address[index])


Value: TypeAlias = Tensor | Array
"""A tensor that depends on the image, or a constant."""


def as_floats(constant: ArrayLike) -> Floats:
    return np.asarray(np.clip(np.asarray(constant, np.float64), -HUGE, HUGE))


def append(graph: Graph, node: Node) -> Indices:
    """Add a node and return its rows × width addresses."""
    base = graph.add(node)
    return np.arange(base, base + node.size, dtype=np.int32).reshape(node.rows, node.width)


def new_input(graph: Graph, shape: Shape, channel_axis: int | None) -> Tensor:
    """The graph's input. Its values are stored with the channel axis last."""
    if channel_axis is None:
        return Tensor(
            graph, append(graph, Node(Kind.INPUT, 1, no_taps(math.prod(shape)))).reshape(shape)
        )
    others = shape[:channel_axis] + shape[channel_axis + 1 :]
    address = append(graph, Node(Kind.INPUT, shape[channel_axis], no_taps(math.prod(others))))
    return Tensor(graph, np.moveaxis(address.reshape(*others, -1), -1, channel_axis))


def addresses(graph: Graph, value: Value) -> Indices:
    """Where a value lies, after storing it in the graph if it is a constant."""
    if isinstance(value, Tensor):
        return value.address
    if not value.any():
        return np.full(value.shape, ZERO, np.int32)
    node = Node(Kind.CONSTANT, 1, no_taps(value.size), bias=as_floats(value).reshape(-1, 1))
    return append(graph, node).reshape(value.shape)


def graph_of(values: Sequence[Value]) -> Graph | None:
    return next((value.graph for value in values if isinstance(value, Tensor)), None)


def rearrange(move: Callable[..., Any], *values: Value) -> Value:
    """Apply a NumPy function that moves or copies elements, and computes nothing."""
    graph = graph_of(values)
    if graph is None:
        return np.asarray(move(*values))
    return Tensor(graph, np.asarray(move(*(addresses(graph, value) for value in values))))
