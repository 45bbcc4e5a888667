"""Normalisation layers."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from roitest.arrays import Array
from roitest.frontend.registry import inference_only, operator
from roitest.graph import algebra
from roitest.graph.primitives import affine, weighted_sum
from roitest.graph.tensor import Tensor, Value, as_floats


def _by_channel(x: Tensor, values: Value) -> Any:
    """Line the values up with axis 1, whatever the lengths of the other axes."""
    values = values if isinstance(values, Tensor) else as_floats(values)
    return values.reshape(values.shape + (1,) * (x.ndim - 1 - values.ndim))


@operator("BatchNormalization", "linear", varying=(0, 3, 4), check=inference_only)
def batch_normalization(
    x: Tensor,
    scale: Array,
    bias: Array,
    mean: Value,
    variance: Value,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
) -> Tensor:
    scale, bias, centre, spread = (_by_channel(x, v) for v in (scale, bias, mean, variance))
    if isinstance(centre, Tensor) or isinstance(spread, Tensor):
        # tf2onnx writes layer normalisation so, with the image's own statistics.
        root = algebra.power(algebra.add(spread, np.array(epsilon)), -0.5)
        return affine(algebra.multiply(algebra.subtract(x, centre), root), scale, bias)
    factor = scale / np.sqrt(spread + epsilon)
    return affine(x, factor, bias - factor * centre)


@operator("InstanceNormalization", "smooth")
def instance_normalization(
    x: Tensor, scale: Array, bias: Array, *, epsilon: float = 1e-5
) -> Tensor:
    standard = algebra.standardise(x, range(2, x.ndim), epsilon)[0]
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
    standard = algebra.standardise(groups, range(2, groups.ndim), epsilon)[0].reshape(x.shape)
    # Before opset 21 there is one scale and bias for each group, not for each channel.
    scale, bias = (np.repeat(values, x.shape[1] // len(values)) for values in (scale, bias))
    return affine(standard, _by_channel(x, scale), _by_channel(x, bias))


@operator("LayerNormalization", "smooth", varying=(0, 1, 2), outputs=None)
def layer_normalization(
    x: Tensor,
    scale: Value,
    bias: Value | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> list[Tensor]:
    standard, mean, factor = algebra.standardise(x, range(axis % x.ndim, x.ndim), epsilon)
    scaled = algebra.multiply(standard, scale)
    return [scaled if bias is None else algebra.add(scaled, bias), mean, factor]


@operator("LpNormalization", "smooth")
def lp_normalization(x: Tensor, *, axis: int = -1, p: int = 2) -> Tensor:
    sizes = algebra.power(x, 2) if p == 2 else weighted_sum(x[..., None], 1.0, leak=-1.0)
    # A vector of zeros stays one.
    total = algebra.maximum(algebra.reduce_sum(sizes, [axis]), np.array(1e-100))
    return algebra.multiply(x, algebra.power(total, -1 / p))


@operator("RMSNormalization", "smooth")
def rms_normalization(
    x: Tensor, scale: Array, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    factor = algebra.inverse_rms(x, range(axis % x.ndim, x.ndim), epsilon)
    return affine(algebra.multiply(x, factor), scale)


@operator("MeanVarianceNormalization", "smooth")
def mean_variance_normalization(x: Tensor, *, axes: Sequence[int] = (0, 2, 3)) -> Tensor:
    return algebra.standardise(x, axes, epsilon=1e-18)[0]


@operator("LRN", "smooth")
def local_response_normalization(
    x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Tensor:
    margins = [(0, 0), ((size - 1) // 2, size // 2)] + [(0, 0)] * (x.ndim - 2)
    windows = x.at(np.lib.stride_tricks.sliding_window_view(np.pad(x.address, margins), size, 1))
    squares = algebra.reduce_sum_of_squares(windows, [-1])[..., 0]
    return algebra.multiply(x, algebra.power(affine(squares, alpha / size, bias), -beta))
