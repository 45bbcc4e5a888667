"""Moves a row's kinks onto an even grid, so that neighbouring rows share them.

What that loses joins the rest, which every later layer widens. So early layers need a fine grid,
and each later one can do with a coarser: the cost of a pass falls off with depth. A `grid` is the
number of even parts of the stride, a power of two, and the parabola stays as it is.

The words are those of `terms.py`.
"""

import math

from roitest.arrays import Floats
from roitest.engine.access import Record, write
from roitest.engine.jit import inlined, routine
from roitest.engine.lanes import LANES, Lanes, larger, load, load_spread, spread, store
from roitest.engine.terms import (
    FINEST_GRID,
    Draft,
    Terms,
    count_of,
    finest_grid,
    name_grid,
    name_of,
    opaque_zeros,
    term_at,
    write_radii,
)

HARMLESS = 0.1
"""Snapping may add about this share to a row's rest, if that saves terms."""

# In `Terms.scratch`, a vector for each point of the grid: the change of slope there, and how far
# the old polyline may lie below and above the new one on the part that follows.
_POINTS = (FINEST_GRID + 1) * LANES
_CHANGES, _BELOW, _ABOVE, SCRATCH = range(0, 4 * _POINTS, _POINTS)


@inlined
def simplify(node: Record, memory: Floats, terms: Terms, draft: Draft, address: int) -> bool:
    """Complete a draft's band, on the coarsest grid that adds little to its rest.

    Returns False if its terms are not worth keeping, or are not finite, which they must be.
    """
    size, rest = write_radii(terms, draft, address, node.width)
    if not math.isfinite(size + rest):
        return False
    # What snapping loses falls with the square of the grid.
    grid, harmless = 1, HARMLESS * rest
    while grid < finest_grid(node, terms) and size > harmless:
        grid, harmless = 2 * grid, 4 * harmless
    if size <= harmless and grid == 1 and rest > 0:
        return False
    if count_of(terms, draft.handle) > grid:
        _snap(memory, terms, draft, address, node.width, grid)
    return True


@routine
def _snap(memory: Floats, terms: Terms, draft: Draft, address: int, width: int, grid: int) -> None:
    """The draft must have at least as many terms as the grid has parts."""
    for first in range(0, width, LANES):
        shift = _snap_vector(terms, draft, first, grid)
        write(memory, address + first, load(memory, address + first) + shift, width - first)
    name_grid(terms, draft, grid)
    write_radii(terms, draft, address, width)


@inlined
def _snap_vector(terms: Terms, draft: Draft, first: int, grid: int) -> Lanes:
    """Returns what to add to the centres.

    A kink that changes the slope by a, at a share f of a part of length h, is split between that
    part's ends as a · (1 − f) and a · f. The polyline then changes only within the part, where it
    moves in the direction of a, by at most |a| · h · f · (1 − f).
    """
    values, scratch, zero, half = terms.values, terms.scratch, opaque_zeros(terms), spread(0.5)
    for at in range(0, (grid + 1) * LANES, LANES):
        for start in (_CHANGES, _BELOW, _ABOVE):
            store(scratch, start + at, zero)
    at_ends = zero  # where every ε is 1
    for slot in range(1, count_of(terms, draft.handle)):
        name, size = name_of(terms, draft.handle, slot), load(values, term_at(draft, slot) + first)
        change = size * load_spread(terms.kinks, 2 * name + 1)
        parts = (terms.kinks[2 * name] + 1) * (grid / 2)
        at, share, at_ends = int(parts) * LANES, parts - int(parts), at_ends + size
        _add(scratch, _CHANGES + at, change * spread(1 - share))
        if share > 0:
            _add(scratch, _CHANGES + at + LANES, change * spread(share))
            moved = change * spread(2 / grid * share * (1 - share))
            _add(scratch, _BELOW + at, larger(zero, moved))
            _add(scratch, _ABOVE + at, larger(zero, zero - moved))
    below, above = load(scratch, _BELOW), load(scratch, _ABOVE)
    for point in range(1, grid):
        at = point * LANES
        below = larger(below, load(scratch, _BELOW + at))
        above = larger(above, load(scratch, _ABOVE + at))
        # The change of slope, times (1 − τ²) / 4.
        size = load(scratch, _CHANGES + at) * spread(point * (grid - point) * (1 / (grid * grid)))
        store(values, term_at(draft, point) + first, size)
        at_ends = at_ends - size
    _add(values, draft.place + first, (above + below) * half)
    return at_ends + (above - below) * half


@inlined
def _add(array: Floats, at: int, values: Lanes) -> None:
    store(array, at, load(array, at) + values)
