"""A row's terms through the weights of a LINEAR or SUM node, and its rest through their magnitudes.

Each tap adds only the terms that it has, and only from the lanes that move at all. After a
rectifier, that is about half of them. The words are those of `terms.py`.
"""

import numpy as np

from roitest.arrays import Floats, Indices
from roitest.engine.access import TILE, Reads, Record, is_consecutive, padded, read, tap_address
from roitest.engine.jit import inlined, pasted, routine
from roitest.engine.lanes import (
    HAS_WIDE_REGISTERS,
    LANES,
    Lanes,
    bits,
    count_bits,
    load,
    load_index,
    load_spread,
    lowest_bit,
    magnitude,
    multiply_add,
    pointer,
    spread,
    store,
    store_index,
)
from roitest.engine.terms import (
    Draft,
    Terms,
    add_weighted,
    count_of,
    handle_at,
    has_rest,
    has_terms,
    include,
    length_of,
    rest_at,
    target_of,
    term_at,
)
from roitest.engine.weights import CHANGES, RADII, weigh
from roitest.graph.nodes import ZERO

# So many of a tap's lanes are marked as live in one integer.
_MARKED = 64


@inlined
def sum_terms(
    node: Record, reads: Reads, numbers: Floats, terms: Terms, row: int, draft: Draft
) -> bool:
    """Fill an open draft for a SUM. Was there room?"""
    for tap in range(node.taps):
        address, consecutive = tap_address(node, reads, row, tap), is_consecutive(reads, tap)
        if not include(terms, draft, handle_at(terms, address)):
            return False
        weights = node.weights + row * node.weights_row + tap * node.weights_tap
        for first in range(0, draft.length, LANES):
            weight = read(numbers, weights + first * node.weights_lane, node.weights_lane > 0)
            rest = add_weighted(terms, first, address + first * consecutive, consecutive, weight)
            at = draft.place + first
            store(terms.values, at, multiply_add(magnitude(weight), rest, load(terms.values, at)))
    return True


@pasted
def multiply_common(
    node: Record,
    reads: Reads,
    numbers: Floats,
    values: Floats,
    terms: Terms,
    rows: Indices,
    counting: Indices,
    tables: Indices,
    out: Floats,
) -> bool:
    """The rests and parabolas of a LINEAR's rows. Returns False, and does nothing, if all are 0.

    Every row has those two, so the rows of a tile can share each load of weights.

    Args:
        values: `terms.values`, as an array.
        counting: 0, 1, 2, ... for each of the rows.
        tables: Room for two tables of a tile's taps.
        out: Room for a tile of rests, and then one of parabolas.
    """
    taps, length, is_needed = node.taps, padded(node.width), bool(node.follows_curve)
    rests, parabolas = pointer(tables), pointer(tables[TILE * taps :])
    for i in range(len(rows)):
        for tap in range(taps):
            address = tap_address(node, reads, load_index(rows, i), tap)
            source = handle_at(terms, address)
            rest = rest_at(terms, source, address)
            store_index(rests, i * taps + tap, rest if has_rest(terms, source) else ZERO)
            parabola = rest + length_of(terms, source) if has_terms(source) else ZERO
            store_index(parabolas, i * taps + tap, parabola)
            is_needed |= has_rest(terms, source)
    if is_needed:
        weigh(node, Reads(reads.runs, rests), numbers, RADII, counting, rows, values, out, length)
    if node.follows_curve:
        out = out[TILE * length :]
        weigh(
            node,
            Reads(reads.runs, parabolas),
            numbers,
            CHANGES,
            counting,
            rows,
            values,
            out,
            length,
        )
    return is_needed


@inlined
def take_common(node: Record, terms: Terms, draft: Draft, common: Floats, i: int) -> None:
    """Give a draft what `multiply_common` computed for its i-th row."""
    for first in range(0, draft.length, LANES):
        store(terms.values, draft.place + first, load(common, i * draft.length + first))
        if node.follows_curve:
            parabola = load(common, (TILE + i) * draft.length + first)
            store(terms.values, term_at(draft, 0) + first, parabola)


@routine
def multiply_kinks(
    node: Record, reads: Reads, numbers: Floats, terms: Terms, row: int, draft: Draft
) -> int:
    """Add the kinks to an open draft for a LINEAR.

    Returns the multiply-adds that it took, or −1 if there was no room.
    """
    values, depth, work = terms.values, 0, 0
    for tap in range(node.taps):
        address, run = tap_address(node, reads, row, tap), load_index(reads.runs, tap)
        source, depth = handle_at(terms, address), depth + run
        count = count_of(terms, source)
        if count <= 1:
            continue
        if not include(terms, draft, source):
            return -1
        for start in range(0, run, _MARKED):
            live = _moving_lanes(values, address + start, min(run - start, _MARKED))
            slab = node.weights + (depth - run + start) * LANES
            at = rest_at(terms, source, address) + start
            arguments, first = (terms, source, at, slab, node.depth, live, numbers), 0
            while HAS_WIDE_REGISTERS and first + 4 * LANES <= draft.length:
                _multiply(first, np.int64(4), *arguments)
                first += 4 * LANES
            if HAS_WIDE_REGISTERS and first + 2 * LANES <= draft.length:
                _multiply(first, np.int64(2), *arguments)
                first += 2 * LANES
            while first < draft.length:
                _multiply(first, np.int64(1), *arguments)
                first += LANES
            work += count * (count_bits(live) + 4) * draft.length
    return work


@inlined
def _moving_lanes(memory: Floats, radii: int, count: int) -> int:
    """A bit for each of so many radii that is not zero."""
    still = 0
    for first in range(0, count, LANES):
        still |= bits(spread(0.0) >= load(memory, radii + first)) << first
    return ~still & (-1 if count == _MARKED else (1 << count) - 1)


@inlined
def _multiply(
    first: int,
    vectors: np.int64,
    terms: Terms,
    source: int,
    at: int,
    slab: int,
    depth: int,
    live: int,
    numbers: Floats,
) -> None:
    """Add a source's kinks, times their weights, to the draft's terms from the lane `first` on.

    Four kinks share each load of weights. If fewer are left, the last is computed again.

    Args:
        vectors: How many of each term: 1, 2 or 4. Their sums are `a`, `b`, `c` and `d`.
        at: Where the rest of the first lane that is read lies in `terms.values`.
        slab: Where its weights for the first vector lie in `numbers`; see `weights._multiply`.
        depth: The node's.
        live: A bit for each lane to be read.
    """
    values, last, length = terms.values, count_of(terms, source) - 1, length_of(terms, source)
    weights, apart = slab + first * depth, LANES * depth
    for term in range(1, last + 1, 4):
        block = term, min(term + 1, last), min(term + 2, last), min(term + 3, last)
        x0, x1 = at + (block[0] + 1) * length, at + (block[1] + 1) * length
        x2, x3 = at + (block[2] + 1) * length, at + (block[3] + 1) * length
        targets = (
            *(target_of(terms, source, block[0]), target_of(terms, source, block[1])),
            *(target_of(terms, source, block[2]), target_of(terms, source, block[3])),
        )
        a = b = c = d = _loaded(values, targets, first)
        if vectors > 1:
            b = _loaded(values, targets, first + LANES)
        if vectors > 2:
            c = _loaded(values, targets, first + 2 * LANES)
            d = _loaded(values, targets, first + 3 * LANES)
        lanes = live
        while lanes:
            k, lanes = lowest_bit(lanes), lanes & (lanes - 1)
            x = (
                *(load_spread(values, x0 + k), load_spread(values, x1 + k)),
                *(load_spread(values, x2 + k), load_spread(values, x3 + k)),
            )
            a = _accumulated(a, x, load(numbers, weights + k * LANES))
            if vectors > 1:
                b = _accumulated(b, x, load(numbers, weights + k * LANES + apart))
            if vectors > 2:
                c = _accumulated(c, x, load(numbers, weights + k * LANES + 2 * apart))
                d = _accumulated(d, x, load(numbers, weights + k * LANES + 3 * apart))
        _store(values, targets, first, a)
        if vectors > 1:
            _store(values, targets, first + LANES, b)
        if vectors > 2:
            _store(values, targets, first + 2 * LANES, c)
            _store(values, targets, first + 3 * LANES, d)


@inlined
def _loaded(values: Floats, targets: tuple[int, ...], first: int) -> tuple[Lanes, ...]:
    return (
        *(load(values, targets[0] + first), load(values, targets[1] + first)),
        *(load(values, targets[2] + first), load(values, targets[3] + first)),
    )


@inlined
def _accumulated(sums: tuple[Lanes, ...], x: tuple[Lanes, ...], weight: Lanes) -> tuple[Lanes, ...]:
    return (
        *(multiply_add(x[0], weight, sums[0]), multiply_add(x[1], weight, sums[1])),
        *(multiply_add(x[2], weight, sums[2]), multiply_add(x[3], weight, sums[3])),
    )


@inlined
def _store(values: Floats, targets: tuple[int, ...], first: int, sums: tuple[Lanes, ...]) -> None:
    for i in range(4):
        store(values, targets[i] + first, sums[i])
