"""The kernels for MAX nodes: their bands, and the terms of `terms.py`."""

import math

from roitest.arrays import Floats, Indices
from roitest.engine.access import (
    Reads,
    Record,
    is_consecutive,
    lane_address,
    tap_band,
    write_band,
)
from roitest.engine.following import follow, write_lane
from roitest.engine.jit import inlined, routine
from roitest.engine.lanes import (
    LANES,
    Lanes,
    bits,
    first_lanes,
    lane,
    load_index,
    lowest_bit,
    magnitude,
    spread,
    store,
    where,
)
from roitest.engine.rules import Band, enclose_max
from roitest.engine.terms import (
    MOST_SORTED,
    Draft,
    Terms,
    add_weighted,
    count_of,
    handle_at,
    include,
    include_taps,
    length_of,
    rest_at,
    target_of,
)

# A maximum that more taps than this may win keeps only its band.
MOST_RIVALS = 9


@routine
def maximum_bands(node: Record, reads: Reads, memory: Floats, plane: int, rows: Indices) -> None:
    for i in range(len(rows)):
        row = load_index(rows, i)
        for first in range(0, node.width, LANES):
            band, _ = _largest_band(node, reads, memory, plane, row, first)
            write_band(
                memory, plane, node.base + row * node.width + first, band, node.width - first
            )


@inlined
def _largest_band(
    node: Record, reads: Reads, memory: Floats, plane: int, row: int, first: int
) -> tuple[Band, Lanes]:
    """A vector of a MAX, and for each lane the tap that wins throughout, or −1."""
    band, winner = tap_band(node, reads, memory, plane, row, 0, first), spread(0.0)
    for tap in range(1, node.taps):
        band, keeps, settled = enclose_max(
            band, tap_band(node, reads, memory, plane, row, tap, first)
        )
        winner = where(keeps, winner, where(settled, spread(float(tap)), spread(-1.0)))
    return band, winner


@routine
def maximum_terms(
    node: Record, reads: Reads, memory: Floats, plane: int, terms: Terms, row: int, draft: Draft
) -> bool:
    """Fill an open draft for a MAX whose band is in memory. Was there room?"""
    zero, is_small = spread(0.0), node.taps <= MOST_RIVALS
    if is_small and not include_taps(node, reads, terms, row, draft):
        return False
    for first in range(0, node.width, LANES):
        band, winner = _largest_band(node, reads, memory, plane, row, first)
        is_real, rest = first_lanes(node.width - first), band[2]
        lanes = bits(is_real & (winner >= zero))
        while lanes:
            tap = int(lane(winner, lowest_bit(lanes)))
            wins = is_real & (zero >= magnitude(winner - spread(float(tap))))
            lanes &= ~bits(wins)
            consecutive = is_consecutive(reads, tap)
            address = lane_address(node, reads, row, tap, first)
            if not (is_small or include(terms, draft, handle_at(terms, address))):
                return False
            weight = where(wins, spread(1.0), zero)
            rest = where(wins, add_weighted(terms, first, address, consecutive, weight), rest)
        store(terms.values, draft.place + first, rest)
        lanes = bits(is_real) & ~bits(winner >= zero)
        while lanes:
            i, lanes = lowest_bit(lanes), lanes & (lanes - 1)
            _follow_rivals(node, reads, memory, plane, terms, row, draft, first + i)
    return True


@inlined
def _follow_rivals(
    node: Record,
    reads: Reads,
    memory: Floats,
    plane: int,
    terms: Terms,
    row: int,
    draft: Draft,
    number: int,
) -> None:
    """The lane of this number in a MAX, tap by tap, as max(p, q) = q + max(p − q, 0).

    Errors in p and q move their maximum by at most the larger of the two. If there are too many
    rivals or terms, the lane keeps its band.
    """
    floor, rivals = -math.inf, 0
    for tap in range(node.taps):
        at = lane_address(node, reads, row, tap, number)
        low = memory[at] - abs(memory[at + plane]) - memory[at + 2 * plane]
        if not math.isfinite(low):
            return
        floor = max(floor, low)
    for tap in range(node.taps if node.taps > MOST_RIVALS else 0):
        at = lane_address(node, reads, row, tap, number)
        if _may_reach(memory, plane, at, floor):
            rivals += 1
            if rivals > MOST_RIVALS or not include(terms, draft, handle_at(terms, at)):
                return
    if count_of(terms, draft.handle) > MOST_SORTED:
        return
    centre, slope, rest, is_first = 0.0, 0.0, 0.0, True
    for tap in range(node.taps):
        at = lane_address(node, reads, row, tap, number)
        if not _may_reach(memory, plane, at, floor):
            continue
        rest = max(rest, terms.values[rest_at(terms, handle_at(terms, at), at)])
        if not is_first:
            _add_lane(terms, draft, number, at, -1.0)
            lead = centre - memory[at], slope - memory[at + plane], rest
            centre, slope, rest = follow(node, terms, draft, number, lead, 0.0, 1.0)
        _add_lane(terms, draft, number, at, 1.0)
        centre, slope, is_first = centre + memory[at], slope + memory[at + plane], False
    at = node.base + row * node.width + number
    write_lane(memory, plane, at, terms, draft, number, (centre, slope, rest))


@inlined
def _may_reach(memory: Floats, plane: int, at: int, floor: float) -> bool:
    return bool(memory[at] + abs(memory[at + plane]) + memory[at + 2 * plane] >= floor)


@inlined
def _add_lane(terms: Terms, draft: Draft, number: int, address: int, sign: float) -> None:
    """Add the terms of the lane at an address to those of the draft's lane of this number."""
    source = handle_at(terms, address)
    for term in range(count_of(terms, source)):
        size = terms.values[rest_at(terms, source, address) + (term + 1) * length_of(terms, source)]
        terms.values[target_of(terms, source, term) + number] += sign * size
