"""Radii kept as signed terms, which is what keeps deep networks' bands narrow.

A unit that switches within a stride leaves its line by ε · radius, for some ε in [−1, 1]: an
error symbol of affine arithmetic. Sent on through the weights' magnitudes, that error grows
severalfold with each layer, though its paths mostly cancel. So while few switches lie upstream of
a row, the row keeps a *term* for each, the signed effect of its ε on every lane:

    value = centre + slope · τ + Σ term · ε,  so that  radius = Σ |term|.

A row that meets too many is *collapsed*: it keeps only its radius, and so does all that reads it.
The arguments `node`, `indices`, `memory` and `plane` are explained in `kernels.evaluate`.
"""

from typing import NamedTuple

import numpy as np

from roitest.arrays import Floats, Indices
from roitest.engine.access import TILE, Record, padded, write
from roitest.engine.jit import inlined, routine
from roitest.engine.lanes import (
    LANES,
    Lanes,
    all_set,
    fill_indices,
    lane,
    load,
    load_index,
    magnitude,
    spread,
    store,
    store_index,
)

# A row keeps at most so many terms. Quick searches are quicker still with fewer.
MOST_TERMS, FEW_TERMS = 32, 16
MOST_STREAMS = TILE * MOST_TERMS

# A row's handle is one of these, or where its entry starts in `Terms.entries`.
EXACT = 0
COLLAPSED = -1
# An entry: the number of terms, the row's address, each term's name, and each term's place.
_ROW, _NAMES, _PLACES = 1, 2, 2 + MOST_TERMS
ENTRY_SIZE = 2 + 2 * MOST_TERMS
# The slots of `Terms.cursor`.
NEXT_ENTRY, END_OF_ENTRIES, NEXT_VALUE, END_OF_VALUES, STREAMS, LIMIT = range(6)


class Terms(NamedTuple):
    handles: Indices
    """For each address, its row's handle."""
    entries: Indices
    """One for each row that has terms, laid end to end."""
    values: Floats
    """Each term's lanes, padded to whole vectors. It starts with zeros, as `memory` does."""
    cursor: Indices
    """What is still free of this thread's share of `entries` and `values`."""
    streams: Indices
    """A table like a node's, with a row for each inherited term: where it is in `values`."""


@inlined
def count_of(terms: Terms, handle: int) -> int:
    return load_index(terms.entries, handle) if handle > 0 else 0


@inlined
def place_of(terms: Terms, handle: int, term: int) -> int:
    return load_index(terms.entries, handle + _PLACES + term)


@inlined
def _opened(terms: Terms, address: int) -> int:
    """The handle of a new, empty entry for the row that starts at this address."""
    handle = load_index(terms.cursor, NEXT_ENTRY)
    if handle + ENTRY_SIZE > load_index(terms.cursor, END_OF_ENTRIES):
        return COLLAPSED
    store_index(terms.cursor, NEXT_ENTRY, handle + ENTRY_SIZE)
    store_index(terms.entries, handle, 0)
    store_index(terms.entries, handle + _ROW, address)
    return handle


@inlined
def inherit(node: Record, indices: Indices, terms: Terms, row: int) -> int:
    """A handle for a row, with room for each term that its taps have, and a stream for each.

    The streams of successive rows follow one another, and so do their places. `row` counts
    from the node's first.
    """
    if not node.carries_terms:
        return COLLAPSED
    is_exact = True
    for at in range(node.table + row * node.taps, node.table + (row + 1) * node.taps):
        source = load_index(terms.handles, load_index(indices, at))
        if source == COLLAPSED:
            return COLLAPSED
        is_exact &= source == EXACT
    return EXACT if is_exact else _collect(node, indices, terms, row)


@routine
def _collect(node: Record, indices: Indices, terms: Terms, row: int) -> int:
    """`inherit` for a row whose taps have terms. Those of one name share an ε, and one slot."""
    entries, taps, first = terms.entries, node.taps, load_index(terms.cursor, STREAMS)
    handle, count = _opened(terms, node.base + row * node.width), 0
    if handle == COLLAPSED or (first + MOST_TERMS) * taps > len(terms.streams):
        return COLLAPSED
    for tap in range(taps):
        address = load_index(indices, node.table + row * taps + tap)
        source = load_index(terms.handles, address)
        slot = -1
        for term in range(count_of(terms, source)):
            name, slot = load_index(entries, source + _NAMES + term), slot + 1
            # Neighbouring taps mostly list their terms in the same order.
            if slot == count or load_index(entries, handle + _NAMES + slot) != name:
                slot = 0
            while slot < count and load_index(entries, handle + _NAMES + slot) != name:
                slot += 1
            if slot == load_index(terms.cursor, LIMIT):
                return COLLAPSED
            if slot == count:
                count += 1
                store_index(entries, handle + _NAMES + slot, name)
                for other in range(taps):
                    store_index(terms.streams, (first + slot) * taps + other, 0)
            place = place_of(terms, source, term) + address - load_index(entries, source + _ROW)
            store_index(terms.streams, (first + slot) * taps + tap, place)
    start, size = load_index(terms.cursor, NEXT_VALUE), padded(node.width)
    if start + count * size > load_index(terms.cursor, END_OF_VALUES):
        return COLLAPSED
    for slot in range(count):
        store_index(entries, handle + _PLACES + slot, start + slot * size)
    store_index(entries, handle, count)
    store_index(terms.cursor, NEXT_VALUE, start + count * size)
    store_index(terms.cursor, STREAMS, first + count)
    return handle


@routine
def spawn(node: Record, terms: Terms, row: int, handle: int, first: int, radius: Lanes) -> int:
    """Add a term for each lane of a vector whose radius is not zero. Returns the new handle.

    `handle` is the row's so far. `radius` holds the new errors of its lanes from `first` on.
    """
    for i in range(min(LANES, node.width - first)):
        if lane(radius, i) == 0:
            continue
        handle = _opened(terms, node.base + row * node.width) if handle == EXACT else handle
        count, place = count_of(terms, handle), load_index(terms.cursor, NEXT_VALUE)
        end = place + padded(node.width)
        if (
            handle == COLLAPSED
            or count == load_index(terms.cursor, LIMIT)
            or end > load_index(terms.cursor, END_OF_VALUES)
        ):
            return COLLAPSED
        for at in range(place, end, LANES):
            store(terms.values, at, spread(0.0))
        terms.values[np.uint64(place + first + i)] = lane(radius, i)
        store_index(terms.entries, handle + _NAMES + count, place)  # no other term starts there
        store_index(terms.entries, handle + _PLACES + count, place)
        store_index(terms.entries, handle, count + 1)
        store_index(terms.cursor, NEXT_VALUE, end)
    return handle


@inlined
def total(node: Record, terms: Terms, memory: Floats, plane: int, row: int, handle: int) -> int:
    """Write a row's radii from its terms, and drop those that died. Returns the new handle."""
    count = 0
    for term in range(count_of(terms, handle)):
        place, size = place_of(terms, handle, term), spread(0.0)
        for first in range(0, node.width, LANES):
            size = size + magnitude(load(terms.values, place + first))
        if not all_set(spread(0.0) >= size):
            name = load_index(terms.entries, handle + _NAMES + term)
            store_index(terms.entries, handle + _NAMES + count, name)
            store_index(terms.entries, handle + _PLACES + count, place)
            count += 1
    for first in range(0, node.width, LANES):
        radius = spread(0.0)
        for term in range(count):
            radius = radius + magnitude(load(terms.values, place_of(terms, handle, term) + first))
        write(memory, 2 * plane + node.base + row * node.width + first, radius, node.width - first)
    if count == 0:
        return EXACT
    store_index(terms.entries, handle, count)
    return handle


@inlined
def set_handle(node: Record, terms: Terms, row: int, handle: int) -> None:
    start = node.base + row * node.width
    for first in range(0, node.width, LANES):
        fill_indices(terms.handles, start + first, handle, node.width - first)


@inlined
def handle_of(node: Record, terms: Terms, row: int) -> int:
    return load_index(terms.handles, node.base + row * node.width)
