"""How many terms each node of a program may keep, and where. It affects only speed."""

import math
from collections.abc import Sequence

import numpy as np

from roitest.arrays import Array
from roitest.engine.allocation import first_fit
from roitest.engine.lanes import LANES
from roitest.engine.terms import FINEST_GRID
from roitest.graph.nodes import Kind

# Values of terms for all the nodes that are live at once. Past that, rows are collapsed.
MOST_TERM_VALUES = 2**25
# A node's grid is its widening to this power, over this many.
GRID_POWER, GRID_DIVISOR = 0.7, 2.5
# A node is *shared* if it feeds so many times more rows than it has, as a channel's mean does.
SHARED = 16
# Each term of a shared node becomes one of every row that it feeds.
SHARED_GRID = 16


def plan_terms(nodes: Array, sources: Sequence[Sequence[int]], readers: Sequence[int]) -> int:
    """Fill in those fields of the records. Returns the room that one thread's terms need.

    Args:
        sources: For each node, those that it reads.
        readers: For each node, the last that reads it.
    """
    follows_curve = nodes["is_curved"].tolist()
    for number, read in enumerate(sources):
        follows_curve[number] |= any(follows_curve[source] for source in read)
    nodes["follows_curve"], nodes["grid"] = follows_curve, _grids(nodes, sources)
    # A row keeps up to two grids' worth of terms, and a draft has those of all its taps.
    counts = nodes["rows"] * (2 * nodes["grid"] + 2) + np.minimum(64 * nodes["taps"], 4096)
    rooms, most = counts * -(-nodes["width"] // LANES) * LANES, MOST_TERM_VALUES // 4
    while True:
        nodes["term_room"] = np.minimum(rooms, most // LANES * LANES)
        nodes["term_base"], room = first_fit(nodes["term_room"].tolist(), readers)
        if room <= MOST_TERM_VALUES:
            return room
        most //= 2


def _grids(nodes: Array, sources: Sequence[Sequence[int]]) -> list[int]:
    """The more the later layers widen a node's rest, the finer its grid may be."""
    kinds, rows, depths = (nodes[field].tolist() for field in ("kind", "rows", "depth"))
    widening, rows_fed, grids = [1.0] * len(nodes), list(rows), [1] * len(nodes)
    has_curves = nodes["is_curved"].any()
    for number in reversed(range(len(nodes))):
        is_shared = rows_fed[number] > SHARED * rows[number]
        finest = SHARED_GRID if is_shared and has_curves else FINEST_GRID
        wanted = min(max(widening[number] ** GRID_POWER / GRID_DIVISOR, 1.0), finest)
        grids[number] = 2 ** int(math.log2(wanted))
        # Signed terms mostly cancel in a sum, so a rest outgrows them by about its length's root.
        own = 0.4 * math.sqrt(min(depths[number], 150)) if kinds[number] == Kind.LINEAR else 1.0
        for source in sources[number]:
            widening[source] = min(max(widening[source], widening[number] * max(own, 1.0)), 1e9)
            rows_fed[source] = max(
                rows_fed[source], rows_fed[number] if is_shared else rows[number]
            )
    return grids
