"""The compiled interpreter that pushes bands through any graph, and the tracing of cones."""

import numpy as np

from roitest.arrays import Array, Floats, Indices
from roitest.engine.access import TILE
from roitest.engine.jit import kernel
from roitest.engine.lanes import load_index
from roitest.engine.lanewise import combine, fill_input, rectify, smooth
from roitest.engine.linear import linear
from roitest.engine.terms import MOST_TERMS, Terms
from roitest.graph.nodes import Kind

MOST_STREAMS = TILE * MOST_TERMS


def new_row_lists() -> Indices:
    """What `evaluate` needs beside its terms: 0, 1, 2, ... and then room for a tile of rows."""
    return np.arange(MOST_STREAMS + TILE + 1, dtype=np.int32)


@kernel
def evaluate(
    nodes: Array,
    indices: Indices,
    numbers: Floats,
    memory: Floats,
    plane: int,
    term_arrays: tuple[Indices, Indices, Floats, Indices, Indices],
    row_lists: Indices,
    line: Floats,
    centre: float,
    half_width: float,
    all_rows: Indices,
    steps: Indices,
) -> None:
    """Enclose the graph on the images line[0] + line[1] · (centre + half_width · τ).

    Each step names a node and the span of `all_rows` to compute for it.
    """
    terms = Terms(*term_arrays)  # numba takes a plain tuple from Python much faster
    counting, spare = row_lists[:MOST_STREAMS], row_lists[MOST_STREAMS:]
    for step in range(len(steps)):
        node = nodes[steps[step, 0]]
        for start in range(steps[step, 1], steps[step, 2], TILE):
            rows = all_rows[start : min(start + TILE, steps[step, 2])]
            if node.kind == Kind.LINEAR:
                linear(node, indices, numbers, memory, plane, terms, counting, spare, rows)
            elif node.kind == Kind.INPUT:
                fill_input(node, line, centre, half_width, memory, plane, terms, rows)
            elif node.kind == Kind.SMOOTH:
                smooth(node, indices, memory, plane, terms, rows)
            else:
                combine(node, indices, numbers, memory, plane, terms, rows)
            if node.leak != 1:
                rectify(node, memory, plane, terms, rows)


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
