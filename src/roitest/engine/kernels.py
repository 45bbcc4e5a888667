"""One compiled interpreter that pushes bands through any graph, a few rows of a node at a time.

`memory` holds three planes, each `plane` values long: centres, slopes and radii. A `plane` of 0
asks for a plain forward pass, on the centres alone.
"""

from typing import Any, TypeAlias

import numpy as np

from roitest.arrays import Array, Floats, Indices
from roitest.engine.jit import inlined, kernel, routine
from roitest.engine.lanes import (
    LANES,
    Lanes,
    all_set,
    lane,
    load,
    load_index,
    load_spread,
    magnitude,
    multiply_add,
    spread,
    store,
)
from roitest.engine.rules import Band, enclose_max, enclose_smooth, product_terms
from roitest.graph.nodes import Kind

_OFFSETS = "base table runs weights magnitudes bias"
_STRIDES = "weights_row weights_tap weights_lane bias_row bias_lane"
_COUNTS = "kind rows width taps depth function cost"
NODE = np.dtype(
    [(name, np.int64) for name in f"{_OFFSETS} {_STRIDES} {_COUNTS}".split()]
    + [("leak", np.float64), ("exponent", np.float64)]
)
"""A node as the kernels see it: offsets into `memory`, `indices` and `numbers`, and strides."""
Record: TypeAlias = Any

BLOCK = 6
"""Rows that share each load of weights: 6 × 8 sums fill the twelve spare AVX2 registers."""
TILE = 8 * BLOCK
"""Rows that reuse a slab of weights while it is in cache."""


@kernel
def evaluate(
    nodes: Array,
    indices: Indices,
    numbers: Floats,
    memory: Floats,
    plane: int,
    line: Floats,
    centre: float,
    half_width: float,
    all_rows: Indices,
    steps: Indices,
) -> None:
    """Enclose the graph on the images line[0] + line[1] · (centre + half_width · τ).

    Each step names a node and the span of `all_rows` to compute for it.
    """
    for step in range(len(steps)):
        node = nodes[steps[step, 0]]
        for start in range(steps[step, 1], steps[step, 2], TILE):
            rows = all_rows[start : min(start + TILE, steps[step, 2])]
            if node.kind == Kind.LINEAR:
                _linear(node, indices, numbers, memory, plane, rows)
            elif node.kind == Kind.INPUT:
                _input(node, line, centre, half_width, memory, plane, rows)
            elif node.kind == Kind.SMOOTH:
                _smooth(node, indices, memory, plane, rows)
            else:
                _lane_by_lane(node, indices, numbers, memory, plane, rows)
            if node.leak != 1:
                _rectify(node, memory, plane, rows)


@inlined
def _read(array: Floats, at: int, consecutive: bool) -> Lanes:
    return load(array, at) if consecutive else load_spread(array, at)


@inlined
def _read_band(memory: Floats, plane: int, at: int, consecutive: bool) -> Band:
    centre = _read(memory, at, consecutive)
    if plane == 0:
        return centre, spread(0.0), spread(0.0)
    return (
        centre,
        _read(memory, at + plane, consecutive),
        _read(memory, at + 2 * plane, consecutive),
    )


@inlined
def _write(memory: Floats, at: int, values: Lanes, count: int) -> None:
    if count >= LANES:
        store(memory, at, values)
        return
    for i in range(LANES - 1):  # a fixed count, so that this unrolls
        if i < count:
            memory[np.uint64(at + i)] = lane(values, i)


@inlined
def _write_band(memory: Floats, plane: int, at: int, band: Band, count: int) -> None:
    _write(memory, at, band[0], count)
    if plane != 0:
        _write(memory, at + plane, band[1], count)
        _write(memory, at + 2 * plane, band[2], count)


@routine
def _input(
    node: Record,
    line: Floats,
    centre: float,
    half_width: float,
    memory: Floats,
    plane: int,
    rows: Indices,
) -> None:
    for row in rows:
        for i in range(row * node.width, (row + 1) * node.width):
            memory[node.base + i] = line[0, i] + line[1, i] * centre
            if plane != 0:
                memory[node.base + i + plane] = line[1, i] * half_width
                memory[node.base + i + 2 * plane] = 0.0


@routine
def _linear(
    node: Record, indices: Indices, numbers: Floats, memory: Floats, plane: int, rows: Indices
) -> None:
    """Centres and slopes go through the weights, radii through their magnitudes."""
    last = len(rows) - 1
    for component in range(3 if plane != 0 else 1):
        offset = component * plane
        # Where nothing has switched yet, as in most of an early layer, the radii stay zero.
        taps = 0 if component == 2 and _all_zero(node, indices, memory, offset, rows) else node.taps
        for first in range(0, node.width, LANES):
            weights = (node.magnitudes if component == 2 else node.weights) + first * node.depth
            start = load(numbers, node.bias + first) if component == 0 else spread(0.0)
            for i in range(0, len(rows), BLOCK):
                # A short block repeats its last row.
                r0, r1 = load_index(rows, i), load_index(rows, min(i + 1, last))
                r2, r3 = load_index(rows, min(i + 2, last)), load_index(rows, min(i + 3, last))
                r4, r5 = load_index(rows, min(i + 4, last)), load_index(rows, min(i + 5, last))
                s0 = s1 = s2 = s3 = s4 = s5 = start
                at = weights
                for tap in range(taps):
                    column = node.table + tap
                    a0 = offset + load_index(indices, column + r0 * taps)
                    a1 = offset + load_index(indices, column + r1 * taps)
                    a2 = offset + load_index(indices, column + r2 * taps)
                    a3 = offset + load_index(indices, column + r3 * taps)
                    a4 = offset + load_index(indices, column + r4 * taps)
                    a5 = offset + load_index(indices, column + r5 * taps)
                    for k in range(load_index(indices, node.runs + tap)):
                        w = load(numbers, at)
                        at += LANES
                        s0 = multiply_add(load_spread(memory, a0 + k), w, s0)
                        s1 = multiply_add(load_spread(memory, a1 + k), w, s1)
                        s2 = multiply_add(load_spread(memory, a2 + k), w, s2)
                        s3 = multiply_add(load_spread(memory, a3 + k), w, s3)
                        s4 = multiply_add(load_spread(memory, a4 + k), w, s4)
                        s5 = multiply_add(load_spread(memory, a5 + k), w, s5)
                out, width = offset + node.base + first, node.width
                _write(memory, out + r0 * width, s0, width - first)
                _write(memory, out + r1 * width, s1, width - first)
                _write(memory, out + r2 * width, s2, width - first)
                _write(memory, out + r3 * width, s3, width - first)
                _write(memory, out + r4 * width, s4, width - first)
                _write(memory, out + r5 * width, s5, width - first)


@inlined
def _all_zero(node: Record, indices: Indices, memory: Floats, offset: int, rows: Indices) -> bool:
    """Are all the radii that these rows read zero? Reading past a run can only say no."""
    for row in rows:
        total = spread(0.0)
        for tap in range(node.taps):
            at = offset + load_index(indices, node.table + row * node.taps + tap)
            for k in range(0, load_index(indices, node.runs + tap), LANES):
                total = total + load(memory, at + k)
        if not all_set(spread(0.0) >= total):
            return False
    return True


@inlined
def _read_tap(
    node: Record, indices: Indices, memory: Floats, plane: int, row: int, tap: int, first: int
) -> Band:
    consecutive = load_index(indices, node.runs + tap) > 1
    at = load_index(indices, node.table + row * node.taps + tap)
    return _read_band(memory, plane, at + first * consecutive, consecutive)


@routine
def _lane_by_lane(
    node: Record, indices: Indices, numbers: Floats, memory: Floats, plane: int, rows: Indices
) -> None:
    zero = spread(0.0)
    for i in range(len(rows)):
        row = load_index(rows, i)
        for first in range(0, node.width, LANES):
            centre = slope = radius = square = zero
            held = (zero, zero, zero)
            for tap in range(node.taps):
                band = _read_tap(node, indices, memory, plane, row, tap, first)
                if node.kind == Kind.SUM:
                    at = node.weights + row * node.weights_row + tap * node.weights_tap
                    weight = _read(numbers, at + first * node.weights_lane, node.weights_lane > 0)
                    centre = multiply_add(weight, band[0], centre)
                    slope = multiply_add(weight, band[1], slope)
                    radius = multiply_add(magnitude(weight), band[2], radius)
                elif node.kind == Kind.MAX:
                    held = enclose_max(held, band) if tap > 0 else band
                    centre, slope, radius = held
                elif tap % 2 == 0:
                    held = band
                else:
                    terms = product_terms(held, band)
                    centre, slope = centre + terms[0], slope + terms[1]
                    square, radius = square + terms[2], radius + terms[3]
            at = node.bias + row * node.bias_row + first * node.bias_lane
            centre = centre + _read(numbers, at, node.bias_lane > 0)
            square = square * spread(0.5)  # τ² is within ½ of ½
            result = (centre + square, slope, radius + magnitude(square))
            _write_band(
                memory, plane, node.base + row * node.width + first, result, node.width - first
            )


@routine
def _rectify(node: Record, memory: Floats, plane: int, rows: Indices) -> None:
    leak = spread(node.leak)
    for row in rows:
        for first in range(0, node.width, LANES):
            at = node.base + row * node.width + first
            band = _read_band(memory, plane, at, node.width > 1)
            leaked = (leak * band[0], leak * band[1], magnitude(leak) * band[2])
            _write_band(memory, plane, at, enclose_max(band, leaked), node.width - first)


@routine
def _smooth(node: Record, indices: Indices, memory: Floats, plane: int, rows: Indices) -> None:
    step = 1 if indices[node.runs] > 1 else 0
    for row in rows:
        for i in range(node.width):
            source, at = indices[node.table + row] + i * step, node.base + row * node.width + i
            slope = memory[source + plane] if plane != 0 else 0.0
            radius = memory[source + 2 * plane] if plane != 0 else 0.0
            band = enclose_smooth(node.function, node.exponent, memory[source], slope, radius)
            memory[at] = band[0]
            if plane != 0:
                memory[at + plane], memory[at + 2 * plane] = band[1], band[2]


@kernel
def trace_cone(
    nodes: Array, indices: Indices, targets: Indices, marks: Array, rows: Indices, steps: Indices
) -> tuple[int, int, int]:
    """Fill `rows` and the end of `steps` with the work that the target addresses depend on.

    `marks` has a zero byte for each address, and is left so for those of computed nodes.
    Returns the number of rows, the first step used and the cost.
    """
    words = marks.view(np.uint64)
    for target in targets:
        marks[target] = 1
    count, step, cost = 0, len(steps), 0
    for number in range(len(nodes) - 1, -1, -1):
        node = nodes[number]
        first, at, end = count, node.base, node.base + node.rows * node.width
        while at < end:
            if words[np.uint64(at >> 3)] == 0:
                at = (at | 7) + 1
            elif marks[np.uint64(at)] == 0:
                at += 1
            else:
                row = (at - node.base) // node.width
                rows[count] = row
                count += 1
                at = node.base + (row + 1) * node.width
                for i in range(at - node.width, at):
                    marks[np.uint64(i)] = 0
                for tap in range(node.taps):
                    source = load_index(indices, node.table + row * node.taps + tap)
                    for i in range(source, source + load_index(indices, node.runs + tap)):
                        marks[np.uint64(i)] = 1
        if count > first:
            step -= 1
            steps[step, 0], steps[step, 1], steps[step, 2] = number, first, count
            cost += (count - first) * node.cost
    return count, step, cost
