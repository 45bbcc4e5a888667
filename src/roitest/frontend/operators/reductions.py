"""Reductions over axes, global pooling among them."""

from collections.abc import Callable, Sequence

import numpy as np

from roitest.arrays import Array
from roitest.frontend.operators.layout import Integers, integers
from roitest.frontend.registry import Family, operator
from roitest.graph import algebra
from roitest.graph.nodes import Smooth
from roitest.graph.primitives import rectify, smooth
from roitest.graph.tensor import Tensor
from roitest.graph.windows import filter_axis

Reduction = Callable[[Tensor, Sequence[int]], Tensor]


def _register(name: str, family: Family, reduction: Reduction) -> None:
    @operator(name, family)
    def lower(
        x: Tensor, axes: Integers | None = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> Tensor:
        chosen = [] if axes is None else integers(axes)
        if not chosen and not noop_with_empty_axes:
            chosen = list(range(x.ndim))
        result = reduction(x, chosen)
        return result if keepdims else result.at(result.address.squeeze(tuple(chosen)))


def _l1(x: Tensor, axes: Sequence[int]) -> Tensor:
    return algebra.reduce_sum(rectify(x, leak=-1.0), axes)


def _l2(x: Tensor, axes: Sequence[int]) -> Tensor:
    return algebra.power(algebra.reduce_sum_of_squares(x, axes), 0.5)


def _log_sum(x: Tensor, axes: Sequence[int]) -> Tensor:
    return smooth(Smooth.LOG, algebra.reduce_sum(x, axes))


_register("ReduceSum", "linear", algebra.reduce_sum)
_register("ReduceMean", "linear", algebra.reduce_mean)
_register("ReduceMax", "piecewise linear", algebra.reduce_max)
_register("ReduceMin", "piecewise linear", algebra.reduce_min)
_register("ReduceL1", "piecewise linear", _l1)
_register("ReduceL2", "smooth", _l2)
_register("ReduceSumSquare", "smooth", algebra.reduce_sum_of_squares)
_register("ReduceLogSum", "smooth", _log_sum)
_register("ReduceLogSumExp", "smooth", algebra.log_sum_exp)


@operator("GlobalAveragePool", "linear")
def global_average_pool(x: Tensor) -> Tensor:
    return algebra.reduce_mean(x, range(2, x.ndim))


@operator("GlobalMaxPool", "piecewise linear")
def global_max_pool(x: Tensor) -> Tensor:
    return algebra.reduce_max(x, range(2, x.ndim))


@operator("CumSum", "linear")
def cumulative_sum(x: Tensor, axis: Array, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
    along = integers(axis)[0] % x.ndim
    length = x.shape[along]
    x.graph.require_room(0, taps=x.address.size * length)
    weights = np.tri(length, k=-exclusive)
    reads = np.broadcast_to(np.arange(length), (length, length))
    return filter_axis(x, along, reads, weights.T if reverse else weights)
