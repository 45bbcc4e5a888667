"""The matrix of a part of a network that is linear, such as a classifier's last layers."""

from __future__ import annotations

import math

import numpy as np

from roitest.arrays import Floats, Shape
from roitest.engine.evaluator import Evaluator
from roitest.engine.program import Program
from roitest.frontend.lowering import lower
from roitest.frontend.network import Network
from roitest.frontend.trace import symbolic_image
from roitest.graph.algebra import as_tensor
from roitest.graph.nodes import Graph, Kind
from roitest.graph.tensor import new_input


def linear_map(network: Network, start: str, shape: Shape, end: str, space: Shape) -> Floats | None:
    """The slopes of the tensor `end` (rows) in `start`, of this shape; None if it is not linear."""
    graph = Graph()
    image = symbolic_image(network, (network.image.channels or 1, *space))  # for its shape
    given = {start: new_input(graph, shape, None), network.image.name: image}
    result = as_tensor(lower(network.proto, given, [end])[0])
    nodes = [graph.nodes[number] for number in graph.ancestors(result.address)]
    if not all(node.is_affine or node.kind in (Kind.INPUT, Kind.CONSTANT) for node in nodes):
        return None
    columns = []
    with Evaluator(Program(result), np.zeros(math.prod(shape))) as evaluator:
        for direction in np.eye(math.prod(shape)):
            evaluator.line[1] = direction
            columns.append(evaluator.bands(0.0, 1.0)[1])
    return np.stack(columns, axis=1)
