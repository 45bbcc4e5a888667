"""Kernels on tables alone: moving them into a program, and tracing cones through them."""

import numpy as np

from roitest.arrays import Array, Indices
from roitest.engine.access import tap_address
from roitest.engine.jit import kernel
from roitest.engine.lanes import load_index
from roitest.engine.unpacking import reads_of


@kernel
def relocate_table(table: Indices, runs: Indices, places: Indices, out: Indices) -> bool:
    """Write a table of the graph's addresses as the program's. Does each tap read one row only?

    Args:
        table: A node's, as rows × taps.
        runs: How many consecutive values each tap reads.
        places: For each node that it reads, in order: its base in the graph, its width and its
            base in the program. The first stands for `ZERO`, and the last lies past all nodes.
        out: Where the table goes, flat.
    """
    within_rows, source, taps = True, 0, len(runs)
    for row in range(len(table)):
        for tap in range(taps):
            address = table[row, tap]
            while address < places[source, 0]:
                source -= 1
            while address >= places[source + 1, 0]:
                source += 1
            offset, width = address - places[source, 0], places[source, 1]
            out[np.uint64(row * taps + tap)] = places[source, 2] + offset
            if runs[tap] > 1 and source > 0:
                is_power = width & (width - 1) == 0  # which spares the division
                lane = offset & (width - 1) if is_power else offset % width
                within_rows &= lane + runs[tap] <= width
    return within_rows


@kernel
def trace_cone(
    nodes: Array,
    indices: Indices,
    targets: Indices,
    marks: Array,
    window: Indices,
    rows: Indices,
    steps: Indices,
) -> tuple[int, int, int]:
    """Fill `rows` and the end of `steps` with the work that the target addresses depend on.

    Args:
        nodes: As for `kernels.evaluate`.
        indices: As for `kernels.evaluate`.
        targets: The addresses whose values are wanted.
        marks: A zero byte for each address. It is left so for those of computed nodes.
        window: As for `kernels.evaluate`.
        rows: Room for every row of every node; it becomes `evaluate`'s `all_rows`.
        steps: Room for a step for each node.

    Returns:
        The number of rows, the first step used, and the cost in multiply-adds.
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
        listed, spills = rows[first:count], not node.carries_terms
        while len(listed):
            reads, size = reads_of(node, indices, listed, window)
            for i in range(size):
                for tap in range(node.taps):
                    source = tap_address(node, reads, load_index(listed, i), tap)
                    marks[np.uint64(source)] = 1
                    # A tap that stays within a row needs only the one mark.
                    for at in range(source + 1, source + load_index(reads.runs, tap) * spills):
                        marks[np.uint64(at)] = 1
            listed = listed[size:]
        if count > first:
            step -= 1
            steps[step, 0], steps[step, 1], steps[step, 2] = number, first, count
            cost += (count - first) * node.cost
    return count, step, cost
