"""Rectifiers and maxima on rows that have terms, or get their first.

Most lanes stay on one side throughout, and are worked on a vector at a time. The few that may
switch are *followed* along their polyline, one by one. The words are those of `terms.py`.
"""

import math
from typing import TypeAlias

from roitest.arrays import Floats
from roitest.engine.access import (
    Reads,
    Record,
    is_consecutive,
    read_band,
    tap_address,
    tap_band,
    write_band,
)
from roitest.engine.jit import inlined, routine
from roitest.engine.lanes import (
    LANES,
    Flags,
    Lanes,
    bits,
    count_bits,
    first_lanes,
    lane,
    load,
    load_index,
    load_spread,
    lowest_bit,
    magnitude,
    spread,
    store,
    store_index,
    where,
)
from roitest.engine.rules import Band, enclose_max
from roitest.engine.terms import (
    MOST_SORTED,
    SORTED,
    Draft,
    Terms,
    add_kink,
    add_weighted,
    count_of,
    finest_grid,
    handle_at,
    include,
    length_of,
    name_of,
    rest_at,
    target_of,
    term_at,
)

Line: TypeAlias = tuple[float, float, float]
"""One lane's centre, slope and rest."""

# A crossing gets no kink if that adds less than about this share to the rest of its whole row.
HARMLESS_CROSSING = 0.1
# A maximum that more taps than this may win keeps only its band.
MOST_RIVALS = 9
# A kink nearer to an end of the stride than this is not worth the digits that it would cost.
_LAST_KINK = 1 - 1e-9


@inlined
def _rectified(node: Record, at_ceiling: bool, band: Band) -> tuple[Band, Flags, Flags]:
    """max(y, leak · y), or min(y, ceiling) = −max(−y, −ceiling). The flags are `enclose_max`'s."""
    leak, sign = spread(0.0 if at_ceiling else node.leak), spread(-1.0 if at_ceiling else 1.0)
    floor = spread(-node.ceiling if at_ceiling else 0.0)
    rival = (leak * band[0] + floor, leak * band[1], magnitude(leak) * band[2])
    band, passes, settled = enclose_max((sign * band[0], sign * band[1], band[2]), rival)
    return (sign * band[0], sign * band[1], band[2]), passes, settled


@inlined
def rectify_bands(node: Record, at_ceiling: bool, memory: Floats, plane: int, row: int) -> None:
    """In place, for a row without terms."""
    width = node.width
    for first in range(0, width, LANES):
        at = node.base + row * width + first
        band, _, _ = _rectified(node, at_ceiling, read_band(memory, plane, at, width > 1))
        write_band(memory, plane, at, band, width - first)


@inlined
def rectify_terms(
    node: Record,
    at_ceiling: bool,
    memory: Floats,
    plane: int,
    terms: Terms,
    row: int,
    draft: Draft,
) -> None:
    """In place, for a draft whose band is complete."""
    values, width, zero, one = terms.values, node.width, spread(0.0), spread(1.0)
    level, below, above = (node.ceiling, 1.0, 0.0) if at_ceiling else (0.0, node.leak, 1.0)
    for first in range(0, width, LANES):
        at, rest = node.base + row * width + first, load(values, draft.place + first)
        before = read_band(memory, plane, at, True)
        band, passes, settled = _rectified(node, at_ceiling, before)
        write_band(memory, plane, at, band, width - first)
        # Where the rest is most of what moves, the band's own rule is narrower.
        is_followed = magnitude(before[1]) + before[2] >= rest + rest
        is_real = first_lanes(width - first)
        factor = where(is_followed, one, zero)
        factor = where(passes, one, where(settled, spread(0.0 if at_ceiling else below), factor))
        for slot in range(count_of(terms, draft.handle)):
            place = term_at(draft, slot) + first
            store(values, place, factor * load(values, place))
        kept = where(settled, magnitude(factor) * rest, band[2])
        store(values, draft.place + first, where(is_real, kept, zero))
        lanes = bits(is_followed & is_real) & ~bits(settled)
        while lanes:
            i, lanes = lowest_bit(lanes), lanes & (lanes - 1)
            line = lane(before[0], i) - level, lane(before[1], i), lane(rest, i)
            centre, slope, new_rest = _follow(node, terms, draft, first + i, line, below, above)
            _write_lane(
                memory, plane, at + i, terms, draft, first + i, (centre + level, slope, new_rest)
            )


@inlined
def _write_lane(
    memory: Floats, plane: int, at: int, terms: Terms, draft: Draft, number: int, line: Line
) -> None:
    radius = terms.values[draft.place + number] = line[2]
    for slot in range(count_of(terms, draft.handle)):
        radius += abs(terms.values[term_at(draft, slot) + number])
    memory[at], memory[at + plane], memory[at + 2 * plane] = line[0], line[1], radius


@routine
def _follow(
    node: Record, terms: Terms, draft: Draft, number: int, line: Line, below: float, above: float
) -> Line:
    """Replace the draft's lane of this number, x, by f(x) = x · (`above` if x > 0 else `below`).

    The parabola joins the rest, which leaves a polyline m, and |f(x) − f(m)| ≤ |f′| · rest.
    Each crossing of zero by m is a new kink or, if that gains little, is split between the kinks
    on either side of it, as in `snapping.py`.
    """
    values, kinks, length, handle = terms.values, terms.kinks, draft.length, draft.handle
    column, count = term_at(draft, 0) + number, _sort(terms, handle)
    rest = (line[2] + abs(values[column])) * max(abs(below), abs(above))
    values[column] = 0.0
    value, rise = line[0] - line[1], line[1]
    for slot in range(1, count):
        name, term = name_of(terms, handle, slot), values[column + slot * length]
        value, rise = value + term, rise + term * kinks[2 * name + 1] * (kinks[2 * name] - 1) / 2
    start = value * (above if value > 0 else below)
    left, left_slot, error = -1.0, 0, 0.0
    for i in range(1, count + 1):
        slot = load_index(terms.order, i) if i < count else 0  # 0 stands for an end of the stride
        right = kinks[2 * name_of(terms, handle, slot)] if slot else 1.0
        following = value + rise * (right - left)
        turn = values[column + slot * length] * kinks[2 * name_of(terms, handle, slot) + 1]
        values[column + slot * length] *= above if following > 0 else below
        if (value > 0) != (following > 0):
            share, change = value / (value - following), (above - below) * abs(rise)
            crossing = left + share * (right - left)
            moved, new = abs(change) * (right - left) * share * (1 - share), 0
            is_worth_it = (
                moved > HARMLESS_CROSSING * node.width * rest and abs(crossing) < _LAST_KINK
            )
            if is_worth_it and count_of(terms, handle) < 2 * finest_grid(node, terms):
                new = add_kink(terms, draft, crossing)
            if new:
                values[column + new * length] = _term(change, crossing)
            else:  # at an end, this adds zero
                error = max(error, moved)
                values[column + left_slot * length] += _term(change * (1 - share), left)
                values[column + slot * length] += _term(change * share, right)
        value, rise, left, left_slot = following, rise + turn, right, slot
    end, at_ends = value * (above if value > 0 else below), 0.0
    for slot in range(1, count_of(terms, handle)):
        at_ends += values[column + slot * length]
    centre = (start + end - math.copysign(error, above - below)) / 2 - at_ends
    return centre, (end - start) / 2, rest + error / 2


@inlined
def _term(change: float, at: float) -> float:
    """That of a kink at this τ which changes the slope by so much."""
    return change * (1 - at) * (1 + at) / 4


@inlined
def _sort(terms: Terms, handle: int) -> int:
    """Bring `terms.order` up to date, and return the draft's number of terms.

    A kink's rank is the number of kinks to its left. For so few, counting is the quickest way.
    """
    count, places = count_of(terms, handle), terms.scratch
    if load_index(terms.cursor, SORTED) == count:
        return count
    for slot in range(1, count):
        places[slot - 1] = terms.kinks[2 * name_of(terms, handle, slot)]
        store_index(terms.order, slot, 0)
    store(places, count - 1, spread(math.inf))
    for slot in range(1, count):
        place, rank = load_spread(places, slot - 1), 1
        for first in range(0, count - 1, LANES):
            rank += LANES - count_bits(bits(load(places, first) >= place))
        while load_index(terms.order, rank):  # a tie
            rank += 1
        store_index(terms.order, rank, slot)
    store_index(terms.cursor, SORTED, count)
    return count


@inlined
def largest_band(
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
    for tap in range(node.taps if is_small else 0):
        if not include(terms, draft, handle_at(terms, tap_address(node, reads, row, tap))):
            return False
    for first in range(0, node.width, LANES):
        band, winner = largest_band(node, reads, memory, plane, row, first)
        is_real, rest = first_lanes(node.width - first), band[2]
        lanes = bits(is_real & (winner >= zero))
        while lanes:
            tap = int(lane(winner, lowest_bit(lanes)))
            wins = is_real & (zero >= magnitude(winner - spread(float(tap))))
            lanes &= ~bits(wins)
            consecutive = is_consecutive(reads, tap)
            address = tap_address(node, reads, row, tap) + first * consecutive
            if not (is_small or include(terms, draft, handle_at(terms, address))):
                return False
            weight = where(wins, spread(1.0), zero)
            rest = where(
                wins, add_weighted(terms, draft, first, address, consecutive, weight), rest
            )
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
        at = tap_address(node, reads, row, tap) + number * is_consecutive(reads, tap)
        low = memory[at] - abs(memory[at + plane]) - memory[at + 2 * plane]
        if not math.isfinite(low):
            return
        floor = max(floor, low)
    for tap in range(node.taps if node.taps > MOST_RIVALS else 0):
        at = tap_address(node, reads, row, tap) + number * is_consecutive(reads, tap)
        if _may_reach(memory, plane, at, floor):
            rivals += 1
            if rivals > MOST_RIVALS or not include(terms, draft, handle_at(terms, at)):
                return
    if count_of(terms, draft.handle) > MOST_SORTED:
        return
    centre, slope, rest, is_first = 0.0, 0.0, 0.0, True
    for tap in range(node.taps):
        at = tap_address(node, reads, row, tap) + number * is_consecutive(reads, tap)
        if not _may_reach(memory, plane, at, floor):
            continue
        rest = max(rest, terms.values[rest_at(terms, handle_at(terms, at), at)])
        if not is_first:
            _add_lane(terms, draft, number, at, -1.0)
            lead = centre - memory[at], slope - memory[at + plane], rest
            centre, slope, rest = _follow(node, terms, draft, number, lead, 0.0, 1.0)
        _add_lane(terms, draft, number, at, 1.0)
        centre, slope, is_first = centre + memory[at], slope + memory[at + plane], False
    at = node.base + row * node.width + number
    _write_lane(memory, plane, at, terms, draft, number, (centre, slope, rest))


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
