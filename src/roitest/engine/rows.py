"""Finishes each row of a tile: its radii, its terms, its rectifier and its handle.

The arguments are explained in `kernels.evaluate`, and the words in `terms.py`.
"""

import math

from roitest.arrays import Floats, Indices
from roitest.engine.access import TILE, Reads, Record, tap_address, write
from roitest.engine.curved import curved_bands, curved_terms
from roitest.engine.jit import inlined, pasted
from roitest.engine.lanes import (
    LANES,
    bits,
    first_lanes,
    lane_sum,
    load,
    load_index,
    magnitude,
    pointer,
    spread,
    store_index,
    where,
)
from roitest.engine.maxima import maximum_terms
from roitest.engine.rectifiers import rectify_bands, rectify_terms
from roitest.engine.snapping import HARMLESS, simplify
from roitest.engine.term_weights import multiply_common, multiply_kinks, sum_terms, take_common
from roitest.engine.terms import (
    COLLAPSED,
    EXACT,
    INCLUDED,
    Draft,
    Terms,
    commit,
    count_of,
    handle_at,
    has_terms,
    next_draft,
    open_draft,
    rest_at,
    set_exact,
    set_handle,
)
from roitest.engine.weights import RADII, weigh
from roitest.graph.nodes import Kind

# The lists of a tile, after 0, 1, 2, ...: rows that keep only their band, rows that get a draft,
# and room for two tables.
_PLAIN, _DRAFTED, _TABLES = TILE, 2 * TILE, 3 * TILE
# As multiply-adds, the bookkeeping for a draft, and for each term that it handles.
_DRAFT_COST, _TERM_COST = 2000, 80


@pasted
def finish_rows(
    node: Record,
    reads: Reads,
    numbers: Floats,
    memory: Floats,
    plane: int,
    terms: Terms,
    tile: tuple[Indices, Floats],
    rows: Indices,
) -> int:
    """Returns the multiply-adds that the terms took.

    Memory must hold the mid-lines of a LINEAR or a SUM, and the bands of a MAX.
    """
    (lists, common), radii = tile, memory[2 * plane :]
    is_linear = (node.kind == Kind.LINEAR) | (node.kind == Kind.SUM)
    plain = drafted = work = 0
    for i in range(len(rows)):
        row = load_index(rows, i)
        state = _state_of_taps(node, reads, terms, row)
        if state == EXACT and _stays_exact(node, memory, plane, terms, row, is_linear):
            set_exact(terms, node.base + row * node.width, node.width)
        elif state == COLLAPSED:
            store_index(lists, _PLAIN + plain, row)
            plain += 1
        else:
            store_index(lists, _DRAFTED + drafted, row)
            drafted += 1

    listed, has_common = lists[_DRAFTED : _DRAFTED + drafted], False
    if drafted and node.kind == Kind.LINEAR:
        counting, tables = lists[:drafted], lists[_TABLES:]
        has_common = multiply_common(
            node, reads, numbers, radii, terms, listed, counting, tables, common
        )
        work += node.follows_curve * drafted * node.cost
    bare_numbers, bare_memory = pointer(numbers), pointer(memory)
    for i in range(drafted):
        row, draft = load_index(listed, i), next_draft(node, terms)
        spent = _fill_draft(node, reads, bare_numbers, bare_memory, plane, terms, row, draft)
        if spent < 0:
            store_index(lists, _PLAIN + plain, row)
            plain += 1
            continue
        if has_common:
            take_common(node, terms, draft, common, i)
        handled = load_index(terms.cursor, INCLUDED) + 4 * count_of(terms, draft.handle)
        work += spent + _DRAFT_COST + handled * (_TERM_COST + 3 * draft.length)
        _end_draft(node, bare_memory, plane, terms, row, draft)

    listed = lists[_PLAIN : _PLAIN + plain]
    if is_linear:
        out = radii[node.base :]
        weigh(node, reads, numbers, RADII, listed, listed, radii, out, node.width)
    elif node.is_curved:
        curved_bands(node, reads, numbers, memory, plane, terms, listed)
    for i in range(plain):
        row = load_index(listed, i)
        rectify_row(node, memory, plane, row)
        set_handle(terms, node.base + row * node.width, node.width, COLLAPSED)
    return work


@inlined
def _state_of_taps(node: Record, reads: Reads, terms: Terms, row: int) -> int:
    """`EXACT` if all are. Else one's handle, or `COLLAPSED` if their terms are not worth having."""
    if not node.carries_terms:
        return COLLAPSED
    state, is_mixed = EXACT, False
    for tap in range(node.taps):
        source = handle_at(terms, tap_address(node, reads, row, tap))
        state, is_mixed = max(state, source), is_mixed | (source == COLLAPSED)
    if not (is_mixed and has_terms(state) and node.kind == Kind.LINEAR):
        return state
    # As where a skip connection, still exact, meets the wide bands from below.
    radius = rest = zero = spread(0.0)
    for tap in range(node.taps):
        address, run = tap_address(node, reads, row, tap), load_index(reads.runs, tap)
        rests = rest_at(terms, handle_at(terms, address), address)
        for first in range(0, run, LANES):
            is_read = first_lanes(run - first)
            radius = radius + where(is_read, load(terms.values, address + first), zero)
            rest = rest + where(is_read, load(terms.values, rests + first), zero)
    return state if lane_sum(radius) > (1 + HARMLESS) * lane_sum(rest) else COLLAPSED


@inlined
def _stays_exact(
    node: Record, memory: Floats, plane: int, terms: Terms, row: int, is_linear: bool
) -> bool:
    """For a row whose taps are exact. If so, it is finished here."""
    address, width = node.base + row * node.width, node.width
    zero = spread(0.0)
    if node.is_curved:
        return False
    if not is_linear:
        for first in range(0, width, LANES):
            if _has_radii(terms, address + first, width - first):
                return False
        return True
    if node.leak != 1:
        ceiling, leak = spread(node.ceiling), spread(node.leak)
        for first in range(0, width, LANES):
            centre = load(memory, address + first)
            reach = magnitude(load(memory, address + first + plane))
            settled = (magnitude(centre) >= reach) & (magnitude(centre - ceiling) >= reach)
            if bits(first_lanes(width - first)) & ~bits(settled):
                return False
        for first in range(0, width, LANES):
            centre, slope = load(memory, address + first), load(memory, address + first + plane)
            is_on, is_full = centre >= zero, centre >= ceiling
            centre = where(is_full, ceiling, where(is_on, centre, leak * centre))
            slope = where(is_full, zero, where(is_on, slope, leak * slope))
            write(memory, address + first, centre, width - first)
            write(memory, address + first + plane, slope, width - first)
    for first in range(0, width, LANES):
        # Most of a large image is exact, and pages that are only read take no memory.
        if _has_radii(terms, address + first, width - first):
            write(terms.values, address + first, zero, width - first)
    return True


@inlined
def _has_radii(terms: Terms, address: int, count: int) -> bool:
    """Other than zero, in so many lanes of a vector."""
    return bits(first_lanes(count)) & ~bits(spread(0.0) >= load(terms.values, address)) != 0


@pasted
def _fill_draft(
    node: Record,
    reads: Reads,
    numbers: Floats,
    memory: Floats,
    plane: int,
    terms: Terms,
    row: int,
    draft: Draft,
) -> int:
    """Returns the multiply-adds that it took, or −1 if there was no room."""
    if not open_draft(terms, draft):
        return -1
    if node.kind == Kind.LINEAR:
        return multiply_kinks(node, reads, numbers, terms, row, draft)
    if node.kind == Kind.SUM:
        fits = sum_terms(node, reads, numbers, terms, row, draft)
    elif node.kind == Kind.MAX:
        fits = maximum_terms(node, reads, memory, plane, terms, row, draft)
    else:
        fits = curved_terms(node, reads, numbers, memory, plane, terms, row, draft)
    return 2 * node.cost if fits else -1


@pasted
def _end_draft(
    node: Record, memory: Floats, plane: int, terms: Terms, row: int, draft: Draft
) -> None:
    address, handle = node.base + row * node.width, COLLAPSED
    if simplify(node, memory, terms, draft, address):
        for end in range(_ends(node)):
            rectify_terms(node, end == 1, memory, plane, terms, row, draft)
        handle = commit(terms, draft, address)
    else:
        rectify_row(node, memory, plane, row)
    set_handle(terms, address, node.width, handle)


@inlined
def rectify_row(node: Record, memory: Floats, plane: int, row: int) -> None:
    """For a row that is to have no terms."""
    for end in range(_ends(node)):
        rectify_bands(node, end == 1, memory, plane, row)


@inlined
def _ends(node: Record) -> int:
    """Of its rectifier: none, the one at zero, or that and a ceiling, which never comes alone."""
    return int(node.leak != 1) + int(node.ceiling < math.inf)
