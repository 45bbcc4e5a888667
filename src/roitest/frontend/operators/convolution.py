"""Convolution and pooling: ONNX's attributes as the positions that each output reads."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from roitest.arrays import Array, Indices
from roitest.frontend.registry import operator
from roitest.graph import windows
from roitest.graph.primitives import weighted_sum
from roitest.graph.tensor import Tensor, as_floats
from roitest.limits import require_values

Sizes = Sequence[int] | None


class _Axis(NamedTuple):
    length: int
    kernel: int
    stride: int
    dilation: int
    before: int
    after: int

    @property
    def span(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    def padded_by(self, total: int, auto_pad: str) -> _Axis:
        after = total - total // 2 if auto_pad == "SAME_UPPER" else total // 2
        return self._replace(before=total - after, after=after)

    def positions(self, ceil_mode: int = 0) -> Indices:
        """outputs × taps, counted from the first real element."""
        room = self.length + self.before + self.after - self.span
        count = (-(-room // self.stride) if ceil_mode else room // self.stride) + 1
        if ceil_mode and (count - 1) * self.stride >= self.length + self.before:
            count -= 1  # a window may not start in the padding at the end
        if count < 1:
            raise ValueError(f"its window of {self.span} does not fit in {self.length} elements")
        require_values(count * self.kernel)
        starts = np.arange(count) * self.stride - self.before
        return starts[:, None] + np.arange(self.kernel) * self.dilation

    def reads(self, ceil_mode: int = 0) -> Indices:
        positions = self.positions(ceil_mode)
        return np.where((positions >= 0) & (positions < self.length), positions, -1)


def _axes(
    x: Tensor, kernel: Sequence[int], strides: Sizes, dilations: Sizes, pads: Sizes
) -> list[_Axis]:
    rank = len(kernel)
    ones, pads = [1] * rank, pads or [0] * 2 * rank
    columns = x.shape[2:], kernel, strides or ones, dilations or ones, pads[:rank], pads[rank:]
    axes = [_Axis(*values) for values in zip(*columns, strict=True)]
    if any(min(axis.kernel, axis.stride, axis.dilation) < 1 for axis in axes):
        raise ValueError("kernel sizes, strides and dilations must be positive")
    return axes


def _auto_padded(axes: list[_Axis], auto_pad: str) -> list[_Axis]:
    if not auto_pad.startswith("SAME"):
        return axes
    totals = [(math.ceil(a.length / a.stride) - 1) * a.stride + a.span - a.length for a in axes]
    return [a.padded_by(max(total, 0), auto_pad) for a, total in zip(axes, totals, strict=True)]


@operator("Conv", "linear")
def conv(
    x: Tensor,
    kernel: Array,
    bias: Array | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sizes = None,
    group: int = 1,
    kernel_shape: Sizes = None,
    pads: Sizes = None,
    strides: Sizes = None,
) -> Tensor:
    axes = _auto_padded(_axes(x, kernel.shape[2:], strides, dilations, pads), auto_pad)
    offset = np.zeros(len(kernel)) if bias is None else as_floats(bias)
    return windows.convolve(x, [axis.reads() for axis in axes], as_floats(kernel), offset, group)


@operator("ConvTranspose", "linear")
def conv_transpose(
    x: Tensor,
    kernel: Array,
    bias: Array | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sizes = None,
    group: int = 1,
    kernel_shape: Sizes = None,
    output_padding: Sizes = None,
    output_shape: Sizes = None,
    pads: Sizes = None,
    strides: Sizes = None,
) -> Tensor:
    axes = _axes(x, kernel.shape[2:], strides, dilations, pads)
    reads = []
    for i, axis in enumerate(axes):
        full = (
            axis.stride * (axis.length - 1)
            + axis.span
            + (output_padding[i] if output_padding else 0)
        )
        count = full - axis.before - axis.after
        if output_shape or auto_pad.startswith("SAME"):
            count = (
                output_shape[i - len(axes)]
                if output_shape
                else min(axis.length * axis.stride, full)
            )
            axis = axis.padded_by(max(full - count, 0), auto_pad)
        require_values(count * axis.kernel)
        spread = np.arange(count)[:, None] + axis.before - np.arange(axis.kernel) * axis.dilation
        source, remainder = np.divmod(spread, axis.stride)
        reads.append(
            np.where((remainder == 0) & (source >= 0) & (source < axis.length), source, -1)
        )
    by_group = as_floats(kernel).reshape(group, -1, *kernel.shape[1:]).swapaxes(1, 2)
    weights = by_group.reshape(-1, *by_group.shape[2:])
    offset = np.zeros(len(weights)) if bias is None else as_floats(bias)
    return windows.convolve(x, reads, weights, offset, group)


@operator("MaxPool", "piecewise linear")
def max_pool(
    x: Tensor,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Sizes = None,
    pads: Sizes = None,
    storage_order: int = 0,
    strides: Sizes = None,
) -> Tensor:
    axes = _auto_padded(_axes(x, kernel_shape, strides, dilations, pads), auto_pad)
    return windows.max_pool(x, [axis.reads(ceil_mode) for axis in axes])


@operator("AveragePool", "linear")
def average_pool(
    x: Tensor,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Sizes = None,
    pads: Sizes = None,
    strides: Sizes = None,
) -> Tensor:
    axes = _auto_padded(_axes(x, kernel_shape, strides, dilations, pads), auto_pad)
    reads = [axis.reads(ceil_mode) for axis in axes]
    # What ceil_mode adds beyond the padding never counts.
    counted = [
        axis.positions(ceil_mode) < axis.length + axis.after if count_include_pad else read >= 0
        for axis, read in zip(axes, reads, strict=True)
    ]
    counts = reduce(np.multiply.outer, [flags.sum(axis=1) for flags in counted])
    return weighted_sum(windows.gather_windows(x, reads), 1 / np.maximum(counts, 1)[..., None])
