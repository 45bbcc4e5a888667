"""Takes one lane that may switch along its polyline, kink by kink.

Rectifiers and maxima need that for the few lanes that do not stay on one side throughout. The
words are those of `terms.py`.
"""

import math
from typing import TypeAlias

from roitest.arrays import Floats
from roitest.engine.access import (
    Record,
)
from roitest.engine.jit import inlined, routine
from roitest.engine.lanes import (
    LANES,
    bits,
    count_bits,
    load,
    load_index,
    load_spread,
    spread,
    store,
    store_index,
)
from roitest.engine.terms import (
    SORTED,
    Draft,
    Terms,
    add_kink,
    count_of,
    finest_grid,
    name_of,
    term_at,
)

Line: TypeAlias = tuple[float, float, float]
"""One lane's centre, slope and rest."""

# A crossing gets no kink if that adds less than about this share to the rest of its whole row.
HARMLESS_CROSSING = 0.1
# A kink nearer to an end of the stride than this is not worth the digits that it would cost.
_LAST_KINK = 1 - 1e-9


@routine
def follow(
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
def write_lane(
    memory: Floats, plane: int, at: int, terms: Terms, draft: Draft, number: int, line: Line
) -> None:
    radius = terms.values[draft.place + number] = line[2]
    for slot in range(count_of(terms, draft.handle)):
        radius += abs(terms.values[term_at(draft, slot) + number])
    memory[at], memory[at + plane], memory[at + 2 * plane] = line[0], line[1], radius
