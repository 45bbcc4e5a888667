"""The compiled interpreter that pushes bands through any graph."""

from roitest.arrays import Array, Floats, Indices
from roitest.engine.access import TILE, Reads, Record, write_band
from roitest.engine.curved import curved_bands
from roitest.engine.jit import kernel, pasted, routine
from roitest.engine.lanes import LANES, load, load_index, pointer, spread
from roitest.engine.maxima import maximum_bands
from roitest.engine.rows import finish_rows, rectify_row
from roitest.engine.sharing import claim, report, wait_for
from roitest.engine.terms import EXACT, Terms, begin_node, set_handle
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
        all_rows: The numbers of the rows to compute, in order for each node.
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
                    _fill_input(node, line, centre, half_width, memory, plane, terms, rows)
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
        maximum_bands(node, reads, memory, plane, rows)
    elif plane == 0:
        curved_bands(node, reads, numbers, memory, plane, terms, rows)
    if plane != 0:
        return finish_rows(node, reads, numbers, memory, plane, terms, tile, rows)
    for i in range(len(rows) if node.leak != 1 else 0):
        rectify_row(node, memory, plane, load_index(rows, i))
    return 0


@routine
def _fill_input(
    node: Record,
    line: Floats,
    centre: float,
    half_width: float,
    memory: Floats,
    plane: int,
    terms: Terms,
    rows: Indices,
) -> None:
    """INPUT: the pixels are exactly linear in τ. Rows that follow one another are taken as one."""
    pixels, steps, base, width, i = line[0], line[1], node.base, node.width, 0
    while i < len(rows):
        first, run = load_index(rows, i), 1
        while i + run < len(rows) and load_index(rows, i + run) == first + run:
            run += 1
        start, end, i = first * width, (first + run) * width, i + run
        for at in range(start, end, LANES):
            step = load(steps, at)
            band = load(pixels, at) + step * spread(centre), step * spread(half_width), spread(0.0)
            write_band(memory, plane, base + at, band, end - at)
        if plane != 0:
            set_handle(terms, base + start, end - start, EXACT)
