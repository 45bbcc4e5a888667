"""The stretch around the observed image on which no unit changes piece (over-conditioning)."""

from dataclasses import replace

import numpy as np

from roitest.arrays import Floats, Indices, Interval
from roitest.engine.evaluator import Evaluator
from roitest.engine.program import Program
from roitest.engine.prover import Conditions
from roitest.graph.nodes import Graph, Kind, Node
from roitest.graph.tables import whole
from roitest.graph.tensor import Tensor, append

# So narrow that no unit switches within it; slopes keep their digits all the same.
_HALF_WIDTH = 2.0**-300


def with_switches(outputs: Tensor) -> Program:
    """A program for the outputs, followed by every value whose sign picks a unit's piece."""
    graph = outputs.graph.fork()
    parts = [outputs.address.ravel()]
    for number in graph.ancestors(outputs.address):
        node = graph.nodes[number]
        if node.leak != 1:
            plain = replace(node, leak=1.0, ceiling=np.inf)
            parts.append(append(graph, plain).ravel())
            if node.ceiling < np.inf:
                parts.append(append(graph, replace(plain, bias=node.bias - node.ceiling)).ravel())
        if node.kind == Kind.MAX:
            parts += _leads(graph, number)
    return Program(Tensor(graph, np.concatenate(parts)))


def _leads(graph: Graph, number: int) -> list[Indices]:
    """How far a maximum lies above each of its taps."""
    node = graph.nodes[number]
    winners = graph.bases[number] + node.width * np.arange(node.rows, dtype=np.int32)
    parts = []
    for run in np.unique(node.runs):
        taps = whole(node.table)[:, node.runs == run]
        table = np.stack(np.broadcast_arrays(winners[:, None], taps), axis=-1).reshape(-1, 2)
        signs = np.array([1.0, -1.0]).reshape(1, 2, 1)
        lead = Node(Kind.SUM, node.width, table, np.array([node.width, run]), signs)
        parts.append(append(graph, lead).ravel())
    return parts


def linear_piece(switches: Program, line: Floats, conditions: Conditions) -> Interval:
    """Offsets along the line. An image that lies exactly on a switch gives (0, 0)."""
    with Evaluator(switches, line[0]) as evaluator:
        evaluator.line[1] = line[1]
        value, slope, radius = evaluator.bands(0.0, _HALF_WIDTH)
    moving = slope != 0
    if conditions.required is not None:
        moving[: len(conditions.required)] &= conditions.required
    crossings = -value[moving] / slope[moving] * _HALF_WIDTH
    if radius.any() or not crossings.all():
        return 0.0, 0.0
    below, above = crossings[crossings < 0], crossings[crossings > 0]
    return float(below.max(initial=-np.inf)), float(above.min(initial=np.inf))
