"""What a model offers to a test: its inputs, outputs and maps, and what is not supported."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import NamedTuple

import onnx

from roitest.frontend import editing
from roitest.frontend.protos import opset_of
from roitest.frontend.reading import read_onnx
from roitest.frontend.structure import Structure
from roitest.frontend.support import Support


class TensorInfo(NamedTuple):
    name: str
    shape: tuple[int | None, ...] | None
    """None for a free size, or for a shape that is not known."""
    made_by: str


@dataclass(frozen=True)
class Inspection:
    opset: int
    inputs: list[TensorInfo]
    outputs: list[TensorInfo]
    maps: list[TensorInfo]
    """Inner tensors of the image's rank that can serve for `Attention`, or as `output`."""
    unsupported: list[str]


def inspect_model(source: str | os.PathLike[str] | onnx.ModelProto) -> Inspection:
    """Describe any ONNX model, even one that `load_model` refuses.

    Of several inputs, the first one of the highest rank is taken for the image.

    Returns:
        Its `inputs`, `outputs` and possible `maps`, and a line for each `unsupported` node.

    Examples:
        >>> from roitest import demo
        >>> roitest.inspect_model(demo.NETWORK).unsupported
        []
    """
    model = read_onnx(source)
    editing.fix_inputs(model, {})
    graph = model.graph
    inferred = onnx.shape_inference.infer_shapes(model, data_prop=True).graph
    shapes = {v.name: _shape(v) for v in (*inferred.value_info, *inferred.output, *graph.input)}
    image = max((v.name for v in graph.input), key=lambda name: len(shapes[name] or ()), default="")
    support = Support(graph, image)
    structure = Structure(graph, support.varying)

    def info(name: str) -> TensorInfo:
        head = structure.head(name)
        return TensorInfo(name, shapes.get(name), head.op_type if head else "")

    outputs = [value.name for value in graph.output]
    rank = len(shapes.get(image) or ())
    maps = [
        info(name)
        for name in structure.producers
        if name in support.varying and name not in outputs and _is_map(shapes.get(name), rank)
    ]
    inputs = [info(value.name) for value in graph.input]
    return Inspection(opset_of(model), inputs, [*map(info, outputs)], maps, support.problems)


def _shape(value: onnx.ValueInfoProto) -> tuple[int | None, ...] | None:
    tensor = value.type.tensor_type
    return (
        tuple(d.dim_value or None for d in tensor.shape.dim) if tensor.HasField("shape") else None
    )


def _is_map(shape: tuple[int | None, ...] | None, rank: int) -> bool:
    """It has the input's rank or holds tokens, and is not just one number for each channel."""
    if shape is None:
        return True
    is_tokens = len(shape) == 3 < rank
    return (len(shape) == rank or is_tokens) and sum(length != 1 for length in shape[1:]) >= min(
        rank - 2, 2
    )
