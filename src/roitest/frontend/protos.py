"""Small helpers for walking ONNX graphs."""

from collections.abc import Container, Iterable, Iterator
from typing import Any

import onnx
from onnx import AttributeProto, GraphProto, NodeProto

SHAPE_ONLY = frozenset({"Shape", "Size", "RandomNormalLike", "RandomUniformLike", "EyeLike"})
"""Operators that read only their input's shape."""

RANDOM = frozenset(
    {
        "RandomNormal",
        "RandomNormalLike",
        "RandomUniform",
        "RandomUniformLike",
        "Bernoulli",
        "Multinomial",
    }
)


def is_standard(domain: str) -> bool:
    return domain in ("", "ai.onnx")


def opset_of(model: onnx.ModelProto) -> int:
    return max(
        (entry.version for entry in model.opset_import if is_standard(entry.domain)), default=0
    )


def attributes_of(node: NodeProto) -> dict[str, Any]:
    values = {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute}
    return {
        name: value.decode(errors="replace") if isinstance(value, bytes) else value
        for name, value in values.items()
    }


def subgraphs(node: NodeProto) -> list[GraphProto]:
    return [a.g for a in node.attribute if a.type == AttributeProto.GRAPH]


def all_nodes(graph: GraphProto) -> Iterator[NodeProto]:
    for node in graph.node:
        yield node
        for body in subgraphs(node):
            yield from all_nodes(body)


def reads_of(node: NodeProto) -> list[str]:
    """A node's inputs, and every name that its subgraphs mention."""
    names = [name for name in node.input if name]
    for body in subgraphs(node):
        names += [name for inner in body.node for name in reads_of(inner)]
        names += [output.name for output in body.output]
    return names


def nodes_for(
    graph: GraphProto, wanted: Iterable[str], given: Container[str] = ()
) -> list[NodeProto]:
    """The nodes needed to compute `wanted` from `given`, in order."""
    needed, nodes = set(wanted), []
    for node in reversed(graph.node):
        if any(name in needed and name not in given for name in node.output):
            nodes.append(node)
            needed.update(reads_of(node))
    return nodes[::-1]


def describe(node: NodeProto) -> str:
    kind = node.op_type if is_standard(node.domain) else f"{node.domain}.{node.op_type}"
    return f"{kind} {node.name or next(iter(node.output), '')!r}"
