"""Normalisation layers."""

from collections.abc import Sequence

import numpy as np

from roitest.arrays import Array, Floats
from roitest.frontend.registry import inference_only, operator
from roitest.graph import algebra
from roitest.graph.primitives import affine
from roitest.graph.tensor import Tensor, Value, as_floats


def _by_channel(x: Tensor, values: Array) -> Floats:
    """Line the values up with axis 1, whatever the lengths of the other axes."""
    return as_floats(values).reshape(values.shape + (1,) * (x.ndim - 1 - values.ndim))


@operator("BatchNormalization", "linear", check=inference_only)
def batch_normalization(
    x: Tensor,
    scale: Array,
    bias: Array,
    mean: Array,
    variance: Array,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
) -> Tensor:
    factor = _by_channel(x, scale) / np.sqrt(_by_channel(x, variance) + epsilon)
    return affine(x, factor, _by_channel(x, bias) - factor * _by_channel(x, mean))


@operator("InstanceNormalization", "smooth")
def instance_normalization(
    x: Tensor, scale: Array, bias: Array, *, epsilon: float = 1e-5
) -> Tensor:
    standard = algebra.standardise(x, range(2, x.ndim), epsilon)
    return affine(standard, _by_channel(x, scale), _by_channel(x, bias))


@operator("GroupNormalization", "smooth")
def group_normalization(
    x: Tensor,
    scale: Array,
    bias: Array,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Tensor:
    groups = x.reshape((x.shape[0], num_groups, -1, *x.shape[2:]))
    standard = algebra.standardise(groups, range(2, groups.ndim), epsilon).reshape(x.shape)
    # Before opset 21 there is one scale and bias for each group, not for each channel.
    scale, bias = (np.repeat(values, x.shape[1] // len(values)) for values in (scale, bias))
    return affine(standard, _by_channel(x, scale), _by_channel(x, bias))


@operator("LayerNormalization", "smooth", varying=(0, 1, 2))
def layer_normalization(
    x: Tensor,
    scale: Value,
    bias: Value | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Tensor:
    scaled = algebra.multiply(algebra.standardise(x, range(axis % x.ndim, x.ndim), epsilon), scale)
    return scaled if bias is None else algebra.add(scaled, bias)


@operator("RMSNormalization", "smooth")
def rms_normalization(
    x: Tensor, scale: Array, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    factor = algebra.inverse_rms(x, range(axis % x.ndim, x.ndim), epsilon)
    return affine(algebra.multiply(x, factor), scale)


@operator("MeanVarianceNormalization", "smooth")
def mean_variance_normalization(x: Tensor, *, axes: Sequence[int] = (0, 2, 3)) -> Tensor:
    return algebra.standardise(x, axes, epsilon=1e-18)


@operator("LRN", "smooth")
def local_response_normalization(
    x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Tensor:
    margins = [(0, 0), ((size - 1) // 2, size // 2)] + [(0, 0)] * (x.ndim - 2)
    windows = x.at(np.lib.stride_tricks.sliding_window_view(np.pad(x.address, margins), size, 1))
    squares = algebra.reduce_sum_of_squares(windows, [-1])[..., 0]
    return algebra.multiply(x, algebra.power(affine(squares, alpha / size, bias), -beta))
