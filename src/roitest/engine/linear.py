"""The kernel for LINEAR nodes: convolutions and matrix products."""

from roitest.arrays import Floats, Indices
from roitest.engine.access import Record, padded, write
from roitest.engine.jit import routine
from roitest.engine.lanes import (
    LANES,
    load,
    load_index,
    load_spread,
    multiply_add,
    spread,
    store_index,
)
from roitest.engine.terms import (
    COLLAPSED,
    EXACT,
    NEXT_VALUE,
    STREAMS,
    Terms,
    handle_of,
    inherit,
    set_handle,
    total,
)

BLOCK = 6
"""Rows that share each load of weights: 6 × 8 sums fill the twelve spare AVX2 registers."""


@routine
def linear(
    node: Record,
    indices: Indices,
    numbers: Floats,
    memory: Floats,
    plane: int,
    terms: Terms,
    counting: Indices,
    collapsed: Indices,
    rows: Indices,
) -> None:
    """Centres, slopes and terms go through the weights, collapsed radii through their magnitudes.

        |Σ weight · error| ≤ Σ |weight| · radius

    Args:
        counting: 0, 1, 2, ..., to list the streams of terms as if they were rows.
        collapsed: Room to list those of `rows` that keep no terms.

    The others are explained in `kernels.evaluate`.
    """
    runs, table = indices[node.runs :], indices[node.table :]
    weights, bias = numbers[node.weights :], numbers[node.bias :]
    _multiply(node, runs, table, rows, memory, weights, bias, memory[node.base :], node.width)
    if plane == 0:
        return
    slopes, radii, no_bias = memory[plane:], memory[2 * plane :], bias[:0]
    _multiply(node, runs, table, rows, slopes, weights, no_bias, slopes[node.base :], node.width)

    store_index(terms.cursor, STREAMS, 0)
    places, count = terms.values[load_index(terms.cursor, NEXT_VALUE) :], 0
    for i in range(len(rows)):
        row = load_index(rows, i)
        handle = inherit(node, indices, terms, row)
        set_handle(node, terms, row, handle)
        store_index(collapsed, count, row)
        count += handle == COLLAPSED
    streams, size = counting[: load_index(terms.cursor, STREAMS)], padded(node.width)
    _multiply(node, runs, terms.streams, streams, terms.values, weights, no_bias, places, size)
    magnitudes, out = numbers[node.magnitudes :], radii[node.base :]
    _multiply(node, runs, table, collapsed[:count], radii, magnitudes, no_bias, out, node.width)
    for i in range(len(rows)):
        row = load_index(rows, i)
        handle = handle_of(node, terms, row)
        if handle != COLLAPSED and total(node, terms, memory, plane, row, handle) != handle:
            set_handle(node, terms, row, EXACT)


@routine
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
    """out[row] = (what table[row] reads of `source`) @ weights + bias, for each of `rows`.

    Args:
        node: Gives the number of taps, and of values that a row reads (its depth).
        runs: How many consecutive values each tap reads.
        table: rows × taps, flat: where each tap starts in `source`.
        rows: The rows to compute.
        source: A plane of memory, or the terms' values.
        weights: For each vector of output lanes, a slab of depth × `LANES`.
        bias: One for each lane, or empty for none.
        out: Where row 0 starts.
        width: The length of a row of `out`.
    """
    last, taps = len(rows) - 1, node.taps
    for first in range(0, width, LANES):
        start = load(bias, first) if len(bias) else spread(0.0)
        for i in range(0, len(rows), BLOCK):
            # A short block repeats its last row.
            r0, r1 = load_index(rows, i), load_index(rows, min(i + 1, last))
            r2, r3 = load_index(rows, min(i + 2, last)), load_index(rows, min(i + 3, last))
            r4, r5 = load_index(rows, min(i + 4, last)), load_index(rows, min(i + 5, last))
            s0 = s1 = s2 = s3 = s4 = s5 = start
            at = first * node.depth
            for tap in range(taps):
                a0, a1 = load_index(table, r0 * taps + tap), load_index(table, r1 * taps + tap)
                a2, a3 = load_index(table, r2 * taps + tap), load_index(table, r3 * taps + tap)
                a4, a5 = load_index(table, r4 * taps + tap), load_index(table, r5 * taps + tap)
                run = load_index(runs, tap)
                # Padding reads zeros, and so does a term at most of its taps.
                for k in range(run if a0 | a1 | a2 | a3 | a4 | a5 else 0):
                    w = load(weights, at + k * LANES)
                    s0 = multiply_add(load_spread(source, a0 + k), w, s0)
                    s1 = multiply_add(load_spread(source, a1 + k), w, s1)
                    s2 = multiply_add(load_spread(source, a2 + k), w, s2)
                    s3 = multiply_add(load_spread(source, a3 + k), w, s3)
                    s4 = multiply_add(load_spread(source, a4 + k), w, s4)
                    s5 = multiply_add(load_spread(source, a5 + k), w, s5)
                at += run * LANES
            write(out, first + r0 * width, s0, width - first)
            write(out, first + r1 * width, s1, width - first)
            write(out, first + r2 * width, s2, width - first)
            write(out, first + r3 * width, s3, width - first)
            write(out, first + r4 * width, s4, width - first)
            write(out, first + r5 * width, s5, width - first)
