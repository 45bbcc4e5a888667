"""The shapes of a network's layers at one image size, found without allocating any of them.

It is the lowering's own walk, so constants fold and loops unroll alike. ONNX's shape inference
stands in for each operator that acts on the image.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn, Protocol

import numpy as np
import onnx
from onnx import NodeProto, helper, numpy_helper

from roitest.arrays import Shape
from roitest.errors import ImageError, ModelError
from roitest.frontend.images import ImageInput
from roitest.frontend.lowering import Lowering, MisfitError, Scope
from roitest.frontend.protos import SHAPE_ONLY, attributes_of, is_standard, reads_of
from roitest.frontend.registry import OPERATORS

# Longer constants are weights. Shape inference needs the values only of sizes, axes and the like.
MOST_SETTINGS = 64
_INFERENCE_ERRORS = (
    onnx.shape_inference.InferenceError,
    onnx.checker.ValidationError,
    onnx.defs.SchemaError,
)


@dataclass(frozen=True, eq=False)
class Sketch:
    """Stands for a tensor that depends on the image."""

    shape: Shape
    dtype: np.dtype[Any]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def item(self) -> NoReturn:
        """What If and Loop ask of their conditions."""
        raise ValueError("its condition depends on the image")


class Layer(NamedTuple):
    """A node that reads the image. Its `inputs` are sketches, constants or None, by position."""

    kind: str
    attributes: dict[str, Any]
    inputs: list[Any]
    output: Sketch

    @property
    def sources(self) -> list[Sketch]:
        return list(_sketches(self.inputs))


class Outline(NamedTuple):
    image: Sketch
    layers: list[Layer]
    """In the order of evaluation, and one for each output of a node."""
    outputs: list[Sketch]


class Sketchable(Protocol):
    """What is read of a `Network`."""

    proto: onnx.ModelProto
    image: ImageInput
    dtype: np.dtype[Any]
    precision: np.dtype[Any]
    scaled_input: str


def sketch_network(
    network: Sketchable, image_shape: Shape, names: Sequence[str], with_scaling: bool = True
) -> Outline:
    """It takes any model. A shape that cannot be inferred is taken for the largest input's.

    Without `with_scaling`, it starts after the `scaling` that the model was loaded with.
    """
    start = network.image.name if with_scaling else network.scaled_input
    dtype = network.dtype if with_scaling else network.precision
    image = Sketch(network.image.batch_shape(image_shape), dtype)
    walk = _Sketching(network.proto)
    outputs = walk.run(network.proto.graph, {start: image}, names, outer={})
    return Outline(image, walk.layers, list(_sketches(outputs)))


def _sketches(value: Any) -> Iterator[Sketch]:
    if isinstance(value, Sketch):
        yield value
    elif isinstance(value, list):
        for item in value:
            yield from _sketches(item)


class _Sketching(Lowering):
    def __init__(self, model: onnx.ModelProto) -> None:
        super().__init__(model)
        self.layers: list[Layer] = []

    def _apply(self, node: NodeProto, scope: Scope) -> Sequence[Any]:
        try:
            return super()._apply(node, scope)
        except (MisfitError, ModelError, ImageError):  # whoever runs the model will say why
            read = [scope.get(name) for name in reads_of(node)]
            unknown = Sketch((), np.dtype(np.float32))
            like = max(_sketches(read), key=lambda sketch: sketch.size, default=unknown)
            return [self._add("", {}, read, like.shape, like.dtype) for _ in node.output]

    def _evaluate(self, node: NodeProto, inputs: list[Any], scope: Scope) -> Sequence[Any]:
        kind = node.op_type if is_standard(node.domain) else ""
        if kind in ("If", "Loop") or not any(_sketches(inputs)):
            return super()._evaluate(node, inputs, scope)
        if kind in SHAPE_ONLY:
            return super()._evaluate(node, [np.broadcast_to(np.float32(0), inputs[0].shape)], scope)
        if kind.startswith("Sequence") and kind in OPERATORS:  # these only pass items around
            return super()._evaluate(node, inputs, scope)
        if kind == "SplitToSequence":
            x, attributes = inputs[0], attributes_of(node)
            parts = OPERATORS[kind].lower(np.broadcast_to(0, x.shape), *inputs[1:], **attributes)
            return [self._slices(x, [part.shape for part in parts], attributes.get("axis", 0))]
        if kind == "ConcatFromSequence":
            return [self._joined(inputs[0], **attributes_of(node))]
        if kind == "Identity":
            return inputs
        attributes = attributes_of(node)
        return [self._add(kind, attributes, inputs, *form) for form in self._inferred(node, inputs)]

    def _stacked(self, turns: list[Any]) -> Any:
        return self._joined(turns, 0, 1) if any(_sketches(turns)) else super()._stacked(turns)

    def _slices(self, x: Sketch, shapes: list[Shape], axis: int) -> list[Sketch]:
        slices, start = [], 0
        for shape in shapes:
            end = start + (shape[axis] if len(shape) == len(x.shape) else 1)
            settings = {"starts": [start], "ends": [end], "axes": [axis]}
            slices.append(self._add("Slice", settings, [x], shape, x.dtype))
            start = end
        return slices

    def _joined(self, parts: list[Any], axis: int, new_axis: int = 0) -> Sketch:
        shape = list(parts[0].shape)
        if new_axis:
            shape.insert(axis % (len(shape) + 1), len(parts))
        else:
            shape[axis] = sum(part.shape[axis] for part in parts)
        settings = {"axis": axis, "new_axis": new_axis}
        return self._add("Concat", settings, list(parts), tuple(shape), parts[0].dtype)

    def _add(
        self, kind: str, attributes: dict[str, Any], inputs: list[Any], shape: Shape, dtype: Any
    ) -> Sketch:
        self.layers.append(Layer(kind, attributes, inputs, Sketch(shape, dtype)))
        return self.layers[-1].output

    def _inferred(self, node: NodeProto, inputs: list[Any]) -> list[tuple[Shape, np.dtype[Any]]]:
        given = {name: value for name, value in zip(node.input, inputs, strict=True) if name}
        if any(isinstance(value, list) for value in inputs):
            raise ValueError("it reads a sequence")
        types = {
            name: helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(v.dtype), v.shape)
            for name, v in given.items()
        }
        settings = {
            name: numpy_helper.from_array(np.asarray(value))
            for name, value in given.items()
            if not isinstance(value, Sketch) and value.size <= MOST_SETTINGS
        }
        try:
            schema = onnx.defs.get_schema(node.op_type, self._opset, node.domain)
            found = onnx.shape_inference.infer_node_outputs(schema, node, types, settings)
        except _INFERENCE_ERRORS as error:
            raise ValueError(error) from error
        known = {name: form for name in found if (form := _form(found[name])) is not None}
        # An output whose shape stays unknown, such as a mask that nothing reads, is like the first.
        return [known.get(name, known[node.output[0]]) for name in node.output]


def _form(inferred: onnx.TypeProto) -> tuple[Shape, np.dtype[Any]] | None:
    tensor = inferred.tensor_type
    shape = tuple(dim.dim_value if dim.HasField("dim_value") else -1 for dim in tensor.shape.dim)
    if not tensor.HasField("shape") or min(shape, default=0) < 0:
        return None
    return shape, helper.tensor_dtype_to_np_dtype(tensor.elem_type)
