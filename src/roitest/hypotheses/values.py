"""Arithmetic on scores that is written once, in NumPy's notation, and serves two ends.

On the arrays of a forward pass it computes. On an `Expression` it builds graph, which the engine
can then bound along a line of images.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from roitest.arrays import Array, Floats, Indices
from roitest.graph import algebra, peeling
from roitest.graph.primitives import rectify, weighted_sum
from roitest.graph.tensor import Tensor, Value
from roitest.graph.windows import filter_axis

Values: TypeAlias = Any
"""An array or an `Expression`."""


def _operator(build: Callable[[Any, Any], Value]) -> Callable[[Expression, Any], Expression]:
    def apply(x: Expression, other: Any) -> Expression:
        operand = other if isinstance(other, Tensor) else np.asarray(other, np.float64)
        return x.holding(algebra.as_tensor(build(x, operand)))

    return apply


def _reduction(build: Callable[[Tensor, list[int]], Tensor]) -> Callable[..., Expression]:
    def apply(x: Expression, axis: int | None = None) -> Expression:
        along = x.reshape((-1,)) if axis is None else x.at(np.moveaxis(x.address, axis, 0))
        return x.holding((build(along, [0]) if along.shape[0] > 1 else along)[0])

    return apply


def _times(x: Tensor, other: Value) -> Tensor:
    """A constant factor gets a node of its own, so that it leaves an exact zero exact."""
    if isinstance(other, Tensor):
        return algebra.multiply(x, other)
    x = x.at(np.broadcast_to(x.address, np.broadcast_shapes(x.shape, other.shape)))
    return weighted_sum(x[..., None], other[..., None])


class Expression(Tensor):
    """Has + − * / ** @, abs, indexing, reshape, and mean, sum, min and max over an axis or all."""

    __array_ufunc__ = None  # so that NumPy leaves `array − expression` to us

    __add__ = __radd__ = _operator(algebra.add)
    __sub__ = _operator(algebra.subtract)
    __rsub__ = _operator(lambda x, other: algebra.subtract(other, x))
    __mul__ = __rmul__ = _operator(_times)
    __truediv__ = _operator(algebra.divide)
    __pow__ = _operator(lambda x, exponent: algebra.power(x, float(exponent)))
    __matmul__ = _operator(algebra.matmul)
    mean, sum = _reduction(algebra.reduce_mean), _reduction(algebra.reduce_sum)
    min, max = _reduction(algebra.reduce_min), _reduction(algebra.reduce_max)

    def __neg__(self) -> Expression:
        return self * -1.0

    def __abs__(self) -> Expression:
        return self.holding(rectify(self, leak=-1.0))

    def at(self, address: ArrayLike) -> Expression:
        return Expression(self.graph, np.asarray(address))

    def holding(self, tensor: Tensor) -> Expression:
        return self.at(tensor.address)


def moved(x: Values, move: Callable[[Array], Array]) -> Values:
    """Apply a NumPy function that moves or copies elements, and computes nothing."""
    return x.at(move(x.address)) if isinstance(x, Expression) else move(x)


def rectified(x: Values) -> Values:
    return x.holding(rectify(x)) if isinstance(x, Expression) else np.maximum(x, 0)


def filtered(x: Values, axis: int, reads: Indices, weights: Floats) -> Values:
    """out[i] = Σₜ weights[i, t] · x[reads[i, t]] along one axis. One row of weights serves all."""
    if isinstance(x, Expression):
        return x.holding(filter_axis(x, axis, reads, weights))
    from scipy.sparse import csr_array

    starts = np.arange(len(reads) + 1) * reads.shape[1]
    entries = np.broadcast_to(weights, reads.shape).ravel(), reads.ravel(), starts
    lines = np.moveaxis(x, axis, 0)
    result = csr_array(entries, (len(reads), len(lines))) @ lines.reshape(len(lines), -1)
    return np.moveaxis(result.reshape(-1, *lines.shape[1:]), 0, axis)


# The rest move a comparison back through a last sigmoid or softmax, which only a graph shows.


def excess_over(x: Values, level: float) -> Values:
    """Positive exactly where x > level."""
    return x.holding(peeling.excess_over(x, level)) if isinstance(x, Expression) else x - level


def channel_of(x: Values, index: int) -> Values:
    return x.holding(peeling.channel(x, index)) if isinstance(x, Expression) else x[index]


def same_order(x: Values) -> Values:
    """Simpler values that are ordered as x's are."""
    return x.holding(peeling.same_order(x)) if isinstance(x, Expression) else x


def class_order(x: Values) -> Values:
    """Simpler values that are ordered as x's are along the first axis."""
    logits = peeling.logits(x) if isinstance(x, Expression) else None
    return same_order(x) if logits is None else x.holding(logits)
