"""The kernels for nodes whose lanes do not mix.

The arguments that they share are explained in `kernels.evaluate`. A row's lanes are worked on a
vector at a time, and `first` is the first lane of that vector.
"""

from roitest.arrays import Floats, Indices
from roitest.engine.access import Record, read, read_band, write_band
from roitest.engine.jit import inlined, routine
from roitest.engine.lanes import (
    LANES,
    Lanes,
    all_set,
    load,
    load_index,
    magnitude,
    multiply_add,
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


@inlined
def _weight(node: Record, numbers: Floats, row: int, tap: int, first: int) -> Lanes:
    at = node.weights + row * node.weights_row + tap * node.weights_tap
    return read(numbers, at + first * node.weights_lane, node.weights_lane > 0)


@routine
def combine(
    node: Record,
    indices: Indices,
    numbers: Floats,
    memory: Floats,
    plane: int,
    terms: Terms,
    rows: Indices,
) -> None:
    """SUM, MAX and PRODUCT. For a sum, |Σ weight · error| ≤ Σ |weight| · radius."""
    zero = spread(0.0)
    for i in range(len(rows)):
        row = load_index(rows, i)
        store_index(terms.cursor, STREAMS, 0)
        handle = inherit(node, indices, terms, row) if plane != 0 else COLLAPSED
        inherited = count_of(terms, handle)
        for first in range(0, node.width, LANES):
            centre = slope = radius = square = winner = zero
            held = (zero, zero, zero)
            for tap in range(node.taps):
                band = _tap_band(node, indices, memory, plane, row, tap, first)
                if node.kind == Kind.SUM:
                    weight = _weight(node, numbers, row, tap, first)
                    centre = multiply_add(weight, band[0], centre)
                    slope = multiply_add(weight, band[1], slope)
                    radius = multiply_add(magnitude(weight), band[2], radius)
                elif node.kind == Kind.MAX:
                    if tap > 0:
                        band, keeps, settled = enclose_max((centre, slope, radius), band)
                        challenger = where(settled, spread(float(tap)), spread(-1.0))
                        winner = where(keeps, winner, challenger)
                    centre, slope, radius = band
                elif tap % 2 == 0:
                    held = band
                else:
                    parts = product_parts(held, band)
                    centre, slope = centre + parts[0], slope + parts[1]
                    square, radius = square + parts[2], radius + parts[3]
            at = node.bias + row * node.bias_row + first * node.bias_lane
            centre = centre + read(numbers, at, node.bias_lane > 0)
            result = enclose_parabola(centre, slope, square, radius)
            write_band(
                memory, plane, node.base + row * node.width + first, result, node.width - first
            )
            if handle > 0:
                _carry(node, indices, numbers, terms, row, handle, inherited, first, winner)
            if handle != COLLAPSED and not all_set(winner >= zero):
                handle = spawn(node, terms, row, handle, first, where(winner >= zero, zero, radius))
        if plane != 0:
            handle = total(node, terms, memory, plane, row, handle) if handle > 0 else handle
            set_handle(node, terms, row, handle)


@routine
def _carry(
    node: Record,
    indices: Indices,
    numbers: Floats,
    terms: Terms,
    row: int,
    handle: int,
    inherited: int,
    first: int,
    winner: Lanes,
) -> None:
    """Terms go through a sum's weights, or come from the tap that wins a maximum throughout.

    Args:
        row: The row whose terms are written.
        handle: That row's entry.
        inherited: How many of its terms come from its taps, each with a stream.
        first: The first lane of the vector to write.
        winner: For a maximum, the tap that wins in each lane, or −1 if none does.
    """
    for term in range(inherited):
        value = spread(0.0)
        for tap in range(node.taps):
            at = load_index(terms.streams, term * node.taps + tap)
            if at == 0:
                continue
            consecutive = _is_consecutive(node, indices, tap)
            part = read(terms.values, at + first * consecutive, consecutive)
            if node.kind == Kind.SUM:
                value = multiply_add(_weight(node, numbers, row, tap, first), part, value)
            else:
                value = where(spread(0.0) >= magnitude(winner - spread(float(tap))), part, value)
        store(terms.values, place_of(terms, handle, term) + first, value)


@routine
def rectify(node: Record, memory: Floats, plane: int, terms: Terms, rows: Indices) -> None:
    """max(y, leak · y), in place. A lane that switches gives up its terms for one new one."""
    zero, leak = spread(0.0), spread(node.leak)
    for i in range(len(rows)):
        row = load_index(rows, i)
        before = handle = handle_of(node, terms, row) if plane != 0 else COLLAPSED
        for first in range(0, node.width, LANES):
            at = node.base + row * node.width + first
            band = read_band(memory, plane, at, node.width > 1)
            leaked = (leak * band[0], leak * band[1], magnitude(leak) * band[2])
            band, passes, settled = enclose_max(band, leaked)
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
