"""The compiled interpreter that pushes bands through any graph, and the tracing of cones."""

import numpy as np

from roitest.arrays import Array, Floats, Indices
from roitest.engine.access import TILE, Reads, Record, tap_address
from roitest.engine.jit import kernel, pasted
from roitest.engine.lanes import load_index, pointer
from roitest.engine.lanewise import curved_bands, fill_input, maximum
from roitest.engine.rows import finish_rows, rectify_row
from roitest.engine.sharing import claim, report, wait_for
from roitest.engine.terms import Terms, begin_node
from roitest.engine.unpacking import reads_of
from roitest.engine.weights import CHANGES, VALUES, weigh
from roitest.graph.nodes import PLANES, Kind


@kernel
def evaluate(
    nodes: Array,
    indices: Indices,
    numbers: Floats,
    memory: Floats,
    plane: int,
    term_arrays: tuple[Array, ...],
    tile: tuple[Indices, Floats],
    window: Indices,
    line: Floats,
    centre: float,
    half_width: float,
    all_rows: Indices,
    steps: Indices,
    progress: Indices,
    thread: int,
    threads: int,
    most_work: int,
) -> bool:
    """Enclose the graph on the images line[0] + line[1] · (centre + half_width · τ).

    The kernel of each kind of node takes some of these arguments, with `node` for one record of
    `nodes`, `rows` for up to a tile of its rows, `reads` for their part of `indices`, and `terms`
    for the term arrays.

    Args:
        nodes: A record of type `access.NODE` for each node, in the order of evaluation.
        indices: All the nodes' tables and runs, at the offsets that their records give.
        numbers: All their weights and biases, likewise.
        memory: The centres, slopes and radii of all values, which are left here; then terms.
        plane: The length of each of the first three, or 0 for a plain forward pass on centres.
        term_arrays: The fields of this thread's `Terms`, but for `values`, which lie in `memory`.
        tile: This thread's scratch space for `finish_rows`.
        window: This thread's room to unpack a part of a table.
        line: 2 × pixels: the observed image, and the direction of the line.
        centre: The middle of the stretch, counted from the observed image.
        half_width: Half of the stretch's length.
        all_rows: The numbers of the rows to compute, node after node.
        steps: Rows of three: a node's number, and the start and end of its span of `all_rows`.
        progress: That of this pass, which all its threads share; see `sharing.py`.
        thread: The number of this one.
        threads: How many may be at work on the pass.
        most_work: After about so many multiply-adds, or a long wait, this thread pauses.

    Returns:
        Whether the pass is done. If not, call again with the same arguments.
    """
    handles, entries, kinks, cursor, targets, order, scratch = term_arrays
    terms = Terms(
        *(pointer(handles), pointer(entries), pointer(memory[2 * plane :]), pointer(kinks)),
        *(pointer(cursor), pointer(targets), pointer(order), pointer(scratch)),
    )
    done = work = 0
    for step in range(len(steps)):
        number, first, last = steps[step, 0], steps[step, 1], steps[step, 2]
        node, done = nodes[number], done + last - first
        cost = node.cost * (PLANES if plane else 1)
        while work < most_work:
            start, count = claim(progress, step, last - first, cost, thread, threads, most_work)
            if count == 0:
                break
            begin_node(node, number, terms)
            claimed, spent = all_rows[first + start :][:count], count * cost
            while len(claimed):
                reads, size = reads_of(node, indices, claimed[:TILE], window)
                rows, claimed = claimed[:size], claimed[size:]
                if node.kind == Kind.INPUT:
                    fill_input(node, line, centre, half_width, memory, plane, terms, rows)
                else:
                    spent += _compute(node, reads, numbers, memory, plane, terms, tile, rows)
            report(progress, count, spent)
            work += spent
        if work >= most_work or not wait_for(progress, done):
            return False
    return True


@pasted
def _compute(
    node: Record,
    reads: Reads,
    numbers: Floats,
    memory: Floats,
    plane: int,
    terms: Terms,
    tile: tuple[Indices, Floats],
    rows: Indices,
) -> int:
    """Returns the multiply-adds that the terms took."""
    if (node.kind == Kind.LINEAR) | (node.kind == Kind.SUM):
        for k in range(1 + (plane != 0)):
            part, source = CHANGES if k else VALUES, memory[k * plane :]
            out = source[node.base :]
            weigh(node, reads, numbers, part, rows, rows, source, out, node.width)
    elif node.kind == Kind.MAX:
        maximum(node, reads, memory, plane, rows)
    elif plane == 0:
        curved_bands(node, reads, numbers, memory, plane, terms, rows)
    if plane != 0:
        return finish_rows(node, reads, numbers, memory, plane, terms, tile, rows)
    for i in range(len(rows) if node.leak != 1 else 0):
        rectify_row(node, memory, plane, load_index(rows, i))
    return 0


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
        nodes: As for `evaluate`.
        indices: As for `evaluate`.
        targets: The addresses whose values are wanted.
        marks: A zero byte for each address. It is left so for those of computed nodes.
        window: As for `evaluate`.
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
