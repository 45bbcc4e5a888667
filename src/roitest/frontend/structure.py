"""What an ONNX graph's wiring says about its tensors, before any shape is known."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import takewhile

from onnx import GraphProto, NodeProto
from onnx.numpy_helper import to_array

from roitest.frontend.protos import SHAPE_ONLY, attributes_of, reads_of
from roitest.frontend.registry import OPERATORS
from roitest.frontend.sources import Ending, Wiring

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


class Structure(Wiring):
    def __init__(self, graph: GraphProto, varying: set[str]) -> None:
        self.graph = graph
        self.varying = varying
        self.producers = {name: node for node in graph.node for name in node.output}

    def lineage(self, name: str) -> Iterator[NodeProto]:
        """A tensor's producer, then that of its first varying input, and so on."""
        while node := self.producers.get(name):
            yield node
            name = next((source for source in node.input if source in self.varying), "")

    def head(self, name: str) -> NodeProto | None:
        """The last node that computes something for a tensor."""
        return next((node for node in self.lineage(name) if not only_moves(node)), None)

    def origin(self, name: str) -> str:
        """The tensor of which this one is a plain copy, or else itself."""
        copies = list(takewhile(lambda node: node.op_type == "Identity", self.lineage(name)))
        return str(copies[-1].input[0]) if copies else name

    def ending(self, name: str) -> Ending | None:
        """A softmax counts only if none of its classes was cut off."""
        head, moves = self.head(name), takewhile(only_moves, self.lineage(name))
        if head is not None and head.op_type in ("Softmax", "LogSoftmax"):
            is_cut = any(node.op_type in ("Slice", "Gather", "Split") for node in moves)
            return None if is_cut else "softmax"
        return "sigmoid" if head is not None and head.op_type == "Sigmoid" else None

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

    def pairs_tokens(self, name: str) -> bool:
        """Is a tensor an attention matrix, or its product with the values?"""
        is_softmax = False
        for node in self.lineage(name):
            is_softmax |= node.op_type == "Softmax"
            if is_softmax and node.op_type == "Reshape":  # PyTorch multiplies all heads as a batch
                continue
            if node.op_type in _CHANGES_AXES or node.op_type in _CHANNELS_FIRST:
                return node.op_type in ("MatMul", "Einsum") and self.varying.issuperset(node.input)
        return False

    def attention_matrices(self) -> list[str]:
        """In the order of the layers."""
        made = (node.output[0] for node in self.graph.node if node.op_type == "Softmax")
        return [name for name in made if self.pairs_tokens(name)]

    def input_channel_axis(self, image: str, rank: int) -> int | None:
        """The axis of the input that the first convolution or the like takes for channels."""
        origins: dict[str, list[int | None]] = {image: list(range(rank))}
        for node in self.graph.node:
            sources = [name for name in reads_of(node) if name in origins]
            if not sources or node.op_type in SHAPE_ONLY:
                continue
            axes, attributes = list(origins[sources[0]]), attributes_of(node)
            if node.op_type in _CHANNELS_FIRST:
                return axes[1] if len(axes) > 1 else None
            if node.op_type == "Transpose":
                order = attributes.get("perm", range(len(axes))[::-1])
                if sorted(order) != list(range(len(axes))):
                    continue
                axes = [axes[axis] for axis in order]
            elif node.op_type == "Unsqueeze" and (added := self._added_axis(node)) is not None:
                axes.insert(added % (len(axes) + 1), None)  # Keras does a 1-D convolution in 2-D
            elif node.op_type in _CHANGES_AXES:
                continue
            origins |= dict.fromkeys(node.output, axes)
        return None

    def _added_axis(self, unsqueeze: NodeProto) -> int | None:
        axes = attributes_of(unsqueeze).get("axes")
        for name in unsqueeze.input[1:]:
            stored = [tensor for tensor in self.graph.initializer if tensor.name == name]
            made = (
                attributes_of(self.producers[name]).get("value") if name in self.producers else None
            )
            axes = next(
                (to_array(t).ravel().tolist() for t in (*stored, made) if t is not None), None
            )
        return int(axes[0]) if axes is not None and len(axes) == 1 else None
