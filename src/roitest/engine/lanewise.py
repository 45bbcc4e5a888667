"""The kernels for nodes whose lanes do not mix.

The arguments that they share are explained in `kernels.evaluate`. A row's lanes are worked on a
vector at a time, and `first` is the first lane of that vector.
"""

from roitest.arrays import Floats, Indices
from roitest.engine.access import Record, read, read_band, scale_and_shift, write_band
from roitest.engine.jit import inlined, routine
from roitest.engine.lanes import (
    LANES,
    Lanes,
    all_set,
    load,
    load_index,
    magnitude,
    spread,
    store,
    store_index,
    where,
)
from roitest.engine.rules import (
    Band,
    enclose_max,
    enclose_parabola,
    enclose_smooth,
    hard_swish_parts,
    product_parts,
    variance_parts,
)
from roitest.engine.terms import (
    COLLAPSED,
    EXACT,
    STREAMS,
    Terms,
    count_of,
    handle_of,
    inherit,
    place_of,
    set_handle,
    spawn,
    total,
)
from roitest.graph.nodes import Kind


@inlined
def _is_consecutive(node: Record, indices: Indices, tap: int) -> bool:
    return load_index(indices, node.runs + tap) > 1


@inlined
def _tap_band(
    node: Record, indices: Indices, memory: Floats, plane: int, row: int, tap: int, first: int
) -> Band:
    consecutive = _is_consecutive(node, indices, tap)
    at = load_index(indices, node.table + row * node.taps + tap)
    return read_band(memory, plane, at + first * consecutive, consecutive)


@routine
def products(
    node: Record,
    indices: Indices,
    numbers: Floats,
    memory: Floats,
    plane: int,
    terms: Terms,
    rows: Indices,
) -> None:
    """PRODUCT and HARD_SWISH."""
    for i in range(len(rows)):
        row = load_index(rows, i)
        for first in range(0, node.width, LANES):
            centre = slope = square = radius = spread(0.0)
            for tap in range(0, node.taps, 2):
                x = _tap_band(node, indices, memory, plane, row, tap, first)
                if node.kind == Kind.HARD_SWISH:
                    parts = hard_swish_parts(x, node.low, node.high)
                else:
                    y = _tap_band(node, indices, memory, plane, row, tap + 1, first)
                    parts = product_parts(x, y)
                centre, slope = centre + parts[0], slope + parts[1]
                square, radius = square + parts[2], radius + parts[3]
            scale, shift = scale_and_shift(node, numbers, first)
            result = enclose_parabola(
                scale * centre + shift, scale * slope, scale * square, magnitude(scale) * radius
            )
            write_band(
                memory, plane, node.base + row * node.width + first, result, node.width - first
            )
        if plane != 0:
            set_handle(node, terms, row, COLLAPSED)


@routine
def maximum(
    node: Record, indices: Indices, memory: Floats, plane: int, terms: Terms, rows: Indices
) -> None:
    """MAX. A lane takes the terms of the tap that wins throughout, or else one new term."""
    zero = spread(0.0)
    for i in range(len(rows)):
        row = load_index(rows, i)
        store_index(terms.cursor, STREAMS, 0)
        handle = inherit(node, indices, terms, row) if plane != 0 else COLLAPSED
        inherited = count_of(terms, handle)
        for first in range(0, node.width, LANES):
            band, winner = _tap_band(node, indices, memory, plane, row, 0, first), zero
            for tap in range(1, node.taps):
                rival = _tap_band(node, indices, memory, plane, row, tap, first)
                band, keeps, settled = enclose_max(band, rival)
                winner = where(keeps, winner, where(settled, spread(float(tap)), spread(-1.0)))
            write_band(
                memory, plane, node.base + row * node.width + first, band, node.width - first
            )
            for term in range(inherited if handle > 0 else 0):
                part = _winning_part(node, indices, terms, term, first, winner)
                store(terms.values, place_of(terms, handle, term) + first, part)
            if handle != COLLAPSED and not all_set(winner >= zero):
                new = where(winner >= zero, zero, band[2])
                handle = spawn(node, terms, row, handle, first, new)
        if plane != 0:
            handle = total(node, terms, memory, plane, row, handle) if handle > 0 else handle
            set_handle(node, terms, row, handle)


@inlined
def _winning_part(
    node: Record, indices: Indices, terms: Terms, stream: int, first: int, winner: Lanes
) -> Lanes:
    """A term's lanes from `first` on, each from its `winner` among the taps, or 0 if that is −1."""
    value = spread(0.0)
    for tap in range(node.taps):
        at = load_index(terms.streams, stream * node.taps + tap)
        if at != 0:
            consecutive = _is_consecutive(node, indices, tap)
            part = read(terms.values, at + first * consecutive, consecutive)
            value = where(spread(0.0) >= magnitude(winner - spread(float(tap))), part, value)
    return value


@routine
def rectify(
    node: Record, at_ceiling: bool, memory: Floats, plane: int, terms: Terms, rows: Indices
) -> None:
    """max(y, leak · y), or `at_ceiling` min(y, ceiling) = −max(−y, −ceiling), in place.

    A lane that switches gives up its terms for one new one.
    """
    zero, leak = spread(0.0), spread(0.0 if at_ceiling else node.leak)
    sign, floor = spread(-1.0 if at_ceiling else 1.0), spread(-node.ceiling if at_ceiling else 0.0)
    for i in range(len(rows)):
        row = load_index(rows, i)
        before = handle = handle_of(node, terms, row) if plane != 0 else COLLAPSED
        for first in range(0, node.width, LANES):
            at = node.base + row * node.width + first
            band = read_band(memory, plane, at, node.width > 1)
            rival = (leak * band[0] + floor, leak * band[1], magnitude(leak) * band[2])
            band, passes, settled = enclose_max((sign * band[0], sign * band[1], band[2]), rival)
            band = sign * band[0], sign * band[1], band[2]
            write_band(memory, plane, at, band, node.width - first)
            factor = where(passes, spread(1.0), where(settled, leak, zero))
            for term in range(count_of(terms, handle)):
                place = place_of(terms, handle, term) + first
                store(terms.values, place, factor * load(terms.values, place))
            if handle != COLLAPSED and not all_set(settled):
                handle = spawn(node, terms, row, handle, first, where(settled, zero, band[2]))
        if handle > 0:
            handle = total(node, terms, memory, plane, row, handle)
        if handle != before:
            set_handle(node, terms, row, handle)


@routine
def variance(
    node: Record, indices: Indices, memory: Floats, plane: int, terms: Terms, rows: Indices
) -> None:
    """VARIANCE. The mean comes first, so that a large one costs no digits."""
    zero, share = spread(0.0), spread(1.0) / spread(float(node.taps))
    for i in range(len(rows)):
        row = load_index(rows, i)
        for first in range(0, node.width, LANES):
            mean_centre = mean_slope = zero
            for tap in range(node.taps):
                band = _tap_band(node, indices, memory, plane, row, tap, first)
                mean_centre, mean_slope = mean_centre + band[0], mean_slope + band[1]
            mean_centre, mean_slope = share * mean_centre, share * mean_slope
            centre = slope = square = radius = zero
            for tap in range(node.taps):
                band = _tap_band(node, indices, memory, plane, row, tap, first)
                parts = variance_parts((band[0] - mean_centre, band[1] - mean_slope, band[2]))
                centre, slope = centre + parts[0], slope + parts[1]
                square, radius = square + parts[2], radius + parts[3]
            result = enclose_parabola(share * centre, share * slope, share * square, share * radius)
            write_band(
                memory, plane, node.base + row * node.width + first, result, node.width - first
            )
        if plane != 0:
            set_handle(node, terms, row, COLLAPSED)


@routine
def smooth(
    node: Record, indices: Indices, memory: Floats, plane: int, terms: Terms, rows: Indices
) -> None:
    """SMOOTH, one value at a time."""
    step = 1 if _is_consecutive(node, indices, 0) else 0
    for row in rows:
        for i in range(node.width):
            source, at = indices[node.table + row] + i * step, node.base + row * node.width + i
            slope = memory[source + plane] if plane != 0 else 0.0
            radius = memory[source + 2 * plane] if plane != 0 else 0.0
            band = enclose_smooth(node.function, node.exponent, memory[source], slope, radius)
            memory[at] = band[0]
            if plane != 0:
                memory[at + plane], memory[at + 2 * plane] = band[1], band[2]
                store_index(terms.handles, at, COLLAPSED)


@routine
def fill_input(
    node: Record,
    line: Floats,
    centre: float,
    half_width: float,
    memory: Floats,
    plane: int,
    terms: Terms,
    rows: Indices,
) -> None:
    """INPUT: the pixels are exactly linear in τ."""
    for row in rows:
        for i in range(row * node.width, (row + 1) * node.width):
            memory[node.base + i] = line[0, i] + line[1, i] * centre
            if plane != 0:
                memory[node.base + i + plane] = line[1, i] * half_width
                memory[node.base + i + 2 * plane] = 0.0
                store_index(terms.handles, node.base + i, EXACT)
