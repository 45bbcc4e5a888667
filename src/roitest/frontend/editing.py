"""Changes to an ONNX model, made before both onnxruntime and the engine see it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import helper, numpy_helper

from roitest.arrays import Array
from roitest.errors import OptionError
from roitest.frontend.protos import RANDOM, all_nodes, nodes_for, opset_of, reads_of


class NodeWriter:
    """Collects new nodes under names that the model does not use."""

    def __init__(self, model: onnx.ModelProto, prefix: str, dtype: np.dtype[Any]) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self._prefix, self._dtype, self._opset = f"roitest/{prefix}", dtype, opset_of(model)

    def node(self, kind: str, *inputs: str, **attributes: Any) -> str:
        name = f"{self._prefix}/{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, inputs, [name], **attributes))
        return name

    def constant(self, values: ArrayLike, dtype: type | None = None) -> str:
        return self.node(
            "Constant", value=numpy_helper.from_array(np.asarray(values, dtype or self._dtype))
        )

    def reduce(self, kind: str, x: str, axes: Sequence[int]) -> str:
        if self._opset < 18:
            return self.node(kind, x, axes=axes)
        return self.node(kind, x, self.constant(axes, np.int64))


def replace_all(field: Any, items: Sequence[Any]) -> None:
    """Set a repeated protobuf field, possibly to some of its own items."""
    copies = [type(item).FromString(item.SerializeToString()) for item in items]
    del field[:]
    field.extend(copies)


def fix_inputs(model: onnx.ModelProto, values: Mapping[str, ArrayLike]) -> None:
    """Turn inputs into constants."""
    graph = model.graph
    declared = {value.name: value.type.tensor_type for value in graph.input}
    for name, value in values.items():
        if name not in declared:
            raise OptionError(f"The model has no input {name!r}. It has {list(declared)}.")
        array = np.asarray(value, helper.tensor_dtype_to_np_dtype(declared[name].elem_type))
        missing = len(declared[name].shape.dim) - array.ndim
        for position in [i for i, t in enumerate(graph.initializer) if t.name == name]:
            del graph.initializer[position]
        graph.initializer.append(numpy_helper.from_array(array[(None,) * missing], name))
    constants = {tensor.name for tensor in graph.initializer}
    replace_all(graph.input, [value for value in graph.input if value.name not in constants])
    model.ir_version = max(model.ir_version, 4)  # before 4, constants had to be inputs too


def cut_at(model: onnx.ModelProto, outputs: Sequence[str]) -> None:
    """Keep only what these tensors need, and make them the outputs."""
    graph = model.graph
    declared = {value.name: value for value in graph.output}
    replace_all(
        graph.output, [declared.get(name, onnx.ValueInfoProto(name=name)) for name in outputs]
    )
    nodes = nodes_for(graph, outputs)
    if len(nodes) < len(graph.node):
        replace_all(graph.node, nodes)
    read = {*outputs, *(name for node in graph.node for name in reads_of(node))}
    replace_all(graph.input, [value for value in graph.input if value.name in read])
    del graph.value_info[:]  # shapes noted at export need not hold at another size


def redeclare_input(
    image: onnx.ValueInfoProto, graph: onnx.GraphProto, shape: Sequence[int | None]
) -> None:
    """Let a convolutional model take other sizes than the one it was exported with."""
    image.CopyFrom(
        helper.make_tensor_value_info(image.name, image.type.tensor_type.elem_type, shape)
    )
    for output in graph.output:
        output.ClearField("type")


def seed_random_nodes(model: onnx.ModelProto, seed: int) -> bool:
    """Make each random node's first draw the same in every session. Says if there are any."""
    nodes = [node for node in all_nodes(model.graph) if node.op_type in RANDOM]
    seeds = np.random.default_rng(seed).integers(1, 2**24, len(nodes))
    for node, value in zip(nodes, seeds, strict=True):
        others = [attribute for attribute in node.attribute if attribute.name != "seed"]
        replace_all(node.attribute, [*others, helper.make_attribute("seed", float(value))])
    return bool(nodes)


def with_constants(model: onnx.ModelProto, values: Mapping[str, Array]) -> None:
    """Replace the nodes that make these tensors by their values."""
    for node in model.graph.node:
        if node.output and (name := node.output[0]) in values:
            value = numpy_helper.from_array(values[name])
            node.CopyFrom(helper.make_node("Constant", [], [name], value=value))


def part_of(model: onnx.ModelProto, inputs: Mapping[str, Array], output: str) -> onnx.ModelProto:
    """A model that computes one tensor from others, which are like these examples."""
    nodes = nodes_for(model.graph, [output], inputs)
    read = {name for node in nodes for name in reads_of(node)}
    declared = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(a.dtype), a.shape)
        for name, a in inputs.items()
    ]
    weights = [tensor for tensor in model.graph.initializer if tensor.name in read]
    graph = helper.make_graph(nodes, "part", declared, [onnx.ValueInfoProto(name=output)], weights)
    return helper.make_model(graph, opset_imports=model.opset_import, ir_version=model.ir_version)
