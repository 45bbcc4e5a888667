"""The compiled interpreter that pushes curves through any graph.

The input is given a small radius that it does not need, the *allowance*. The network widens it
as it would any error, so at each node the radius tells how much error is harmless there: early
nodes keep a high degree and are cut at every switch, and late ones need neither.

The arguments that the routines share are explained in `evaluate_curves`. A node's rows are
computed in order, so a vector may spill into the next row, or into the spare one after the node.
"""

import math

import numpy as np

from roitest.arrays import Array, Floats, Indices
from roitest.engine.access import TILE, Record, is_consecutive, lane_address, scale_and_shift
from roitest.engine.curves import (
    CURVE_PLANES,
    MOST_DEGREE,
    Curve,
    Curves,
    Range,
    add_curve,
    choose_side,
    coefficient,
    expand,
    hard_swish,
    load_curve,
    product,
    radius_of,
    size_from,
)
from roitest.engine.jit import inlined, kernel, routine
from roitest.engine.lanes import (
    LANES,
    Lanes,
    lane,
    larger,
    load,
    magnitude,
    multiply_add,
    spread,
    store,
    where,
)
from roitest.engine.rules import SLACK, smooth_parts
from roitest.engine.unpacking import whole_reads
from roitest.engine.weights import CHANGES, RADII, VALUES, weigh
from roitest.graph.nodes import Kind

# A node drops its highest power if that adds less than this share to its radii.
NEGLIGIBLE_POWER = 0.1
# That is judged on so many of its vectors.
SAMPLES = 32
# The gates and deviations of a layer are at most about so many.
FEW_VALUES = 512
# After the planes, memory has room for a few vectors of curves.
_SLOT = CURVE_PLANES * LANES
SCRATCH = 3 * _SLOT


@kernel
def evaluate_curves(
    nodes: Array,
    indices: Indices,
    numbers: Floats,
    memory: Floats,
    plane: int,
    counting: Indices,
    degrees: Indices,
    powers: Floats,
    line: Floats,
    stride: tuple[float, float, float, float],
    tries_higher: bool,
    first: int,
    last: int,
) -> int:
    """Enclose the nodes from `first` to before `last`. Returns the multiply-adds that it took.

    Args:
        nodes: With `indices`, `numbers` and `line`, as for `kernels.evaluate`. No table is packed.
        memory: `CURVE_PLANES` planes, each `plane` long, and then `SCRATCH` more values.
        counting: 0, 1, 2, ... for the rows of the longest node.
        degrees: 2 × nodes. Each node's planes up to degrees[0] are valid. degrees[1] is the
            degree that it needed, and is kept from pass to pass.
        powers: Those of the reach, as in `Range`. They shrink with each cut.
        stride: The offset on the line at τ = 0, its change from there to τ = 1, `Range.start`
            and the allowance.
        tries_higher: Whether curved nodes start from one degree more than they last needed.
    """
    span, work = Range(powers, stride[2], memory[len(memory) - _SLOT :]), 0
    for number in range(first, last):
        node = nodes[number]
        sources, degree = indices[node.sources : node.sources + node.source_count], 1
        for source in sources:
            degree = max(degree, degrees[0, source])
        if node.is_curved:
            degree = _degree_for(node, degree, degrees[1, number] + tries_higher)
        _pad(nodes, sources, memory, plane, degrees, degree)
        if node.kind == Kind.INPUT:
            _fill_input(node, memory, plane, line, stride)
        elif node.kind == Kind.MAX:
            _maximum(node, indices, memory, plane, degree, span)
        elif node.kind == Kind.SMOOTH:
            _smooth(node, indices, memory, plane, degree, powers)
        elif node.kind == Kind.VARIANCE:
            _variance(node, indices, memory, plane, degree, powers)
        elif node.is_curved:
            _products(node, indices, numbers, memory, plane, degree, span)
        for start in range(0, node.rows, TILE):  # a tile is still in cache for its ending
            rows = counting[start : min(start + TILE, node.rows)]
            if (node.kind == Kind.LINEAR) | (node.kind == Kind.SUM):
                _weigh_planes(node, indices, numbers, memory, plane, degree, rows)
            at = node.base + start * node.width
            if node.leak != 1:
                _rectify(node, memory, plane, degree, span, at, at + len(rows) * node.width)
            if node.ceiling < math.inf:
                _cap(node, memory, plane, degree, span, at, at + len(rows) * node.width)
        work += node.rows * node.cost * (degree + 2)
        while degree > 1 and _is_negligible(node, memory, plane, degree, powers[degree]):
            _drop_power(node, memory, plane, degree, powers[degree])
            degree -= 1
        degrees[0, number] = degrees[1, number] = degree
    return work


@kernel
def restore_curves(saved: Floats, shift: float, scale: float, planes: Floats, base: int) -> None:
    """Put m(shift + scale · τ) for each saved curve m (planes × values) at `base` in `planes`."""
    count, size = saved.shape
    for k in range(count):
        out, factor = planes[k, base : base + size], math.pow(scale, max(k - 1.0, 0.0))
        for i in range(size):
            out[i] = factor * saved[k, i]
        # The binomial theorem. Plane k holds coefficient k − 1, and the radius stays as it is.
        for higher in range(k + 1, count if k else 0):
            factor *= shift * (higher - 1) / (higher - k)
            for i in range(size):
                out[i] += factor * saved[higher, i]


@inlined
def _addresses(node: Record) -> range:
    """Where each vector starts, if the node's rows are taken as one."""
    return range(node.base, node.base + node.rows * node.width, LANES)


@inlined
def _tap(node: Record, indices: Indices, plane: int, row: int, tap: int, first: int) -> Curves:
    reads = whole_reads(node, indices)
    return Curves(lane_address(node, reads, row, tap, first), plane, is_consecutive(reads, tap))


@inlined
def _slot(plane: int, number: int) -> Curves:
    return Curves(CURVE_PLANES * plane + number * _SLOT, LANES, True)


@inlined
def _degree_for(node: Record, of_sources: int, last_needed: int) -> int:
    """That with which a curved node is computed."""
    if node.kind != Kind.SMOOTH:
        return min(max(last_needed, of_sources), 2 * of_sources, MOST_DEGREE)
    # The bound on a series' remainder is loose, and would make all its powers look negligible.
    is_cheap = node.rows * node.width <= FEW_VALUES
    return MOST_DEGREE if is_cheap else min(max(last_needed, of_sources + 1), MOST_DEGREE)


@inlined
def _pad(
    nodes: Array, sources: Indices, memory: Floats, plane: int, degrees: Indices, degree: int
) -> None:
    """Give some nodes zeros for coefficients, up to this degree."""
    for source in sources:
        for k in range(degrees[0, source] + 1, degree + 1):
            for at in _addresses(nodes[source]):
                store(memory, at + (k + 1) * plane, spread(0.0))
        degrees[0, source] = degree


@inlined
def _is_negligible(node: Record, memory: Floats, plane: int, degree: int, power: float) -> bool:
    """Only a matter of speed: dropping a power is always sound."""
    size, top, radius = node.rows * node.width, spread(0.0), spread(0.0)
    for at in range(node.base, node.base + max(size - LANES, 0) + 1, (size // SAMPLES) | 7):
        top = top + magnitude(load(memory, at + (degree + 1) * plane))
        radius = radius + load(memory, at)
    excess, total = top * spread(power) - radius * spread(NEGLIGIBLE_POWER), 0.0
    for i in range(min(size, LANES)):
        total += lane(excess, i)
    return total <= 0


@routine
def _drop_power(node: Record, memory: Floats, plane: int, degree: int, power: float) -> None:
    """|coefficient · τ^degree| ≤ |coefficient| · power."""
    for at in _addresses(node):
        top = magnitude(load(memory, at + (degree + 1) * plane))
        store(memory, at, multiply_add(top, spread(power), load(memory, at)))


@inlined
def _fill_input(
    node: Record, memory: Floats, plane: int, line: Floats, stride: tuple[float, ...]
) -> None:
    for i in range(node.rows * node.width):
        memory[node.base + i] = stride[3]
        memory[node.base + i + plane] = line[0, i] + line[1, i] * stride[0]
        memory[node.base + i + 2 * plane] = line[1, i] * stride[1]


@inlined
def _weigh_planes(
    node: Record,
    indices: Indices,
    numbers: Floats,
    memory: Floats,
    plane: int,
    degree: int,
    rows: Indices,
) -> None:
    reads = whole_reads(node, indices)
    for k in range(degree + 2):
        part, values = RADII if k == 0 else VALUES if k == 1 else CHANGES, memory[k * plane :]
        out = values[node.base :]
        weigh(node, reads, numbers, part, rows, rows, values, out, node.width)


@routine
def _rectify(
    node: Record, memory: Floats, plane: int, degree: int, span: Range, start: int, end: int
) -> None:
    """f(x) = max(x, leak · x), in place. If m strays from the side whose piece is taken,

    |f(x) − piece(m)| ≤ max(1, |leak|) · radius + (1 − leak) · stray.
    """
    one, leak = spread(1.0), spread(node.leak)
    for at in range(start, end, LANES):
        x = Curves(at, plane, True)
        positive, settled, stray = choose_side(memory, x, 0.0, degree, end - at, span)
        factor = where(positive, one, leak)
        for k in range(degree + 1):
            store(memory, at + (k + 1) * plane, factor * coefficient(memory, x, k))
        steepest = where(settled, magnitude(factor), larger(one, magnitude(leak)))
        store(memory, at, steepest * radius_of(memory, x) + (one - leak) * stray)


@routine
def _cap(
    node: Record, memory: Floats, plane: int, degree: int, span: Range, start: int, end: int
) -> None:
    """min(x, ceiling), in place: |min(x, ceiling) − piece(m)| ≤ radius + stray."""
    zero, ceiling = spread(0.0), spread(node.ceiling)
    for at in range(start, end, LANES):
        x = Curves(at, plane, True)
        above, settled, stray = choose_side(memory, x, node.ceiling, degree, end - at, span)
        for k in range(degree + 1):
            piece = where(above, zero if k else ceiling, coefficient(memory, x, k))
            store(memory, at + (k + 1) * plane, piece)
        radius = radius_of(memory, x)
        store(memory, at, where(settled, where(above, zero, radius), radius + stray))


@routine
def _maximum(
    node: Record, indices: Indices, memory: Floats, plane: int, degree: int, span: Range
) -> None:
    """Tap by tap. If the polynomial that is taken may fall below the other by `stray`,

    |max(p, q) − that polynomial| ≤ max(p.radius, q.radius) + stray.
    """
    lead = _slot(plane, 0)
    for row in range(node.rows):
        for first in range(0, node.width, LANES):
            out = Curves(node.base + row * node.width + first, plane, True)
            p = _tap(node, indices, plane, row, 0, first)
            for tap in range(min(1, node.taps - 1), node.taps):
                q = _tap(node, indices, plane, row, tap, first)
                p_radius, q_radius = radius_of(memory, p), radius_of(memory, q)
                store(memory, lead.at, p_radius + q_radius)
                for k in range(degree + 1):
                    difference = coefficient(memory, p, k) - coefficient(memory, q, k)
                    store(memory, lead.at + (k + 1) * LANES, difference)
                keeps, settled, stray = choose_side(
                    memory, lead, 0.0, degree, node.width - first, span
                )
                for k in range(degree + 1):
                    winner = where(keeps, coefficient(memory, p, k), coefficient(memory, q, k))
                    store(memory, out.at + (k + 1) * plane, winner)
                either = larger(p_radius, q_radius) + stray
                store(memory, out.at, where(settled, where(keeps, p_radius, q_radius), either))
                p = out


@routine
def _products(
    node: Record,
    indices: Indices,
    numbers: Floats,
    memory: Floats,
    plane: int,
    degree: int,
    span: Range,
) -> None:
    """PRODUCT and HARD_SWISH. With the degree a constant in each copy, curves stay in registers."""
    arguments = node, indices, numbers, memory, plane, span
    if degree == 1:
        _products_of_degree(np.int64(1), *arguments)
    elif degree == 2:
        _products_of_degree(np.int64(2), *arguments)
    elif degree == 3:
        _products_of_degree(np.int64(3), *arguments)
    elif degree == 4:
        _products_of_degree(np.int64(4), *arguments)
    elif degree == 5:
        _products_of_degree(np.int64(5), *arguments)
    elif degree == 6:
        _products_of_degree(np.int64(6), *arguments)
    else:
        _products_of_degree(np.int64(MOST_DEGREE), *arguments)


@inlined
def _products_of_degree(
    constant: np.int64,
    node: Record,
    indices: Indices,
    numbers: Floats,
    memory: Floats,
    plane: int,
    span: Range,
) -> None:
    degree = int(constant)
    # In locals, since any store to memory might have changed the record.
    taps, width, base, knots = node.taps, node.width, node.base, (node.low, node.high)
    is_swish = node.kind == Kind.HARD_SWISH
    for row in range(node.rows):
        for first in range(0, width, LANES):
            x = _tap(node, indices, plane, row, 0, first)
            if is_swish:
                curve = hard_swish(memory, x, degree, knots, width - first, span)
            else:
                y = _tap(node, indices, plane, row, 1, first)
                p, q = load_curve(memory, x, degree), load_curve(memory, y, degree)
                curve = product(p, q, degree, span.powers)
            out = Curves(base + row * width + first, plane, True)
            scale, shift = scale_and_shift(node, numbers, first)
            add_curve(memory, out, degree, curve, scale, span.powers, True)
            store(memory, out.at + plane, multiply_add(scale, curve[1][0], shift))
            if taps > 2:
                _add_other_pairs(node, indices, memory, out, row, first, degree, scale, span)


@routine
def _add_other_pairs(
    node: Record,
    indices: Indices,
    memory: Floats,
    out: Curves,
    row: int,
    first: int,
    degree: int,
    scale: Lanes,
    span: Range,
) -> None:
    for tap in range(2, node.taps, 2):
        p = load_curve(memory, _tap(node, indices, out.plane, row, tap, first), degree)
        q = load_curve(memory, _tap(node, indices, out.plane, row, tap + 1, first), degree)
        add_curve(
            memory, out, degree, product(p, q, MOST_DEGREE, span.powers), scale, span.powers, False
        )


@routine
def _variance(
    node: Record, indices: Indices, memory: Floats, plane: int, degree: int, powers: Floats
) -> None:
    """As for bands (`rules.variance_parts`), a deviation has only its own value's radius."""
    share, mean, deviation = spread(1.0 / node.taps), _slot(plane, 0), _slot(plane, 1)
    for row in range(node.rows):
        for first in range(0, node.width, LANES):
            out = Curves(node.base + row * node.width + first, plane, True)
            for tap in range(node.taps):
                x = load_curve(memory, _tap(node, indices, plane, row, tap, first), degree)
                add_curve(memory, mean, degree, x, share, powers, tap == 0)
            store(memory, mean.at, spread(0.0))
            for tap in range(node.taps):
                source = _tap(node, indices, plane, row, tap, first)
                for k in range(-1, degree + 1):
                    difference = coefficient(memory, source, k) - coefficient(memory, mean, k)
                    store(memory, deviation.at + (k + 1) * LANES, difference)
                x = load_curve(memory, deviation, degree)
                add_curve(
                    memory, out, degree, product(x, x, MOST_DEGREE, powers), share, powers, tap == 0
                )


@routine
def _smooth(
    node: Record, indices: Indices, memory: Floats, plane: int, degree: int, powers: Floats
) -> None:
    """f's Taylor series in u = x − x's constant term, summed by Horner's rule on curves."""
    zero, series = spread(0.0), _slot(plane, 0)
    for row in range(node.rows):
        for first in range(0, node.width, LANES):
            x = _tap(node, indices, plane, row, 0, first)
            radius, polynomial = load_curve(memory, x, degree)
            size = size_from(memory, x, 1, degree, powers) + radius
            for i in range(min(LANES, node.width - first)):
                place = memory[series.at + i :]
                _expand_lane(node, lane(polynomial[0], i), lane(size, i), degree, place)
            u = radius, (zero, *polynomial[1:])
            total: Curve = (
                zero,
                (coefficient(memory, series, degree), zero, zero, zero, zero, zero, zero, zero),
            )
            for k in range(degree - 1, -1, -1):
                radius, rest = product(total, u, MOST_DEGREE, powers)
                total = radius, (coefficient(memory, series, k), *rest[1:])
            out = Curves(node.base + row * node.width + first, plane, True)
            add_curve(memory, out, degree, total, spread(1.0), powers, True)
            store(memory, out.at, radius_of(memory, out) + radius_of(memory, series))


@inlined
def _expand_lane(node: Record, x: float, size: float, order: int, series: Floats) -> None:
    """Store f's series around x like a curve. Where it does not converge, a constant serves."""
    series[0] = expand(node.function, node.exponent, x, size, order, series[LANES:])
    if not math.isfinite(series[0]):
        for k in range(1, order + 1):
            series[(k + 1) * LANES] = 0.0
        parts = smooth_parts(node.function, node.exponent, x, 0.0, size)
        series[LANES], series[0] = parts[0], (abs(parts[3]) * size + parts[4]) * (1 + SLACK)
