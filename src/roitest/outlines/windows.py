"""Windows: cubes of whole tiles, in a few sizes and at every position in the grid."""

import numpy as np

from roitest.arrays import Floats, Indices, Shape

TILE = 4
"""A tile's side, in pixels."""


def tiles_of(grid: Shape) -> Shape:
    return tuple(-(-length // TILE) for length in grid)


def window_sides(grid: Shape) -> Indices:
    """In tiles: 2, 3, 4, 6, 8, 12 and so on. The last window is the whole grid."""
    longest = max(tiles_of(grid))
    sides = [side << shift for shift in range(longest.bit_length()) for side in (2, 3)]
    return np.array([*(side for side in sides if side < longest), longest])


def largest_norms(energy: Floats, sides: Indices) -> Floats:
    """The residual's norm in its worst window: tolls × sides, from squares as tolls × tiles."""
    axes = tuple(range(1, energy.ndim))
    totals = np.zeros((len(energy), *(length + 1 for length in energy.shape[1:])))
    totals[:, *(slice(1, None) for _ in axes)] = energy
    for axis in axes:
        np.cumsum(totals, axis, out=totals)
    largest = np.empty((len(energy), len(sides)))
    for column, side in enumerate(sides):
        sums = totals
        for axis in axes:
            before, span = (slice(None),) * axis, min(side, energy.shape[axis])
            sums = sums[*before, span:] - sums[*before, :-span]
        largest[:, column] = sums.max(axes)
    # The second term is more than rounding can take from a difference of running totals.
    return np.sqrt(largest + 1e-9 * energy.sum(axes)[:, None])
