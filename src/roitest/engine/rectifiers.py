"""The rectifier in which a node may end, on bands and on the terms of `terms.py`."""

from roitest.arrays import Floats
from roitest.engine.access import (
    Record,
    read_band,
    write_band,
)
from roitest.engine.following import follow, write_lane
from roitest.engine.jit import inlined
from roitest.engine.lanes import (
    LANES,
    Flags,
    bits,
    first_lanes,
    lane,
    load,
    lowest_bit,
    magnitude,
    spread,
    store,
    where,
)
from roitest.engine.rules import Band, enclose_max
from roitest.engine.terms import (
    Draft,
    Terms,
    count_of,
    term_at,
)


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
            centre, slope, new_rest = follow(node, terms, draft, first + i, line, below, above)
            write_lane(
                memory, plane, at + i, terms, draft, first + i, (centre + level, slope, new_rest)
            )
