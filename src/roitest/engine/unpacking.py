"""Reads packed tables (`graph/tables.py`) in kernels.

Of such a node, `indices` holds the segments' edges at `node.edges`, their starts at `node.table`
and their steps at `node.steps`.
"""

from roitest.arrays import Indices
from roitest.engine.access import Reads, Record
from roitest.engine.jit import inlined
from roitest.engine.lanes import load_index, lowest_bit, pointer, shifted, store_index

WINDOW = 128
"""A thread unpacks rows that lie within so many of each other."""


@inlined
def whole_reads(node: Record, indices: Indices) -> Reads:
    """For a node whose table is not packed."""
    return Reads(shifted(pointer(indices), node.runs), shifted(pointer(indices), node.table))


@inlined
def reads_of(node: Record, indices: Indices, rows: Indices, window: Indices) -> tuple[Reads, int]:
    """What serves the first few of some rows, which must be in order, and how many those are."""
    if node.segments == 0:
        return whole_reads(node, indices), len(rows)
    taps, period, first, count = node.taps, node.period, load_index(rows, 0), 0
    segment, beyond = 0, node.segments
    while beyond - segment > 1:
        middle = (segment + beyond) // 2
        is_later = load_index(indices, node.edges + middle) > first // period
        segment, beyond = (segment, middle) if is_later else (middle, beyond)
    while count < len(rows) and load_index(rows, count) < first + WINDOW:
        row, count = load_index(rows, count), count + 1
        turn = row >> lowest_bit(period)  # a power of two
        while load_index(indices, node.edges + segment + 1) <= turn:
            segment += 1
        within = turn - load_index(indices, node.edges + segment)
        at = ((segment - turn) * period + row) * taps
        starts, steps = node.table + at, node.steps + at
        for tap in range(taps):
            address = load_index(indices, starts + tap) + within * load_index(indices, steps + tap)
            store_index(window, (row - first) * taps + tap, address)
    # As if the window lay within a whole table.
    return Reads(whole_reads(node, indices).runs, shifted(pointer(window), -first * taps)), count
