"""Convolution and pooling in any number of dimensions, on batch × channel × space tensors.

Geometry is given axis by axis, as an outputs × taps array of the input positions that each
output reads, with −1 for padding.
"""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from roitest.arrays import Array, Floats, Indices
from roitest.graph.nodes import ZERO
from roitest.graph.primitives import largest, linear, weighted_sum
from roitest.graph.tensor import Tensor

MAX_PERIOD = 8


def convolve(
    x: Tensor, reads: Sequence[Indices], kernel: Floats, bias: Floats, groups: int
) -> Tensor:
    """`kernel` is output channels × input channels of a group × taps along each axis."""
    outputs, inputs = kernel.shape[:2]
    if x.shape[1] != inputs * groups:
        raise ValueError(f"it takes {inputs * groups} channels, but gets {x.shape[1]}")
    if groups > 1 and inputs == 1:
        return _depthwise(x, reads, kernel, bias)
    size = [len(read) for read in reads]
    x.graph.require_room(math.prod(size) * outputs, taps=math.prod(read.size for read in reads))
    result: Indices = np.empty((x.shape[0], *size, outputs), np.int32)
    channels_last = np.moveaxis(x.address, 1, -1).reshape(-1, x.shape[1])
    phases = [_phases(read, _repeats(x, axis)) for axis, read in enumerate(reads, 2)]
    for phase in itertools.product(*phases):
        places, taps = zip(*phase, strict=True)
        window = _positions(
            x.shape, [read[np.ix_(*p)] for read, p in zip(reads, phase, strict=True)]
        )
        weights = kernel[(..., *np.ix_(*taps))].reshape(outputs, inputs, -1).T
        for group in range(groups):
            lanes = slice(group * outputs // groups, (group + 1) * outputs // groups)
            source = x.at(channels_last[:, group * inputs : (group + 1) * inputs])
            part = linear(source, window, weights[..., lanes], bias[lanes])
            shaped = part.address.reshape(x.shape[0], *map(len, places), -1)
            if shaped.shape == result.shape:
                result = shaped
            else:
                result[(slice(None), *np.ix_(*places), lanes)] = shaped
    return x.at(np.moveaxis(result, -1, 1))


def max_pool(x: Tensor, reads: Sequence[Indices]) -> Tensor:
    if any((read < 0).all(axis=1).any() for read in reads):
        raise ValueError("a pooling window holds only padding")
    # Padding counts as −∞, which is the same as reading a real element twice.
    repeated = [np.where(read < 0, read.max(axis=1, keepdims=True), read) for read in reads]
    return largest(gather_windows(x, repeated))


def gather_windows(x: Tensor, reads: Sequence[Indices]) -> Tensor:
    """batch × channel × outputs along each axis × taps."""
    x.graph.require_room(0, taps=x.shape[0] * x.shape[1] * math.prod(read.size for read in reads))
    channels_last = np.moveaxis(x.address, 1, -1).reshape(-1, x.shape[1])
    padded = np.concatenate([channels_last, np.full((1, x.shape[1]), ZERO, np.int32)])
    windows = padded[_positions(x.shape, reads)]
    shaped = windows.reshape(x.shape[0], *map(len, reads), -1, x.shape[1])
    return x.at(np.moveaxis(shaped, -1, 1))


def filter_axis(x: Tensor, axis: int, reads: Indices, weights: Floats) -> Tensor:
    """out[i] = Σₜ weights[i, t] · x[reads[i, t]] along one axis: resampling or smoothing."""
    x.graph.require_room(0, taps=x.address.size // x.shape[axis] * reads.size)
    taps = np.moveaxis(np.take(x.address, reads, axis=axis), axis + 1, -1)
    return weighted_sum(x.at(taps), np.expand_dims(weights, tuple(range(1, x.ndim - axis))))


def _depthwise(x: Tensor, reads: Sequence[Indices], kernel: Floats, bias: Floats) -> Tensor:
    windows = gather_windows(x, reads)
    channels, ones = x.shape[1], (1,) * len(reads)
    copies = len(kernel) // channels
    parts = [
        weighted_sum(
            windows,
            kernel[copy::copies].reshape(channels, *ones, -1),
            bias[copy::copies].reshape(channels, *ones),
        ).address
        for copy in range(copies)
    ]
    return x.at(np.stack(parts, axis=2).reshape(x.shape[0], -1, *windows.shape[2:-1]))


def _phases(read: Indices, repeats: int) -> list[tuple[Indices, Indices]]:
    """Group one axis's outputs, each group with the taps it uses.

    A transposed convolution then skips the taps that fall between its inputs. After upsampling by
    `repeats`, taps that read copies of one element line up, so that their weights can be added.
    """
    outputs, taps = read.shape
    for period in range(2, min(outputs, MAX_PERIOD) + 1):
        used = [np.flatnonzero((read[start::period] >= 0).any(axis=0)) for start in range(period)]
        if taps / 2 < sum(map(len, used)) <= taps or (period == repeats and taps > 1):
            return [
                (np.arange(start, outputs, period), kept if len(kept) else np.arange(1))
                for start, kept in enumerate(used)
            ]
    return [(np.arange(outputs), np.arange(taps))]


def _repeats(x: Tensor, axis: int) -> int:
    """The most copies of an element that lie side by side along an axis, in any channel."""
    line = x.address[(0, slice(None), *(slice(None) if i == axis else 0 for i in range(2, x.ndim)))]
    return int(((line == line[:, :1]) & (line != ZERO)).sum(axis=1).max())


def _positions(shape: Sequence[int], reads: Sequence[Indices]) -> Indices:
    """outputs × taps over batch and space together, as flat positions."""
    flat: Array = np.arange(shape[0], dtype=np.int32)[:, None]
    for length, read in zip(shape[2:], reads, strict=True):
        joined = (flat * length)[:, None, :, None] + read.astype(np.int32)[None, :, None, :]
        (outputs, taps), (places, steps) = (flat < 0).nonzero(), (read < 0).nonzero()
        joined[outputs, :, taps] = joined[:, places, :, steps] = -1
        flat = joined.reshape(len(flat) * len(read), -1)
    return flat
