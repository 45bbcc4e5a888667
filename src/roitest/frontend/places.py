"""Where in the image each value of an inner tensor lies: the centre of its receptive field.

Coordinates are carried through a network by one rule for each kind of layer. No weight and no
pixel is read, so the answer is the same for every image of a size.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from roitest.arrays import Array, Shape
from roitest.frontend.images import ImageInput

# Coordinates that differ by less, in pixels, are the same.
ROUNDING = 0.02


@dataclass(frozen=True, eq=False)
class Places:
    shape: Shape
    coordinates: tuple[Array, ...]
    """For each axis of the image, in pixels. Each has length one along the tensor's axes that it
    does not vary on. NaN is no place, as for a class token or after global pooling."""
    depth: int = 0
    """How many layers lie on the shortest way from the image."""
    unpadded: tuple[Places, Shape] | None = None
    """If this is a padded tensor: the tensor before, and what was put in front on each axis."""

    @classmethod
    def of_image(cls, image: ImageInput, shape: Shape) -> Places:
        """`shape` is that of the model's input."""
        axes = [axis for axis in range(1, len(shape)) if axis != image.channel_axis]
        grids = np.indices(shape, np.float32, sparse=True)
        return cls(shape, tuple(grids[axis] for axis in axes))

    @property
    def is_nowhere(self) -> bool:
        return all(np.isnan(each).all() for each in self.coordinates)

    def changed(self, shape: Shape, change: Callable[[Array], Array], layers: int = 0) -> Places:
        coordinates = tuple(compact(change(each)) for each in self.coordinates)
        return Places(shape, coordinates, self.depth + layers)


class Window(NamedTuple):
    """A convolution's or a pooling's, along one axis."""

    span: int
    stride: int
    before: int


def compact(values: Array) -> Array:
    """With length one along each axis on which nothing changes."""
    values = np.asarray(values, np.float32)
    for axis in sorted(range(values.ndim), key=lambda axis: abs(values.strides[axis]) > 0):
        lines = np.moveaxis(values, axis, 0).view(np.int32)  # so that NaN equals NaN
        is_same = len(lines) > 1 and (
            values.strides[axis] == 0
            or ((lines[-1] == lines[0]).all() and (lines == lines[0]).all())
        )
        values = values[(*[slice(None)] * axis, slice(1))] if is_same else values
    return np.where(np.isnan(values), np.float32(np.nan), values)


def nowhere(like: Places, shape: Shape) -> Places:
    return like.changed(shape, lambda _: np.full((1,) * len(shape), np.nan))


def moved(sources: Sequence[Places], shape: Shape, move: Callable[[list[Array]], Array]) -> Places:
    """For a layer that only moves values: `move` does the same to their coordinates."""
    coordinates = []
    for axis in range(len(sources[0].coordinates)):
        result = move([np.broadcast_to(each.coordinates[axis], each.shape) for each in sources])
        coordinates.append(compact(np.reshape(result, shape)))
    return Places(shape, tuple(coordinates), min(each.depth for each in sources))


def reshaped(source: Places, shape: Shape) -> Places:
    return source if shape == source.shape else moved([source], shape, lambda arrays: arrays[0])


def transposed(source: Places, order: Sequence[int]) -> Places:
    shape = tuple(source.shape[axis] for axis in order)
    return source.changed(shape, lambda each: each.transpose(order))


def in_place(sources: Sequence[Places], shape: Shape) -> Places:
    """For a layer that works value by value. A smaller operand, such as a gate, is passed over."""
    placed = [each for each in sources if not each.is_nowhere]
    largest = max((math.prod(each.shape) for each in placed), default=0)
    merged = _merged([each for each in placed if math.prod(each.shape) == largest], shape)
    return merged or nowhere(sources[0], shape)


def joined(
    sources: Sequence[Places], shape: Shape, axis: int, move: Callable[[list[Array]], Array]
) -> Places:
    """For a concatenation. One of channels, as in a U-Net, keeps one place for each pixel."""
    placed = [each for each in sources if not each.is_nowhere]
    is_of_channels = bool(placed) and all(
        len(each.shape) == len(shape) and all(c.shape[axis] == 1 for c in each.coordinates)
        for each in placed
    )
    # A row that is one pixel high does not vary either, but a stack of such rows does.
    is_of_rows = all(each.shape[axis] == 1 for each in placed) and axis % len(shape) > 1
    merged = _merged(placed, shape) if is_of_channels and not is_of_rows else None
    return merged or moved(sources, shape, move)


def reduced(source: Places, axes: Iterable[int], shape: Shape | None = None) -> Places:
    """For a layer that mixes along these axes. Mixing over half of the image leaves no place."""
    axes = tuple(axis % len(source.shape) for axis in axes)

    def mix(values: Array) -> Array:
        if all(values.shape[axis] == 1 for axis in axes):
            return values
        return np.where(_spread(values, axes) > _spread(values) / 2, np.nan, _mean(values, axes))

    kept = tuple(1 if axis in axes else n for axis, n in enumerate(source.shape))
    result = source.changed(kept, mix, layers=1)
    return result if shape is None else reshaped(result, shape)


def multiplied(left: Places | None, right: Places | None, shape: Shape) -> Places:
    """For a matrix product; None is a constant. Attention stays where its queries are."""
    factors = [reduced(each, [axis]) for each, axis in ((left, -1), (right, -2)) if each]
    return in_place([next((each for each in factors if not each.is_nowhere), factors[0])], shape)


def resized(source: Places, shape: Shape) -> Places:
    """For a layer that keeps the field of view, at another resolution."""
    pairs = enumerate(zip(source.shape, shape, strict=True))
    return _sampled(source, shape, {i: even_centres(b, a) for i, (a, b) in pairs if a != b})


def padded(source: Places, shape: Shape, before: Sequence[int]) -> Places:
    """Padding lies outside what it pads, whatever it is filled with."""
    axes = [axis for axis, n in enumerate(shape) if before[axis] or n != source.shape[axis]]
    result = _sampled(source, shape, {i: np.arange(shape[i]) - before[i] for i in axes})
    return replace(result, unpadded=(source, tuple(before)))


def windowed(
    source: Places, shape: Shape, windows: Sequence[Window], mixes: bool, is_transposed: bool
) -> Places:
    """For a convolution, which `mixes` the channels, or a pooling. Space is the last axes."""
    source, before = source.unpadded or (source, (0,) * len(shape))
    first, centres = len(shape) - len(windows), {}
    for axis, (span, stride, own) in enumerate(windows, first):
        have, want, outputs = source.shape[axis], shape[axis], np.arange(shape[axis])
        middle = (span - 1) / 2 - own
        true = (outputs - middle) / stride if is_transposed else outputs * stride + middle
        true, even = true - before[axis], even_centres(want, have)
        # A padded layer keeps the field of view, give or take half a step. By custom that half
        # is ignored, and its outputs are taken to tile the input.
        coarse, fine = sorted((have, want))
        keeps_view = coarse in (fine // stride, -(-fine // stride))
        is_near = np.abs(true - even).max() <= max(have / want, 1) / 2 + 1e-9
        centres[axis] = even if keeps_view and is_near else true
    if mixes or source.shape[first - 1] != shape[first - 1]:
        source = reduced(source, [first - 1])
    return _sampled(source, shape, centres)


def even_centres(count: int, length: int) -> Array:
    """Of so many cells that tile so many pixels."""
    return (np.arange(count) + 0.5) * length / count - 0.5


def spread_out(values: Array, axis: int) -> Array:
    """Cells that share one place, as after a pixel shuffle, divide it between them."""
    lines = np.moveaxis(values, axis, -1)
    differs = (lines != lines[..., :1]).reshape(-1, lines.shape[-1]).any(axis=0)
    run = int(differs.argmax())
    if run < 2 or not np.array_equal(lines[..., ::run].repeat(run, -1), lines):
        return values
    places = _interpolated(lines[..., ::run], even_centres(lines.shape[-1], lines.shape[-1] // run))
    return np.moveaxis(places, -1, axis)


def _sampled(source: Places, shape: Shape, centres: dict[int, Array]) -> Places:
    """`centres` are those of the outputs along some axes, counted in the source's cells."""
    collapsed = [axis for axis in centres if shape[axis] == 1]
    source = reduced(source, collapsed) if collapsed else source

    def sample(values: Array) -> Array:
        for axis, wanted in centres.items():
            if values.shape[axis] > 1:
                lines = np.moveaxis(spread_out(values, axis), axis, -1)
                values = np.moveaxis(_interpolated(lines, wanted), -1, axis)
        return values

    return source.changed(shape, sample, layers=1)


def _interpolated(lines: Array, wanted: Array) -> Array:
    """Along the last axis, and beyond its ends. Never across a seam, such as a roll leaves."""
    nearest = np.clip(np.floor(wanted + 0.5), 0, lines.shape[-1] - 1).astype(int)
    steps = np.diff(lines)
    known = np.abs(steps[np.isfinite(steps)])
    steps = np.where(np.abs(steps) <= 2 * np.median(known), steps, 0) if known.size else 0 * steps
    towards = np.clip(nearest - (wanted < nearest), 0, steps.shape[-1] - 1)
    return np.asarray(lines[..., nearest] + (wanted - nearest) * steps[..., towards])


def _merged(sources: Sequence[Places], shape: Shape) -> Places | None:
    """By the shortest ways, which are the most precise. None if the sources plainly disagree."""
    if not sources:
        return None
    depth, coordinates = min(each.depth for each in sources), []
    for operands in zip(*(each.coordinates for each in sources), strict=True):
        stack = np.stack(np.broadcast_arrays(*operands, np.empty((1,) * len(shape)))[:-1])
        if (_spread(stack, (0,)) > _spread(stack) / 2).any():
            return None
        nearest = _mean(stack[[each.depth == depth for each in sources]], (0,))
        coordinates.append(compact(np.where(np.isnan(nearest), _mean(stack, (0,)), nearest)[0]))
    return Places(shape, tuple(coordinates), depth)


def _spread(values: Array, axes: tuple[int, ...] | None = None) -> Array:
    high, low = (each.reduce(values, axes, keepdims=True) for each in (np.fmax, np.fmin))
    return np.asarray(high - low)


def _mean(values: Array, axes: tuple[int, ...]) -> Array:
    counts = np.isfinite(values).sum(axes, keepdims=True)
    totals = np.nansum(values, axes, np.float64, keepdims=True)
    return np.asarray(totals / np.where(counts, counts, np.nan))
