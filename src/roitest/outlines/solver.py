"""Splits a noise image into a flux between neighbours, limited by the toll, and a residual."""

import math

import numpy as np

from roitest.arrays import Floats, Indices, Shape
from roitest.outlines import kernels
from roitest.outlines.windows import TILE, tiles_of, window_sizes

LEVELS = 16
_SPACING = np.linspace(0, 1, LEVELS - 1)
_FAST_RATE, _CALM_RATE = np.float32(0.92), np.float32(0.5)
# Edges to relax between two chances for Python to hear Ctrl-C.
_EDGES_IN_A_CALL = 10**8


class Solver:
    """Approaches the flux that leaves the least residual. Any flux gives a valid table."""

    def __init__(self, layers: int, grid: Shape) -> None:
        rows = np.arange(layers * math.prod(grid[:-1]))
        places = np.unravel_index(rows, (layers, *grid[:-1]))[1:]
        self._tiles = tiles_of(grid)
        self._following = np.empty((len(rows), len(places)), np.intp)
        self._preceding = np.empty_like(self._following)
        self._tile_rows: Indices = np.zeros_like(rows)
        for axis, place in enumerate(places):
            stride = math.prod(grid[axis + 1 : -1])
            self._following[:, axis] = np.where(place + 1 < grid[axis], rows + stride, -1)
            self._preceding[:, axis] = np.where(place > 0, rows - stride, -1)
            self._tile_rows = self._tile_rows * self._tiles[axis] + place // TILE
        self._tile_columns = np.arange(grid[-1]) // TILE
        self._residual = np.zeros((len(rows), grid[-1]), np.float32)
        self.flux = np.zeros((len(grid), *self._residual.shape), np.float32)

    def start(self, noise: Floats) -> None:
        """Noise is layers × grid, and nothing flows between layers."""
        self._noise = np.ascontiguousarray(noise).reshape(self._residual.shape)
        self._residual[:] = self._noise
        self.flux[:] = 0

    def relax(self, toll: float, sweeps: int) -> None:
        """Go on from the present flux. Afterwards none of it exceeds the toll, a float32."""
        batch, calm = max(_EDGES_IN_A_CALL // self.flux.size, 1), 1 + sweeps // 8
        # Overshooting leaves ripples, which the last few sweeps smooth away.
        for rate, count in ((_FAST_RATE, sweeps - calm), (_CALM_RATE, calm)):
            for done in range(0, count, batch):
                settings = np.float32(toll), rate, min(batch, count - done)
                kernels.relax(self._residual, self.flux, self._following, *settings)

    def totals(self, counts: Floats) -> Floats:
        """Sizes of window × counts: a bound on |the residual's sum| over so many pixels in one."""
        levels = self._levels()
        sums = np.zeros((math.prod(self._tiles[:-1]), self._tiles[-1], 2, LEVELS))
        places, row = (self._tile_rows, self._tile_columns), np.empty(self._noise.shape[1])
        kernels.add_overshoots(self._noise, self.flux, self._preceding, levels, *places, row, sums)
        overshoots = _largest_in_windows(sums.reshape(*self._tiles, 2 * LEVELS))
        # Any k pixels add up to at most k × level, plus all that overshoots that level.
        return np.asarray((overshoots[..., None] + np.outer(levels, counts)).min(axis=1))

    def _levels(self) -> Floats:
        """Zero, then a geometric series that spans the residual's sizes."""
        sizes, levels = np.abs(self._residual), np.zeros(LEVELS)
        low, high = float(sizes.sum()) / sizes.size / 2, float(sizes.max())
        levels[1:] = low ** (1 - _SPACING) * high**_SPACING
        return levels


def _largest_in_windows(by_tile: Floats) -> Floats:
    """Sizes × levels: the largest sum over a window, of either sign. The last is the whole grid."""
    largest, side = [], TILE
    for tile, span in window_sizes():
        if tile > side:
            by_tile, side = _block_sums(by_tile, span=2, step=2), tile
        # In two steps, since NumPy is slow at a maximum over many short rows.
        by_column = _block_sums(by_tile, span, step=1).max(axis=0)
        largest.append(by_column.reshape(-1, LEVELS).max(axis=0))
        if max(by_tile.shape[:-1]) <= span:
            break
    return np.array(largest)


def _block_sums(values: Floats, span: int, step: int) -> Floats:
    """Over cubes of `span` entries, `step` apart, that cover all axes but the last."""
    for axis, length in enumerate(values.shape[:-1]):
        before, after = values.shape[:axis], values.shape[axis + 1 :]
        runs = 1 + math.ceil(max(length - span, 0) / step)
        sums = np.zeros((math.prod(before), runs, math.prod(after)))
        kernels.add_runs(values.reshape(len(sums), length, -1), span, step, sums)
        values = sums.reshape(*before, runs, *after)
    return values
