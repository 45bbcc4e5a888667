"""Splits a noise image into a flux between neighbours, limited by the toll, and a residual."""

import math

import numpy as np

from roitest.arrays import Floats, Indices, Shape
from roitest.outlines import kernels
from roitest.outlines.windows import TILE, tiles_of

# Edges to relax between two chances for Python to hear Ctrl-C.
_EDGES_IN_A_CALL = 10**8


class Solver:
    """Approaches the flux that leaves the least residual. Any flux gives a valid table."""

    def __init__(self, grid: Shape) -> None:
        self._tiles = tiles_of(grid)
        rows = (math.prod(grid[:-1]), grid[-1])
        self._following, self._preceding = _neighbours(grid, 1), _neighbours(grid, -1)
        places = np.indices(grid[:-1]).reshape(len(grid) - 1, rows[0]) // TILE
        self._tile_rows = np.atleast_1d(np.ravel_multi_index(tuple(places), self._tiles[:-1]))
        self._noise = np.zeros(rows)
        self._residual = np.zeros(rows, np.float32)
        self.flux = np.zeros((len(grid), *rows), np.float32)

    def start(self, noise: Floats) -> None:
        self._noise[:] = self._residual[:] = noise.reshape(self._noise.shape)
        self.flux[:] = 0

    def relax(self, toll: float, rate: float, sweeps: int) -> None:
        """Go on from the present flux. Afterwards none of it exceeds the toll, a float32."""
        batch = max(_EDGES_IN_A_CALL // self.flux.size, 1)
        settings = np.float32(toll), np.float32(rate)
        for done in range(0, sweeps, batch):
            count = min(batch, sweeps - done)
            kernels.relax(self._residual, self.flux, self._following, *settings, count)

    def energy(self) -> Floats:
        """The residual's sum of squares in each tile."""
        energy, row = np.zeros(self._tiles), np.empty(self._noise.shape[1])
        by_row = energy.reshape(-1, self._tiles[-1])
        kernels.add_energy(
            self._noise, self.flux, self._preceding, self._tile_rows, TILE, row, by_row
        )
        return energy


def _neighbours(grid: Shape, step: int) -> Indices:
    """For each row and each axis but the last, the row a step further on, or −1."""
    rows = np.arange(math.prod(grid[:-1]))
    found = np.empty((len(rows), len(grid) - 1), np.intp)
    for axis, length in enumerate(grid[:-1]):
        stride = math.prod(grid[axis + 1 : -1])
        place = rows // stride % length + step
        found[:, axis] = np.where((place >= 0) & (place < length), rows + step * stride, -1)
    return found
