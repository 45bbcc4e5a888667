"""The kernel for LINEAR and SUM nodes: convolutions, matrix products and weighted sums."""

from roitest.arrays import Floats, Indices
from roitest.engine.access import Record, padded
from roitest.engine.jit import routine
from roitest.engine.lanes import load_index, store_index
from roitest.engine.terms import (
    COLLAPSED,
    EXACT,
    MOST_STREAMS,
    NEXT_VALUE,
    STREAMS,
    Terms,
    count_of,
    handle_of,
    inherit,
    set_handle,
    total,
)
from roitest.engine.weights import CHANGES, RADII, VALUES, weigh


@routine
def linear(
    node: Record,
    indices: Indices,
    numbers: Floats,
    memory: Floats,
    plane: int,
    terms: Terms,
    row_lists: Indices,
    rows: Indices,
) -> int:
    """Centres, slopes and terms go through the weights, collapsed radii through their magnitudes.

    The arguments are explained in `kernels.evaluate`. Returns the number of terms, over all rows.
    """
    table, width = indices[node.table :], node.width
    weigh(node, indices, numbers, VALUES, table, rows, rows, memory, memory[node.base :], width)
    if plane == 0:
        return 0
    slopes, radii = memory[plane:], memory[2 * plane :]
    weigh(node, indices, numbers, CHANGES, table, rows, rows, slopes, slopes[node.base :], width)

    # The streams of terms are computed as if they were rows, each with its owner's weights.
    owners, collapsed = row_lists[MOST_STREAMS:], row_lists[2 * MOST_STREAMS :]
    store_index(terms.cursor, STREAMS, 0)
    out, count = terms.values[load_index(terms.cursor, NEXT_VALUE) :], 0
    for i in range(len(rows)):
        row = load_index(rows, i)
        handle = inherit(node, indices, terms, row)
        set_handle(node, terms, row, handle)
        for stream in range(count_of(terms, handle)):
            store_index(owners, load_index(terms.cursor, STREAMS) - 1 - stream, row)
        store_index(collapsed, count, row)
        count += handle == COLLAPSED
    lost = collapsed[:count]
    weigh(node, indices, numbers, RADII, table, lost, lost, radii, radii[node.base :], width)
    if count == len(rows):
        return 0
    streams, table = row_lists[: load_index(terms.cursor, STREAMS)], terms.streams
    weigh(node, indices, numbers, CHANGES, table, streams, owners, terms.values, out, padded(width))
    for i in range(len(rows)):
        row = load_index(rows, i)
        handle = handle_of(node, terms, row)
        if handle != COLLAPSED and total(node, terms, memory, plane, row, handle) != handle:
            set_handle(node, terms, row, EXACT)
    return len(streams)
