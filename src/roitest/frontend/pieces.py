"""The paper's treatment of hidden sigmoid and tanh units: replace each by k linear pieces."""

from typing import Any

import numpy as np
import onnx

from roitest.arrays import Floats
from roitest.errors import OptionError
from roitest.frontend.editing import NodeWriter, replace_all
from roitest.frontend.protos import nodes_for, reads_of
from roitest.frontend.structure import only_moves


def replace_hidden_curves(model: onnx.ModelProto, pieces: int, dtype: np.dtype[Any]) -> None:
    if not isinstance(pieces, int) or not 3 <= pieces <= 1000:
        raise OptionError(f"`pieces` must be a whole number from 3 to 1,000, not {pieces!r}.")
    graph = model.graph
    computed_from = [name for node in graph.node if not only_moves(node) for name in reads_of(node)]
    hidden = {name for node in nodes_for(graph, computed_from) for name in node.output}
    knots, heights = _tanh_knots(pieces)
    nodes = []
    for position, node in enumerate(graph.node):
        if node.op_type not in ("Sigmoid", "Tanh") or node.output[0] not in hidden:
            nodes.append(node)
            continue
        writer = NodeWriter(model, f"pieces{position}", dtype)
        if node.op_type == "Tanh":
            _write_polyline(writer, node.input[0], knots, heights)
        else:  # sigmoid(x) = (1 + tanh(x / 2)) / 2
            _write_polyline(writer, node.input[0], 2 * knots, (1 + heights) / 2)
        writer.nodes[-1].output[0] = node.output[0]
        nodes += writer.nodes
    replace_all(graph.node, nodes)


def _tanh_knots(pieces: int) -> tuple[Floats, Floats]:
    """Knots whose chords all miss tanh by about as much; the two outer pieces are flat."""
    # A chord's error is |f″| · width² / 8, so the knots' density goes as √|f″|.
    x = np.linspace(-10, 10, 20001)
    density = np.cumsum(np.sqrt(np.abs(np.tanh(x)) / np.cosh(x) ** 2))
    knots = np.interp(np.linspace(0, density[-1], 2 * pieces + 1)[2:-2:2], density, x)
    knots = (knots - knots[::-1]) / 2
    return knots, np.tanh(knots)


def _write_polyline(writer: NodeWriter, x: str, knots: Floats, heights: Floats) -> None:
    bends = np.diff([0, *(np.diff(heights) / np.diff(knots)), 0])
    terms = [
        writer.node(
            "Mul",
            writer.node("Relu", writer.node("Sub", x, writer.constant(knot))),
            writer.constant(bend),
        )
        for knot, bend in zip(knots, bends, strict=True)
    ]
    writer.node("Add", writer.node("Sum", *terms), writer.constant(heights[0]))
