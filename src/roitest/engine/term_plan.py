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
# A node gets the pass's full grid if later layers widen its rest so many times. Below that, its
# grid falls with this power of the widening.
FULL_WIDENING, GRID_POWER = 3000.0, 0.7
# A node is *shared* if it feeds so many times more rows than it has, as a channel's mean does.
SHARED = 16
# Each term of a shared node becomes one of every row that it feeds, so its grid is coarser.
SHARED_HALVINGS = 2


def plan_terms(nodes: Array, sources: Sequence[Sequence[int]], readers: Sequence[int]) -> int:
    """Fill in those fields of the records. Returns the room that one thread's terms need.

    Args:
        sources: For each node, those that it reads.
        readers: For each node, the last that reads it.
    """
    follows_curve = nodes["is_curved"].tolist()
    for number, read in enumerate(sources):
        follows_curve[number] |= any(follows_curve[source] for source in read)
    nodes["follows_curve"], nodes["halvings"] = follows_curve, _halvings(nodes, sources)
    # A row keeps up to two grids' worth of terms, and a draft has those of all its taps.
    counts = nodes["rows"] * (2 * (FINEST_GRID >> nodes["halvings"]) + 2) + np.minimum(
        64 * nodes["taps"], 4096
    )
    rooms, most = counts * -(-nodes["width"] // LANES) * LANES, MOST_TERM_VALUES // 4
    while True:
        nodes["term_room"] = np.minimum(rooms, most // LANES * LANES)
        nodes["term_base"], room = first_fit(nodes["term_room"].tolist(), readers)
        if room <= MOST_TERM_VALUES:
            return room
        most //= 2


def _halvings(nodes: Array, sources: Sequence[Sequence[int]]) -> list[int]:
    """Of the pass's grid, for each node. The less that its rest will be widened, the more."""
    kinds, rows = nodes["kind"].tolist(), nodes["rows"].tolist()
    summands = np.where(nodes["kind"] == Kind.LINEAR, nodes["depth"], nodes["taps"]).tolist()
    widening, rows_fed, halvings = [1.0] * len(nodes), list(rows), [0] * len(nodes)
    has_curves = nodes["is_curved"].any()
    for number in reversed(range(len(nodes))):
        is_shared = rows_fed[number] > SHARED * rows[number]
        least = SHARED_HALVINGS if is_shared and has_curves else 0
        halvings[number] = max(
            math.ceil(GRID_POWER * math.log2(FULL_WIDENING / widening[number])), least
        )
        # Signed terms mostly cancel in a sum, so a rest outgrows them by about its length's root.
        is_sum = kinds[number] in (Kind.LINEAR, Kind.SUM)
        own = max(0.4 * math.sqrt(min(summands[number], 150)), 1.0) if is_sum else 1.0
        for source in sources[number]:
            widening[source] = min(max(widening[source], widening[number] * own), FULL_WIDENING)
            rows_fed[source] = max(
                rows_fed[source], rows_fed[number] if is_shared else rows[number]
            )
    return halvings
