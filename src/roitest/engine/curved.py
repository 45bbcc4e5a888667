"""The kernels for curved nodes: products, variances and smooth functions.

The arguments that they share are explained in `kernels.evaluate`. A row's lanes are worked on a
vector at a time, and `first` is the first lane of that vector.
"""

import numpy as np

from roitest.arrays import Floats, Indices
from roitest.engine.access import (
    Reads,
    Record,
    is_consecutive,
    lane_address,
    scale_and_shift,
    tap_band,
    write,
    write_band,
)
from roitest.engine.jit import inlined, routine
from roitest.engine.lanes import LANES, Lanes, lane, load, load_index, magnitude, spread, store
from roitest.engine.rules import (
    SLACK,
    Band,
    Parts,
    hard_swish_parts,
    product_parts,
    smooth_parts,
    variance_parts,
)
from roitest.engine.terms import (
    Draft,
    Terms,
    add_weighted,
    include_taps,
    term_at,
)
from roitest.graph.nodes import Kind


@routine
def curved_bands(
    node: Record,
    reads: Reads,
    numbers: Floats,
    memory: Floats,
    plane: int,
    terms: Terms,
    rows: Indices,
) -> None:
    """PRODUCT, HARD_SWISH, VARIANCE and SMOOTH, for rows that are to have no terms."""
    width, arguments = node.width, (node, reads, numbers, memory, plane, terms)
    for i in range(len(rows)):
        row = load_index(rows, i)
        for first in range(0, width, LANES):
            centre, slope, parabola, rest = _curved(row, first, np.False_, *arguments)
            band = centre, slope, magnitude(parabola) + rest
            write_band(memory, plane, node.base + row * width + first, band, width - first)


@routine
def curved_terms(
    node: Record,
    reads: Reads,
    numbers: Floats,
    memory: Floats,
    plane: int,
    terms: Terms,
    row: int,
    draft: Draft,
) -> bool:
    """Fill an open draft for one of their rows, and write its mid-lines. Was there room?"""
    values, width = terms.values, node.width
    arguments = node, reads, numbers, memory, plane, terms
    if not include_taps(node, reads, terms, row, draft):
        return False
    for first in range(0, width, LANES):
        centre, slope, parabola, rest = _curved(row, first, np.True_, *arguments)
        write(memory, node.base + row * width + first, centre, width - first)
        write(memory, node.base + row * width + first + plane, slope, width - first)
        store(values, draft.place + first, rest)
        store(values, term_at(draft, 0) + first, load(values, term_at(draft, 0) + first) + parabola)
    return True


@inlined
def _curved(
    row: int,
    first: int,
    has_draft: np.bool,
    node: Record,
    reads: Reads,
    numbers: Floats,
    memory: Floats,
    plane: int,
    terms: Terms,
) -> tuple[Lanes, Lanes, Lanes, Lanes]:
    """A vector's centre, slope, own parabola and rest. The taps' terms go to the draft, if any."""
    kind, taps, scale = node.kind, node.taps, spread(1.0)
    centre = slope = square = rest = shift = mean_centre = mean_slope = spread(0.0)
    if kind == Kind.VARIANCE:  # the mean comes first, so that a large one costs no digits
        for tap in range(taps):
            x = tap_band(node, reads, memory, plane, row, tap, first)
            mean_centre, mean_slope = mean_centre + x[0], mean_slope + x[1]
        scale = scale / spread(float(taps))
        mean_centre, mean_slope = scale * mean_centre, scale * mean_slope
    elif kind != Kind.SMOOTH:
        scale, shift = scale_and_shift(node, numbers, first)
    place = node, reads, terms, row, first, has_draft
    for tap in range(0, taps, 2 if kind == Kind.PRODUCT else 1):
        x = tap_band(node, reads, memory, plane, row, tap, first)
        if kind == Kind.PRODUCT:
            y = tap_band(node, reads, memory, plane, row, tap + 1, first)
            parts = product_parts(x, y)
            rest = rest + _carry(tap + 1, scale * x[0], y[2], *place)
        elif kind == Kind.VARIANCE:
            parts = variance_parts((x[0] - mean_centre, x[1] - mean_slope, x[2]))
        elif kind == Kind.HARD_SWISH:
            parts = hard_swish_parts(x, node.low, node.high)
        else:
            parts = _smooth(node, terms.scratch, x, min(node.width - first, LANES))
        centre, slope, square = centre + parts[0], slope + parts[1], square + parts[2]
        rest = rest + (magnitude(scale) * parts[4] + _carry(tap, scale * parts[3], x[2], *place))
    parabola = scale * square * spread(0.5)  # τ² = (1 + ε) / 2
    slack = (magnitude(parabola) + rest) * spread(SLACK)
    return scale * centre + shift + parabola, scale * slope, parabola, rest + slack


@inlined
def _carry(
    tap: int,
    weight: Lanes,
    radius: Lanes,
    node: Record,
    reads: Reads,
    terms: Terms,
    row: int,
    first: int,
    has_draft: np.bool,
) -> Lanes:
    """What a tap's error, of this radius and times this weight, adds to the rest."""
    if has_draft:
        address = lane_address(node, reads, row, tap, first)
        radius = add_weighted(terms, first, address, is_consecutive(reads, tap), weight)
    return magnitude(weight) * radius


@inlined
def _smooth(node: Record, scratch: Floats, x: Band, count: int) -> Parts:
    """For so many lanes, one at a time."""
    for i in range(count):
        parts = smooth_parts(
            node.function, node.exponent, lane(x[0], i), lane(x[1], i), lane(x[2], i)
        )
        for k in range(len(parts)):
            scratch[k * LANES + i] = parts[k]
    return (
        *(load(scratch, 0), load(scratch, LANES), load(scratch, 2 * LANES)),
        *(load(scratch, 3 * LANES), load(scratch, 4 * LANES)),
    )
