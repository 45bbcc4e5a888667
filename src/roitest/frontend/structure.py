"""What an ONNX graph's wiring says about its tensors, before any shape is known."""

from __future__ import annotations

from collections.abc import Iterator

from onnx import GraphProto, NodeProto

from roitest.frontend.protos import SHAPE_ONLY, attributes_of, reads_of
from roitest.frontend.registry import OPERATORS

_CHANNELS_FIRST = frozenset(
    {
        "Conv",
        "ConvTranspose",
        "MaxPool",
        "AveragePool",
        "BatchNormalization",
        "InstanceNormalization",
        "GroupNormalization",
        "DepthToSpace",
        "SpaceToDepth",
    }
)
_CHANGES_AXES = frozenset(
    {
        "Reshape",
        "Flatten",
        "Squeeze",
        "Unsqueeze",
        "Gather",
        "Gemm",
        "MatMul",
        "Einsum",
        "Loop",
        "If",
    }
)


def only_moves(node: NodeProto) -> bool:
    operator = OPERATORS.get(node.op_type)
    return node.op_type in ("Cast", "Dropout") or (
        operator is not None and operator.family == "layout"
    )


class Structure:
    def __init__(self, graph: GraphProto, varying: set[str]) -> None:
        self._graph = graph
        self._varying = varying
        self.producers = {name: node for node in graph.node for name in node.output}

    def lineage(self, name: str) -> Iterator[NodeProto]:
        """A tensor's producer, then that of its first varying input, and so on."""
        while node := self.producers.get(name):
            yield node
            name = next((source for source in node.input if source in self._varying), "")

    def head(self, name: str) -> NodeProto | None:
        """The last node that computes something for a tensor."""
        return next((node for node in self.lineage(name) if not only_moves(node)), None)

    def channel_axis(self, name: str) -> int | None:
        """Where a convolution or the like left a tensor's channels, if that can be followed."""
        permutations: list[list[int]] = []
        for node in self.lineage(name):
            if node.op_type in _CHANNELS_FIRST:
                axis = 1
                for permutation in reversed(permutations):
                    axis = permutation.index(axis)
                return axis
            if node.op_type == "Transpose" and "perm" in attributes_of(node):
                permutations.append(attributes_of(node)["perm"])
            elif node.op_type in _CHANGES_AXES or node.op_type == "Transpose":
                break
        return None

    def holds_tokens(self, name: str) -> bool:
        """Was a tensor of the input's rank less one made by flattening, not by dropping an axis?"""
        for node in self.lineage(name):
            if node.op_type.startswith("Reduce") or node.op_type in ("Gather", "Squeeze"):
                return False
            if node.op_type in _CHANGES_AXES:
                return True
        return False

    def input_channel_axis(self, image: str) -> int | None:
        """The axis of the input that the first convolution or the like takes for channels."""
        permutations: dict[str, list[int] | None] = {image: None}
        for node in self._graph.node:
            sources = [name for name in reads_of(node) if name in permutations]
            if not sources or node.op_type in SHAPE_ONLY or node.op_type in _CHANGES_AXES:
                continue
            order = permutations[sources[0]]
            if node.op_type in _CHANNELS_FIRST:
                return 1 if order is None else order[1]
            if node.op_type == "Transpose":
                step = attributes_of(node).get("perm")
                if step is None:
                    continue
                order = step if order is None else [order[axis] for axis in step]
            permutations |= dict.fromkeys(node.output, order)
        return None
