"""Windows: cubes that are 4 or 6 tiles wide, at every tile of the grid. Then the tiles double."""

import itertools
from collections.abc import Iterator

from roitest.arrays import Shape

TILE = 4
"""The smallest tile's side, in pixels."""
WHOLE_GRID = -1
"""The number of a table's last size of window."""


def window_sizes() -> Iterator[tuple[int, int]]:
    """Without end, and from the smallest: a tile's side in pixels, and the window's in tiles."""
    return ((TILE << doublings, span) for doublings in itertools.count() for span in (4, 6))


def smallest_window(first: Shape, last: Shape) -> int:
    """The number of the first size of window that holds the box between these two pixels."""
    sides = list(zip(first, last, strict=True))
    return next(
        number
        for number, (tile, span) in enumerate(window_sizes())
        if all(high // tile - low // tile < span for low, high in sides)
    )


def tiles_of(grid: Shape) -> Shape:
    return tuple(-(-length // TILE) for length in grid)
