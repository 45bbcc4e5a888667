"""Radii kept as signed terms, which is what keeps deep networks' bands narrow.

A unit that switches within a stride has a *kink*: it leaves its mid-line by a known shape ε(τ),
which is 1 at both ends of the stride and falls straight to −1 at the kink. Sent on through the
weights' magnitudes, that error would grow severalfold with each layer, though its paths mostly
cancel. So a row keeps a *term* for each kink upstream, the signed effect of its ε on every lane:

    |value − centre − slope · τ − Σ term · ε(τ)| ≤ rest,  and  radius = rest + Σ |term|.

The row is thus a polyline in τ, and an exact one while its rest is zero. Smooth functions and
products add the one shape that is no kink, the *parabola* ε = 2 · τ² − 1, which is every entry's
first term. Memory always holds the band, which is true without the terms, and a lane whose radius
is zero there has none. A row without terms is `EXACT` or `COLLAPSED`, and its rest is its radius.

This file only stores terms. Those of one kink share a *name*, in whichever row. A row's entry is
built in place, as a *draft* at the end of the thread's room, and kept by `commit`.
"""

from typing import NamedTuple

from roitest.arrays import Floats, Indices
from roitest.engine.access import Reads, Record, padded, read, tap_address, write
from roitest.engine.jit import inlined
from roitest.engine.lanes import (
    LANES,
    Lanes,
    all_set,
    bits,
    fill_indices,
    first_lanes,
    lane_sum,
    load,
    load_index,
    magnitude,
    multiply_add,
    nonzero_indices,
    spread,
    store,
    store_index,
    where,
)
from roitest.graph.nodes import ZERO

# An entry: its number of terms, the distance from a lane's address to its rest in `values`, the
# length of each term, whether its rest is above zero, and each term's name.
_COUNT, _SHIFT, _LENGTH, _HAS_REST, NAMES = range(5)
# A row's handle is where its entry starts. These two entries serve all rows that have no terms.
EXACT, COLLAPSED = 0, NAMES
FIRST_ENTRIES = (0, 0, 0, False, 0, 0, 0, True)
PARABOLA = 0
FINEST_GRID = 256
"""The names 1, 2, ... below this are those of the kinks between so many even parts of a stride."""
MOST_SORTED = 2 * FINEST_GRID
"""A row with more terms than this is not followed through a switch."""

# The slots of `Terms.cursor`. First, the thread's shares of the entries, names and values, and by
# what it divides each node's room for values.
NEXT_ENTRY, END_OF_ENTRIES, NEXT_NAME, END_OF_NAMES, FIRST_VALUE, DIVISOR = range(6)
# Then the pass's finest grid; the present node's number, and what is free of its values; and how
# many terms the draft had when it was last sorted, and how many its sources had together.
GRID, NODE, NEXT_VALUE, END_OF_VALUES, SORTED, INCLUDED = range(6, 12)

_PLACES = 2**31
MOST_DRAFTS = 2**31
"""`Terms.targets` must be cleared after so many, or their serial numbers could overflow."""


class Draft(NamedTuple):
    """The entry that a thread is building."""

    handle: int
    place: int
    """Where the rest of its first lane is in `Terms.values`. Each term follows `length` later."""
    length: int


class Terms(NamedTuple):
    """Kernels hold these as bare pointers. All threads share the first four."""

    handles: Indices
    """For each address, its row's handle."""
    entries: Indices
    """One for each row that has terms, laid end to end."""
    values: Floats
    """The plane of radii. After it, each entry's rest and terms, padded to whole vectors."""
    kinks: Floats
    """For each name, its τ, and the change of ε's slope there: 4 / (1 − τ²)."""
    cursor: Indices
    """Where the thread is, in the slots named above."""
    targets: Indices
    """For each name, the last draft to have a term for it: its serial number · 2³¹ + that term's
    place. The parabola's thus tells the present draft's serial number."""
    order: Indices
    """From place 1 on, the slots of the draft's kinks from left to right."""
    scratch: Floats
    """Room for a few vectors at each point of the finest grid."""


@inlined
def has_terms(handle: int) -> bool:
    return handle > COLLAPSED


@inlined
def handle_at(terms: Terms, address: int) -> int:
    return load_index(terms.handles, address)


@inlined
def set_handle(terms: Terms, address: int, width: int, handle: int) -> None:
    for first in range(0, width, LANES):
        fill_indices(terms.handles, address + first, handle, width - first)


@inlined
def set_exact(terms: Terms, address: int, width: int) -> None:
    """`set_handle`, but it leaves memory untouched if it can."""
    for first in range(0, width, LANES):
        if bits(first_lanes(width - first) & nonzero_indices(terms.handles, address + first)):
            fill_indices(terms.handles, address + first, EXACT, width - first)


@inlined
def count_of(terms: Terms, handle: int) -> int:
    return load_index(terms.entries, handle + _COUNT)


@inlined
def name_of(terms: Terms, handle: int, term: int) -> int:
    return load_index(terms.entries, handle + NAMES + term)


@inlined
def length_of(terms: Terms, handle: int) -> int:
    """The distance in `values` from the rest to the first term, and from each term to the next."""
    return load_index(terms.entries, handle + _LENGTH)


@inlined
def rest_at(terms: Terms, handle: int, address: int) -> int:
    """Where in `values` the rest of the lane at this address is."""
    return address + load_index(terms.entries, handle + _SHIFT)


@inlined
def has_rest(terms: Terms, handle: int) -> bool:
    return load_index(terms.entries, handle + _HAS_REST) != 0


@inlined
def term_at(draft: Draft, slot: int) -> int:
    """Where in `values` one of the draft's terms starts."""
    return draft.place + (slot + 1) * draft.length


@inlined
def begin_node(node: Record, number: int, terms: Terms) -> None:
    """Turn to the node's room for terms, unless this thread has already done some of its rows."""
    if load_index(terms.cursor, NODE) != number:
        base, divisor = load_index(terms.cursor, FIRST_VALUE), load_index(terms.cursor, DIVISOR)
        store_index(terms.cursor, NODE, number)
        store_index(terms.cursor, NEXT_VALUE, base + padded(node.term_base // divisor))
        store_index(
            terms.cursor, END_OF_VALUES, base + (node.term_base + node.term_room) // divisor
        )


@inlined
def finest_grid(node: Record, terms: Terms) -> int:
    """For this node in this pass. A row with more terms than that is snapped to it."""
    return int(max(load_index(terms.cursor, GRID) >> node.halvings, 1))


@inlined
def next_draft(node: Record, terms: Terms) -> Draft:
    """Where the next one would lie. Nothing is written yet."""
    cursor = terms.cursor
    return Draft(load_index(cursor, NEXT_ENTRY), load_index(cursor, NEXT_VALUE), padded(node.width))


@inlined
def open_draft(terms: Terms, draft: Draft) -> bool:
    """Give it a rest and a parabola of zeros. Was there room?"""
    if not _has_room(terms, draft, 1):
        return False
    store_index(terms.entries, draft.handle + _COUNT, 1)
    store_index(terms.entries, draft.handle + NAMES, PARABOLA)
    store_index(terms.cursor, SORTED, 1)
    store_index(terms.cursor, INCLUDED, 0)
    terms.targets[PARABOLA] = _serial(terms) + _PLACES + term_at(draft, 0)
    _clear(terms, draft.place, term_at(draft, 1))
    return True


@inlined
def _serial(terms: Terms) -> int:
    return int(terms.targets[PARABOLA] & -_PLACES)


@inlined
def _has_room(terms: Terms, draft: Draft, count: int) -> bool:
    """For so many terms in all."""
    return (draft.handle + NAMES + count <= load_index(terms.cursor, END_OF_ENTRIES)) & (
        term_at(draft, count) <= load_index(terms.cursor, END_OF_VALUES)
    )


@inlined
def _clear(terms: Terms, start: int, end: int) -> None:
    zeros = opaque_zeros(terms)
    for at in range(start, end, LANES):
        store(terms.values, at, zeros)


@inlined
def opaque_zeros(terms: Terms) -> Lanes:
    """A loop that stores plain zeros is compiled to a call of memset, which is slow for so few."""
    return load(terms.values, ZERO)


@inlined
def include(terms: Terms, draft: Draft, source: int) -> bool:
    """Give the draft a term, zero if it is new, for each of a source's. Was there room?"""
    if count_of(terms, source) <= 1:
        return True
    before = count = count_of(terms, draft.handle)
    if not _has_room(terms, draft, count + count_of(terms, source)):
        return False
    serial = _serial(terms)
    store_index(
        terms.cursor, INCLUDED, load_index(terms.cursor, INCLUDED) + count_of(terms, source)
    )
    for term in range(1, count_of(terms, source)):
        # Written without a branch, which the processor could not foresee.
        name = name_of(terms, source, term)
        is_new = terms.targets[name] < serial
        terms.targets[name] = max(terms.targets[name], (serial + term_at(draft, count)) * is_new)
        store_index(terms.entries, draft.handle + NAMES + count, name)
        count += is_new
    store_index(terms.entries, draft.handle + _COUNT, count)
    _clear(terms, term_at(draft, before), term_at(draft, count))
    return True


@inlined
def include_taps(node: Record, reads: Reads, terms: Terms, row: int, draft: Draft) -> bool:
    """`include` all that a row reads. Was there room?"""
    for tap in range(node.taps):
        if not include(terms, draft, handle_at(terms, tap_address(node, reads, row, tap))):
            return False
    return True


@inlined
def target_of(terms: Terms, source: int, term: int) -> int:
    """Where the draft's term starts for one of a source that it includes."""
    return int(terms.targets[name_of(terms, source, term)] & (_PLACES - 1))


@inlined
def add_weighted(terms: Terms, first: int, address: int, consecutive: bool, weight: Lanes) -> Lanes:
    """Add to a vector of the draft the terms at an address, times a weight. Returns their rest.

    The draft must include their row.
    """
    values, source = terms.values, handle_at(terms, address)
    at, length = rest_at(terms, source, address), length_of(terms, source)
    for term in range(count_of(terms, source)):
        target = target_of(terms, source, term) + first
        size = read(values, at + (term + 1) * length, consecutive)
        store(values, target, multiply_add(weight, size, load(values, target)))
    return read(values, at, consecutive)


@inlined
def add_kink(terms: Terms, draft: Draft, at: float) -> int:
    """A term of zeros for a new kink at this τ. Returns its slot, or 0 if there is no room."""
    name, slot = load_index(terms.cursor, NEXT_NAME), count_of(terms, draft.handle)
    if name >= load_index(terms.cursor, END_OF_NAMES) or not _has_room(terms, draft, slot + 1):
        return 0
    terms.kinks[2 * name], terms.kinks[2 * name + 1] = at, 4 / ((1 - at) * (1 + at))
    store_index(terms.cursor, NEXT_NAME, name + 1)
    store_index(terms.entries, draft.handle + NAMES + slot, name)
    store_index(terms.entries, draft.handle + _COUNT, slot + 1)
    terms.targets[name] = _serial(terms) + term_at(draft, slot)
    _clear(terms, term_at(draft, slot), term_at(draft, slot + 1))
    return slot


@inlined
def name_grid(terms: Terms, draft: Draft, grid: int) -> None:
    """From now on, the draft's kinks are those between `grid` even parts. It had no fewer."""
    apart = FINEST_GRID // grid
    for slot in range(1, grid):
        store_index(terms.entries, draft.handle + NAMES + slot, slot * apart)
    store_index(terms.entries, draft.handle + _COUNT, grid)
    store_index(terms.cursor, SORTED, 1)


@inlined
def write_radii(terms: Terms, draft: Draft, address: int, width: int) -> tuple[float, float]:
    """Complete the band of the draft's row. Returns Σ |term| and the rest, over all the lanes."""
    values, (_, place, length) = terms.values, draft
    end = term_at(draft, count_of(terms, draft.handle))
    all_terms = all_rests = zero = spread(0.0)
    if width < length:  # the padding holds whatever lay beside the sources
        is_real = first_lanes(width + LANES - length)
        for at in range(place + length - LANES, end, length):
            store(values, at, where(is_real, load(values, at), zero))
    for first in range(0, width, LANES):
        size, rest, at = zero, load(values, place + first), place + first + length
        while at < end:
            size, at = size + magnitude(load(values, at)), at + length
        write(values, address + first, rest + size, width - first)
        all_terms, all_rests = all_terms + size, all_rests + rest
    return lane_sum(all_terms), lane_sum(all_rests)


@inlined
def commit(terms: Terms, draft: Draft, address: int) -> int:
    """Keep the draft, less the kinks that are zero throughout. Returns the row's handle."""
    values, (handle, place, length), count = terms.values, draft, 1
    for slot in range(1, count_of(terms, handle)):
        start, target = term_at(draft, slot), term_at(draft, count)
        if _is_zero(terms, start, length):
            continue
        if count < slot:
            store_index(terms.entries, handle + NAMES + count, name_of(terms, handle, slot))
            for first in range(0, length, LANES):
                store(values, target + first, load(values, start + first))
        count += 1
    is_exact = _is_zero(terms, place, length)
    if count == 1 and _is_zero(terms, term_at(draft, 0), length):
        return EXACT if is_exact else COLLAPSED
    store_index(terms.entries, handle + _COUNT, count)
    store_index(terms.entries, handle + _SHIFT, place - address)
    store_index(terms.entries, handle + _LENGTH, length)
    store_index(terms.entries, handle + _HAS_REST, int(not is_exact))
    store_index(terms.cursor, NEXT_ENTRY, handle + NAMES + count)
    store_index(terms.cursor, NEXT_VALUE, term_at(draft, count))
    return handle


@inlined
def _is_zero(terms: Terms, start: int, length: int) -> bool:
    for at in range(start, start + length, LANES):
        if not all_set(spread(0.0) >= magnitude(load(terms.values, at))):
            return False
    return True
