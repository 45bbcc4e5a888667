"""One plane of values through the weights of a LINEAR or SUM node.

Both are linear, so each coefficient of a band or a curve goes through on its own, and

    |Σ weight · error| ≤ Σ |weight| · radius.
"""

import numpy as np

from roitest.arrays import Floats, Indices
from roitest.engine.access import Reads, Record, read, write
from roitest.engine.jit import inlined, routine
from roitest.engine.lanes import (
    HAS_WIDE_REGISTERS,
    LANES,
    Lanes,
    load,
    load_index,
    load_spread,
    multiply_add,
    spread,
)
from roitest.graph.nodes import Kind

BLOCK = 6
"""Rows that share each load of weights: 6 × 8 sums fill the twelve spare AVX2 registers."""

FEW_TAPS = 8

# What a plane holds: values take the bias too, changes only the weights, radii their magnitudes.
# They are not plain numbers, for each of which numba would compile `weigh` again.
VALUES, CHANGES, RADII = np.arange(3)


@routine
def weigh(
    node: Record,
    reads: Reads,
    numbers: Floats,
    part: np.int64,
    rows: Indices,
    owners: Indices,
    source: Floats,
    out: Floats,
    width: int,
) -> None:
    """out[row] = the node's weights applied to what the row reads of `source`, for `rows`.

    Args:
        node: With `numbers`, as for `kernels.evaluate`.
        reads: Where each tap starts in `source`, and its run.
        part: `VALUES`, `CHANGES` or `RADII`.
        rows: The rows of that table to compute.
        owners: For each of those, the node's row whose weights it takes.
        source: A plane of memory, or the terms' values.
        out: Where row 0 starts.
        width: The length of a row of `out`.
    """
    (runs, table), bias = reads, numbers[node.bias :]
    weights = numbers[node.magnitudes if part == RADII else node.weights :]
    bias = bias[: len(bias) if part == VALUES else 0]
    if node.kind == Kind.LINEAR:
        _multiply(node, runs, table, rows, source, weights, bias, out, width)
    elif node.is_regular and len(rows) < BLOCK // 2:
        _add_few(node, table, rows, owners, source, weights, bias, out, width)
    elif node.is_regular:
        _add_regular(node, table, rows, owners, source, weights, bias, out, width)
    else:
        _add(node, runs, table, rows, owners, source, weights, bias, out, width)


@inlined
def _block(rows: Indices, i: int, count: int) -> tuple[int, ...]:
    """Those from the i-th on, of the first `count`. A short block repeats its last row."""
    last = count - 1
    return (
        load_index(rows, i),
        load_index(rows, min(i + 1, last)),
        load_index(rows, min(i + 2, last)),
        load_index(rows, min(i + 3, last)),
        load_index(rows, min(i + 4, last)),
        load_index(rows, min(i + 5, last)),
    )


@inlined
def _write_block(
    out: Floats, first: int, width: int, rows: tuple[int, ...], sums: tuple[Lanes, ...]
) -> None:
    for i in range(BLOCK):
        write(out, first + rows[i] * width, sums[i], width - first)


@inlined
def _bias(node: Record, bias: Floats, row: int, first: int) -> Lanes:
    if len(bias) == 0:
        return spread(0.0)
    return read(bias, row * node.bias_row + first * node.bias_lane, node.bias_lane > 0)


@inlined
def _add(
    node: Record,
    runs: Indices,
    table: Indices,
    rows: Indices,
    owners: Indices,
    source: Floats,
    weights: Floats,
    bias: Floats,
    out: Floats,
    width: int,
) -> None:
    """Lane by lane, a block of rows at a time. `bias` may be empty; see `weigh` for the rest."""
    taps, by_row, by_lane = node.taps, node.weights_row, node.weights_lane
    for i in range(0, len(rows), BLOCK):
        r0, r1, r2, r3, r4, r5 = _block(rows, i, len(rows))
        o0, o1, o2, o3, o4, o5 = _block(owners, i, len(rows))
        for first in range(0, width, LANES):
            s0, s1 = _bias(node, bias, o0, first), _bias(node, bias, o1, first)
            s2, s3 = _bias(node, bias, o2, first), _bias(node, bias, o3, first)
            s4, s5 = _bias(node, bias, o4, first), _bias(node, bias, o5, first)
            for tap in range(taps):
                at, consecutive = (
                    first * by_lane + tap * node.weights_tap,
                    load_index(runs, tap) > 1,
                )
                w0 = w1 = w2 = w3 = w4 = w5 = read(weights, at + o0 * by_row, by_lane > 0)
                if by_row:
                    w1 = read(weights, at + o1 * by_row, by_lane > 0)
                    w2 = read(weights, at + o2 * by_row, by_lane > 0)
                    w3 = read(weights, at + o3 * by_row, by_lane > 0)
                    w4 = read(weights, at + o4 * by_row, by_lane > 0)
                    w5 = read(weights, at + o5 * by_row, by_lane > 0)
                a0, a1 = load_index(table, r0 * taps + tap), load_index(table, r1 * taps + tap)
                a2, a3 = load_index(table, r2 * taps + tap), load_index(table, r3 * taps + tap)
                a4, a5 = load_index(table, r4 * taps + tap), load_index(table, r5 * taps + tap)
                if consecutive:
                    x0, x1 = load(source, a0 + first), load(source, a1 + first)
                    x2, x3 = load(source, a2 + first), load(source, a3 + first)
                    x4, x5 = load(source, a4 + first), load(source, a5 + first)
                else:
                    x0, x1 = load_spread(source, a0), load_spread(source, a1)
                    x2, x3 = load_spread(source, a2), load_spread(source, a3)
                    x4, x5 = load_spread(source, a4), load_spread(source, a5)
                s0, s1 = multiply_add(x0, w0, s0), multiply_add(x1, w1, s1)
                s2, s3 = multiply_add(x2, w2, s2), multiply_add(x3, w3, s3)
                s4, s5 = multiply_add(x4, w4, s4), multiply_add(x5, w5, s5)
            _write_block(out, first, width, (r0, r1, r2, r3, r4, r5), (s0, s1, s2, s3, s4, s5))


@routine
def _add_regular(
    node: Record,
    table: Indices,
    rows: Indices,
    owners: Indices,
    source: Floats,
    weights: Floats,
    bias: Floats,
    out: Floats,
    width: int,
) -> None:
    """`_add` where all rows share their weights and no tap is broadcast, as in most sums.

    Loads set its speed. A depthwise convolution reads at most taps what the next row read at the
    tap before, which then only changes registers.
    """
    taps, by_tap = node.taps, node.weights_tap
    for i in range(0, len(rows), BLOCK):
        block, owner = _block(rows, i, len(rows)), _block(owners, i, len(rows))
        t0, t1, t2 = block[0] * taps, block[1] * taps, block[2] * taps
        t3, t4, t5 = block[3] * taps, block[4] * taps, block[5] * taps
        sliding = 0  # a bit for each such tap; finding them pays only for wide rows
        for tap in range(1, taps if width >= 4 * LANES and taps < 64 else 0):
            differs = load_index(table, t0 + tap) ^ load_index(table, t1 + tap - 1)
            differs |= load_index(table, t1 + tap) ^ load_index(table, t2 + tap - 1)
            differs |= load_index(table, t2 + tap) ^ load_index(table, t3 + tap - 1)
            differs |= load_index(table, t3 + tap) ^ load_index(table, t4 + tap - 1)
            differs |= load_index(table, t4 + tap) ^ load_index(table, t5 + tap - 1)
            sliding |= int(differs == 0) << tap
        for first in range(0, width, LANES):
            s0 = s1 = s2 = s3 = s4 = s5 = _bias(node, bias, owner[0], first)
            if node.bias_row:
                s1, s2 = _bias(node, bias, owner[1], first), _bias(node, bias, owner[2], first)
                s3, s4 = _bias(node, bias, owner[3], first), _bias(node, bias, owner[4], first)
                s5 = _bias(node, bias, owner[5], first)
            lanes, bits = source[first:], sliding
            x0 = x1 = x2 = x3 = x4 = x5 = s0
            for tap in range(taps):
                if bits & 1:
                    x0, x1, x2, x3, x4 = x1, x2, x3, x4, x5
                else:
                    x0 = load(lanes, load_index(table, t0 + tap))
                    x1 = load(lanes, load_index(table, t1 + tap))
                    x2 = load(lanes, load_index(table, t2 + tap))
                    x3 = load(lanes, load_index(table, t3 + tap))
                    x4 = load(lanes, load_index(table, t4 + tap))
                x5, bits = load(lanes, load_index(table, t5 + tap)), bits >> 1
                w = load(weights, first + tap * by_tap)
                s0, s1 = multiply_add(x0, w, s0), multiply_add(x1, w, s1)
                s2, s3 = multiply_add(x2, w, s2), multiply_add(x3, w, s3)
                s4, s5 = multiply_add(x4, w, s4), multiply_add(x5, w, s5)
            _write_block(out, first, width, block, (s0, s1, s2, s3, s4, s5))


@routine
def _add_few(
    node: Record,
    table: Indices,
    rows: Indices,
    owners: Indices,
    source: Floats,
    weights: Floats,
    bias: Floats,
    out: Floats,
    width: int,
) -> None:
    """`_add_regular` for too few rows to fill a block, as in a mean. It reads memory in order."""
    for i in range(len(rows)):
        row = load_index(rows, i)
        for start in range(0, max(node.taps, 1), FEW_TAPS):
            for first in range(0, width, LANES):
                at = row * width + first
                total = load(out, at) if start else _bias(node, bias, load_index(owners, i), first)
                for tap in range(start, min(start + FEW_TAPS, node.taps)):
                    x = load(source, load_index(table, row * node.taps + tap) + first)
                    total = multiply_add(x, load(weights, first + tap * node.weights_tap), total)
                write(out, at, total, width - first)


@inlined
def _multiply(
    node: Record,
    runs: Indices,
    table: Indices,
    rows: Indices,
    source: Floats,
    weights: Floats,
    bias: Floats,
    out: Floats,
    width: int,
) -> None:
    """`weights` has a slab of depth × `LANES` for each vector of output lanes. See `_add`."""
    paired = (width + LANES - 1) & -(2 * LANES) if HAS_WIDE_REGISTERS else 0
    arguments = node, runs, table, rows, source, weights, bias, out, width
    for first in range(0, paired, 2 * LANES):
        _multiply_slab(first, np.True_, *arguments)
    for first in range(paired, width, LANES):
        _multiply_slab(first, np.False_, *arguments)


@inlined
def _multiply_slab(
    first: int,
    is_pair: np.bool,
    node: Record,
    runs: Indices,
    table: Indices,
    rows: Indices,
    source: Floats,
    weights: Floats,
    bias: Floats,
    out: Floats,
    width: int,
) -> None:
    """The vector of lanes from `first` on, in `left`. For a pair, the next one too, in `right`."""
    taps, second = node.taps, first + (LANES if is_pair else 0)
    for i in range(0, len(rows), BLOCK):
        r0, r1, r2, r3, r4, r5 = block = _block(rows, i, len(rows))
        left, right = (
            _repeated(_bias(node, bias, 0, first)),
            _repeated(_bias(node, bias, 0, second)),
        )
        at, apart = first * node.depth, (second - first) * node.depth
        for tap in range(taps):
            a0, a1 = load_index(table, r0 * taps + tap), load_index(table, r1 * taps + tap)
            a2, a3 = load_index(table, r2 * taps + tap), load_index(table, r3 * taps + tap)
            a4, a5 = load_index(table, r4 * taps + tap), load_index(table, r5 * taps + tap)
            run = load_index(runs, tap)
            # Padding reads zeros, and so does a term at most of its taps.
            for k in range(run if a0 | a1 | a2 | a3 | a4 | a5 else 0):
                x = (
                    *(load_spread(source, a0 + k), load_spread(source, a1 + k)),
                    *(load_spread(source, a2 + k), load_spread(source, a3 + k)),
                    *(load_spread(source, a4 + k), load_spread(source, a5 + k)),
                )
                left = _accumulated(left, x, load(weights, at + k * LANES))
                if is_pair:
                    right = _accumulated(right, x, load(weights, at + apart + k * LANES))
            at += run * LANES
        _write_block(out, first, width, block, left)
        if is_pair:
            _write_block(out, second, width, block, right)


@inlined
def _repeated(x: Lanes) -> tuple[Lanes, ...]:
    return x, x, x, x, x, x


@inlined
def _accumulated(sums: tuple[Lanes, ...], x: tuple[Lanes, ...], weight: Lanes) -> tuple[Lanes, ...]:
    return (
        multiply_add(x[0], weight, sums[0]),
        multiply_add(x[1], weight, sums[1]),
        multiply_add(x[2], weight, sums[2]),
        multiply_add(x[3], weight, sums[3]),
        multiply_add(x[4], weight, sums[4]),
        multiply_add(x[5], weight, sums[5]),
    )
