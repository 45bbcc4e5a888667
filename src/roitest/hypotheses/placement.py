"""Lays an inner tensor over the image, by where its values' receptive fields lie."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from roitest.arrays import Array, Floats, Indices, Shape
from roitest.errors import OptionError
from roitest.frontend import places
from roitest.frontend.layered import LayeredRunner
from roitest.frontend.places import ROUNDING, Places
from roitest.hypotheses.scorers import Layers
from roitest.hypotheses.values import Values, filtered, moved

Interpolation = Literal["linear", "nearest"]


@dataclass(frozen=True, eq=False)
class Grid:
    """Cells along the image's own axes, in its own order."""

    cells: Indices
    """The number of the value, within one channel, that each shows."""
    centres: list[Floats]
    """Along each axis, in pixels."""
    space: Shape

    def to_image_size(self, scores: Values, interpolation: Interpolation) -> Values:
        """From one score for each cell. Pixels that no cell covers get the lowest.

        If the cells tile the image, this is PyTorch's `interpolate` without `align_corners`.
        """
        if interpolation not in ("linear", "nearest"):
            raise OptionError(f'The interpolation is "linear" or "nearest", not {interpolation!r}.')
        pixels, is_covered = scores, np.ones((), bool)
        for axis, (centres, length) in enumerate(zip(self.centres, self.space, strict=True)):
            pixels = _stretched(pixels, axis, _among_cells(centres, length), interpolation)
            is_covered = np.logical_and.outer(is_covered, _covered(centres, length))
        if is_covered.all():
            return pixels
        return pixels * is_covered.astype(float) + scores.min() * (~is_covered).astype(float)


class InnerMap(NamedTuple):
    """How to read a tensor."""

    cell_axes: list[int]
    grid: Grid

    def channels(self, tensor: Values) -> Values:
        """As channels × grid."""

        def arrange(x: Array) -> Array:
            x = np.moveaxis(x, self.cell_axes, range(-len(self.cell_axes), 0))
            count = math.prod(x.shape[-len(self.cell_axes) :])
            return x.reshape(-1, count).take(self.grid.cells, axis=1)

        return moved(tensor, arrange)


def layered(layers: Layers) -> LayeredRunner:
    assert isinstance(layers.runner, LayeredRunner)  # no other has tensors to name
    return layers.runner


def inner_map(layers: Layers, name: str) -> InnerMap:
    runner, space, shape = layered(layers), layers.space, layers.tensors[name].shape

    def build() -> InnerMap | None:
        found = runner.places(name, space)
        channel_axis = runner.structure.channel_axis(name)
        return _inner_map(found, channel_axis, space) if found.shape == shape else None

    result = runner.remembered(("map", name, space, shape), build)
    if result is None:
        raise not_a_map(layers, name)
    return result


def channels_on_grid(layers: Layers, name: str) -> tuple[Values, Grid]:
    """Any tensor as channels × grid. Of an attention matrix, the class token's row by head."""
    tensor = layers.tensors[name]
    is_matrix = tensor.ndim == 4 and tensor.shape[2:] != layers.space
    if not (is_matrix and layers.runner.structure.pairs_tokens(name)):
        inner = inner_map(layers, name)
        return inner.channels(tensor), inner.grid
    grid, has_class_token = token_grid(layers, name) or (None, False)
    if grid is None or not has_class_token:
        raise not_a_map(layers, name)
    return tensor[0, :, 0][:, grid.cells], grid


def token_grid(layers: Layers, matrix: str) -> tuple[Grid, bool] | None:
    """The grid of an attention matrix's tokens, and whether the first of them is a class token."""
    runner, space, shape = layered(layers), layers.space, layers.tensors[matrix].shape

    def build() -> tuple[Grid, bool] | None:
        found = runner.places(matrix, space)
        # One factor's tokens give it its places. A matrix for each window varies by window too.
        is_square = found.shape == shape and len(shape) > 1 and shape[-1] == shape[-2]
        if not is_square or _cell_axes(found) not in ([len(shape) - 2], [len(shape) - 1]):
            return None
        coordinates = [each.ravel() for each in found.coordinates]
        grid = _grid(coordinates, shape[-1], space)
        return None if grid is None else (grid, all(np.isnan(each[0]) for each in coordinates))

    return runner.remembered(("tokens", matrix, space), build)


def not_a_map(layers: Layers, name: str) -> OptionError:
    return OptionError(
        f"The tensor {name!r}, of shape {layers.tensors[name].shape}, is not a map of an image of "
        f"shape {layers.space}: its values have no places on a grid of several cells. Global "
        "pooling, dense layers and warps leave none, nor does mixing distant parts of the image. "
        "Name an earlier tensor (`roitest inspect` lists them). If this one has the image's size "
        "and you know that it lines up, use `Output(name)` (--output)."
    )


def _cell_axes(found: Places) -> list[int]:
    varies = np.max([each.shape for each in found.coordinates], axis=0, initial=1) > 1
    return np.flatnonzero(varies).tolist()


def _inner_map(found: Places, channel_axis: int | None, space: Shape) -> InnerMap | None:
    shape = found.shape
    if channel_axis in _cell_axes(found) and len(_cell_axes(found)) > len(space):
        found = places.reduced(found, [channel_axis])  # as after a pixel unshuffle
    axes = _cell_axes(found)
    if not axes or sum(n > 1 for axis, n in enumerate(shape) if axis not in axes) > 1:
        return None
    cells = [n if axis in axes else 1 for axis, n in enumerate(shape)]
    coordinates = []
    for values in found.coordinates:
        if len(axes) == len(space):  # a grid already, not a list of tokens
            for axis in axes:
                values = places.spread_out(values, axis)
        coordinates.append(np.broadcast_to(values, cells).ravel())
    grid = _grid(coordinates, math.prod(cells), space)
    return None if grid is None else InnerMap(axes, grid)


def _grid(coordinates: list[Array], count: int, space: Shape) -> Grid | None:
    """From each value's coordinates. None unless those with a place fill a grid, once each."""
    # A map that was pooled along one axis of the image holds for all of that axis.
    filled = [
        np.broadcast_to((length - 1) / 2 if np.isnan(each).all() else each, count)
        for each, length in zip(coordinates, space, strict=True)
    ]
    placed = np.flatnonzero(np.isfinite(filled).all(axis=0))
    centres, positions = [], []
    for each in filled:
        distinct = np.unique(each[placed]).astype(float)
        distinct = distinct[np.diff(distinct, prepend=-np.inf) > ROUNDING]
        centres.append(distinct)
        positions.append(np.searchsorted(distinct, each[placed], "right") - 1)
    shape = tuple(map(len, centres))
    if math.prod(shape) != len(placed) or len(placed) < 2:
        return None
    cells = np.full(shape, -1)
    cells[tuple(positions)] = placed
    if (cells < 0).any():
        return None
    return Grid(cells, [_tidied(c, n) for c, n in zip(centres, space, strict=True)], space)


def _tidied(centres: Floats, length: int) -> Floats:
    """Cells that tile the image but for a shift of under half a cell are taken to tile it."""
    even = places.even_centres(len(centres), length)
    misses = (centres - even) * len(centres) / length
    return even if np.abs(misses).max() < 0.5 and np.ptp(misses) < 1 / 8 else centres


def _among_cells(centres: Floats, length: int) -> Floats:
    """Each pixel's position, counted in cells from the first one's outer edge."""
    count = len(centres)
    if np.array_equal(centres, places.even_centres(count, length)):
        return np.asarray((np.arange(length) + 0.5) * count / length)
    return np.interp(np.arange(length), centres, np.arange(count)) + 0.5


def _covered(centres: Floats, length: int) -> Array:
    """Which pixels lie within half a step of a cell's centre, or between neighbouring cells."""
    pixels = np.arange(length)
    if len(centres) == 1:
        return np.ones(length, bool)
    step = np.median(np.diff(centres))
    after = np.searchsorted(centres, pixels)
    edges = np.concatenate([[-np.inf], centres, [np.inf]])
    below, above = pixels - edges[after], edges[after + 1] - pixels
    return np.asarray(
        (np.minimum(below, above) <= step / 2 + ROUNDING) | (below + above < 2 * step)
    )


def _stretched(
    scores: Values, axis: int, positions: Floats, interpolation: Interpolation
) -> Values:
    count = scores.shape[axis]
    if interpolation == "nearest" or count == 1 or not ((positions - 0.5) % 1).any():
        return scores[(*[slice(None)] * axis, positions.astype(int))]
    before, share = np.divmod(np.clip(positions - 0.5, 0, count - 1)[:, None], 1)
    reads = np.minimum(before.astype(int) + np.arange(2), count - 1)
    return filtered(scores, axis, reads, np.hstack([1 - share, share]))
