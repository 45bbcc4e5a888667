"""Arithmetic, reductions and normalisation, written over the primitives."""

import math
from collections.abc import Sequence

import numpy as np

from roitest.arrays import Array
from roitest.graph.nodes import Smooth
from roitest.graph.primitives import (
    affine,
    hard_swish,
    largest,
    linear,
    smooth,
    sum_of_products,
    variance,
    weighted_sum,
)
from roitest.graph.tensor import Tensor, Value, as_floats, graph_of, rearrange
from roitest.limits import require_values


def stack_last(values: Sequence[Value]) -> Tensor:
    """Broadcast the values, at least one of which depends on the image, along a new last axis."""
    require_values(len(values) * math.prod(np.broadcast_shapes(*(v.shape for v in values))))
    stacked = rearrange(lambda *parts: np.stack(np.broadcast_arrays(*parts), axis=-1), *values)
    return as_tensor(stacked)


def as_tensor(value: Value) -> Tensor:
    if not isinstance(value, Tensor):
        raise TypeError("expected a tensor that depends on the image")
    return value


def combine(values: Sequence[Value], weights: Sequence[float]) -> Tensor:
    """Σ weight · value, with broadcasting."""
    terms = list(zip(values, weights, strict=True))
    varying = [(value, weight) for value, weight in terms if isinstance(value, Tensor)]
    shift = sum(w * as_floats(value) for value, w in terms if not isinstance(value, Tensor))
    if len(varying) == 1:
        return affine(*varying[0], shift)
    taps = stack_last([value for value, _ in varying])
    shape = np.broadcast_shapes(taps.shape, (*np.shape(shift), 1))
    return weighted_sum(
        taps.at(np.broadcast_to(taps.address, shape)), [w for _, w in varying], shift
    )


def add(a: Value, b: Value) -> Tensor:
    return combine([a, b], [1.0, 1.0])


def subtract(a: Value, b: Value) -> Tensor:
    return combine([a, b], [1.0, -1.0])


def difference(a: Value, b: Value) -> Tensor:
    """a − b in a node of its own: folded into weights, it could round across zero."""
    return weighted_sum(stack_last([a, b]), [1.0, -1.0])


def negate(x: Value) -> Value:
    return affine(x, -1.0) if isinstance(x, Tensor) else -as_floats(x)


def multiply(a: Value, b: Value) -> Tensor:
    if not isinstance(b, Tensor):
        return affine(as_tensor(a), b)
    if not isinstance(a, Tensor):
        return affine(b, a)
    return hard_swish(a, b) or hard_swish(b, a) or sum_of_products(a[..., None], b[..., None])


def divide(a: Value, b: Value) -> Tensor:
    return multiply(a, power(b, -1.0) if isinstance(b, Tensor) else 1 / as_floats(b))


def power(x: Tensor, exponent: float) -> Tensor:
    if exponent == 1:
        return x
    if exponent == 0:
        return weighted_sum(x[..., None], 0.0, 1.0)
    if exponent > 1 and exponent == int(exponent):
        # Whole powers are not monotone through zero, so they are products.
        root = power(x, exponent // 2)
        square = multiply(root, root)
        return multiply(square, x) if exponent % 2 else square
    return smooth(Smooth.POWER, x, exponent)


def sigmoid(x: Tensor) -> Tensor:
    return smooth(Smooth.SIGMOID, x)


def maximum(*values: Value) -> Tensor:
    return largest(stack_last(values))


def minimum(*values: Value) -> Tensor:
    return affine(maximum(*map(negate, values)), -1.0)


def clip(x: Tensor, low: Value | None, high: Value | None) -> Tensor:
    x = x if low is None else maximum(x, low)
    return x if high is None else minimum(x, high)


def along(x: Tensor, axes: Sequence[int]) -> Tensor:
    """Gather `axes` into a new last axis, and leave length 1 in their places."""
    axes = sorted({axis % x.ndim for axis in axes})
    kept = tuple(1 if axis in axes else n for axis, n in enumerate(x.shape))
    moved = np.moveaxis(x.address, axes, range(-len(axes), 0))
    return x.at(moved.reshape(*kept, math.prod(x.shape[axis] for axis in axes)))


def reduce_sum(x: Tensor, axes: Sequence[int]) -> Tensor:
    return weighted_sum(along(x, axes), 1.0)


def reduce_mean(x: Tensor, axes: Sequence[int]) -> Tensor:
    taps = along(x, axes)
    return weighted_sum(taps, 1 / taps.shape[-1])


def reduce_max(x: Tensor, axes: Sequence[int]) -> Tensor:
    return largest(along(x, axes))


def reduce_min(x: Tensor, axes: Sequence[int]) -> Tensor:
    return affine(reduce_max(affine(x, -1.0), axes), -1.0)


def reduce_sum_of_squares(x: Tensor, axes: Sequence[int]) -> Tensor:
    return sum_of_products(along(x, axes), along(x, axes))


def log_sum_exp(x: Tensor, axes: Sequence[int]) -> Tensor:
    peak = reduce_max(x, axes)
    total = reduce_sum(smooth(Smooth.EXP, subtract(x, peak)), axes)
    return add(smooth(Smooth.LOG, total), peak)


def log_softmax(x: Tensor, axes: Sequence[int]) -> Tensor:
    result = subtract(x, log_sum_exp(x, axes))
    for number in x.graph.owners(result.address):
        x.graph.log_softmax_classes[number] = math.prod(x.shape[axis] for axis in axes)
    return result


def softmax(x: Tensor, axes: Sequence[int]) -> Tensor:
    return smooth(Smooth.EXP, log_softmax(x, axes))


def inverse_rms(x: Tensor, axes: Sequence[int], epsilon: float) -> Tensor:
    """1 / √(mean x² + epsilon)."""
    count = math.prod(x.shape[axis] for axis in axes)
    squares = reduce_sum_of_squares(x, axes)
    return power(weighted_sum(squares[..., None], 1 / count, epsilon), -0.5)


def standardise(x: Tensor, axes: Sequence[int], epsilon: float) -> tuple[Tensor, Tensor, Tensor]:
    """(x − mean) · factor, the mean, and the factor 1 / √(variance + epsilon)."""
    mean = reduce_mean(x, axes)
    factor = power(affine(variance(along(x, axes)), 1.0, epsilon), -0.5)
    return multiply(subtract(x, mean), factor), mean, factor


def matmul(a: Value, b: Value) -> Value:
    """The matrix product, with NumPy's rules for vectors and batches."""
    if graph_of([a, b]) is None:
        return rearrange(np.matmul, a, b)
    if b.ndim == 1:
        return matmul(a, b[:, None])[..., 0]
    if a.ndim == 1:
        return matmul(a[None], b)[..., 0, :]
    if a.shape[-1] != b.shape[-2]:
        raise ValueError(f"cannot multiply matrices of shapes {a.shape} and {b.shape}")
    if isinstance(a, Tensor) and not isinstance(b, Tensor) and b.ndim == 2:
        return _times_matrix(a, b)
    if isinstance(b, Tensor) and not isinstance(a, Tensor) and a.ndim == 2:
        return _transposed(_times_matrix(as_tensor(_transposed(b)), a.T))
    rows, columns = a[..., :, None, :], _transposed(b)[..., None, :, :]
    if isinstance(rows, Tensor) and isinstance(columns, Tensor):
        return sum_of_products(rows, columns)
    taps, weights = (rows, columns) if isinstance(rows, Tensor) else (as_tensor(columns), rows)
    shape = np.broadcast_shapes(taps.shape, weights.shape)
    return weighted_sum(taps.at(np.broadcast_to(taps.address, shape)), np.asarray(weights))


def _transposed(x: Value) -> Value:
    return rearrange(np.matrix_transpose, x)


def _times_matrix(x: Tensor, matrix: Array) -> Tensor:
    rows = x.reshape((-1, x.shape[-1]))
    window = np.arange(rows.shape[0])[:, None]
    product = linear(rows, window, as_floats(matrix)[None], np.zeros(matrix.shape[1]))
    return product.reshape((*x.shape[:-1], matrix.shape[1]))
