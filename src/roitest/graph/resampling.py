"""Interpolation along one axis, given where each output lies among the inputs."""

import math
from collections.abc import Callable

import numpy as np

from roitest.arrays import Array, Floats
from roitest.graph.tensor import Tensor
from roitest.graph.windows import filter_axis


def triangle(distance: Floats) -> Floats:
    return np.maximum(1 - distance, 0.0)


def cubic(a: float) -> Callable[[Floats], Floats]:
    """Keys' cubic convolution kernel."""

    def weight(d: Floats) -> Floats:
        inner, outer = ((a + 2) * d - (a + 3)) * d * d + 1, a * (((d - 5) * d + 8) * d - 4)
        return np.where(d <= 1, inner, np.where(d < 2, outer, 0.0))

    return weight


def interpolate(
    x: Tensor,
    axis: int,
    coordinates: Array,
    kernel: Callable[[Floats], Floats] = triangle,
    reach: float = 1.0,
    widening: float = 1.0,
    exclude_outside: bool = False,
) -> Tensor:
    """`kernel` is zero beyond `reach`. Widening it is antialiasing. The edges are repeated."""
    length, taps = x.shape[axis], math.ceil(reach * widening)
    reads = np.floor(coordinates).astype(int)[:, None] + np.arange(1 - taps, taps + 1)
    weights = kernel(np.abs(reads - coordinates[:, None]) / widening)
    if exclude_outside:
        weights[(reads < 0) | (reads >= length)] = 0
    totals = weights.sum(axis=1, keepdims=True)
    weights /= np.where(totals == 0, 1.0, totals)
    return filter_axis(x, axis, np.clip(reads, 0, length - 1), weights)


def nearest(x: Tensor, axis: int, positions: Array) -> Tensor:
    # In the order of memory, since `take` would put the channels first and slow all that follows.
    order = np.argsort([-abs(stride) for stride in x.address.strides], kind="stable").tolist()
    taken = x.address.transpose(order).take(
        positions.astype(int), order.index(axis % x.ndim), mode="clip"
    )
    return x.at(taken.transpose(np.argsort(order)))
