"""An ONNX model made ready for testing: one image input, and everything else constant."""

from __future__ import annotations

import difflib
import hashlib
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import onnx
from numpy.typing import ArrayLike

from roitest.arrays import Array, Floats
from roitest.errors import ModelError, OptionError, UnsupportedModelError
from roitest.frontend import editing
from roitest.frontend.images import ChannelAxis, ImageInput
from roitest.frontend.pieces import replace_hidden_curves
from roitest.frontend.runtime import open_session, run_session
from roitest.frontend.scaling import Scaling
from roitest.frontend.sources import Runner
from roitest.frontend.structure import Structure
from roitest.frontend.support import Support

Item = TypeVar("Item")

_FLOAT_TYPES = (onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE, onnx.TensorProto.FLOAT16)


@dataclass(frozen=True)
class LoadOptions:
    """The keywords of `load_model`."""

    fixed_inputs: Mapping[str, ArrayLike] = field(default_factory=dict)
    output: str | None = None
    channel_axis: ChannelAxis | None = None
    scaling: Scaling | None = None
    pieces: int | None = None
    seed: int = 0
    input_shape: Sequence[int | None] | None = None


class Network(Runner):
    """Takes over `proto` and edits it. It may still hold nodes that the engine refuses."""

    structure: Structure

    def __init__(self, proto: onnx.ModelProto, options: LoadOptions) -> None:
        self.proto = proto
        editing.fix_inputs(proto, options.fixed_inputs)
        declared = [output.name for output in proto.graph.output]
        self.outputs = declared if options.output is None else [self.tensor_named(options.output)]
        editing.cut_at(proto, self.outputs)
        self._is_random = editing.seed_random_nodes(proto, options.seed)
        self._sessions: dict[tuple[str, ...], Any] = {}
        self._remembered: dict[Hashable, Any] = {}

        image = _image_input(proto.graph)
        if options.input_shape is not None:
            editing.redeclare_input(image, proto.graph, options.input_shape)
        self.dtype = onnx.helper.tensor_dtype_to_np_dtype(image.type.tensor_type.elem_type)
        """What `run` feeds the graph. A scaling takes float64, whatever the model's own type."""
        self.precision = self.dtype
        """The model's own type."""
        self.image = _describe_input(proto.graph, image, options.channel_axis)
        self.scaled_input = self.image.name
        if options.scaling is not None:
            self._prepend(options.scaling)
        self.original: Network | None = None
        """The network before `pieces` changed it."""
        if options.pieces is not None:
            copy = onnx.ModelProto.FromString(proto.SerializeToString())
            self.original = Network(
                copy, LoadOptions(channel_axis=options.channel_axis, seed=options.seed)
            )
            replace_hidden_curves(proto, options.pieces, self.precision)
        self.support = Support(proto.graph, self.image.name)
        self.outputs = [n for n in self.outputs if n in self.support.varying] or self.outputs
        self.structure = Structure(proto.graph, self.support.varying)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_sessions": {}}

    @cached_property
    def digest(self) -> str:
        """SHA-256 of the model as it is tested, load options included."""
        return hashlib.sha256(self.proto.SerializeToString(deterministic=True)).hexdigest()

    def remembered(self, key: Hashable, build: Callable[[], Item]) -> Item:
        """Keep something small that was derived from the graph."""
        if key not in self._remembered:
            self._remembered[key] = build()
        item: Item = self._remembered[key]
        return item

    def tensor_named(self, name: str) -> str:
        """The tensor of this name, or the first output of the node of this name."""
        graph = self.proto.graph
        known = {node.name: node.output[0] for node in graph.node if node.name and node.output}
        known |= {output: output for node in graph.node for output in node.output}
        known |= {value.name: value.name for value in graph.input}
        if name in known:
            return str(known[name])
        close = difflib.get_close_matches(name, known, cutoff=0.5)
        hint = f"Did you mean {' or '.join(map(repr, close))}? " if close else ""
        raise OptionError(f"The model has no tensor {name!r}. {hint}`roitest inspect` lists them.")

    def require_supported(self) -> None:
        if problems := self.support.problems:
            listed = "".join(f"\n  {problem}" for problem in problems)
            raise UnsupportedModelError(
                f"No p-value can be proven through {len(problems)} node(s) of this model:{listed}\n"
                "If they only post-process the scores, name an earlier tensor with `output` "
                "(--output); `roitest inspect` lists them. Otherwise leave `method` (--method) "
                "out: the default method takes any model."
            )

    def session(self, names: Sequence[str]) -> Any:
        """An onnxruntime session that can return these tensors."""
        declared = {output.name for output in self.proto.graph.output}
        extra = tuple(name for name in names if name not in declared)
        # A session's random nodes move on with each run, and only the first draw is ours.
        session = None if self._is_random else self._sessions.get(extra)
        if session is None:
            proto = onnx.ModelProto()
            proto.CopyFrom(self.proto)
            proto.graph.output.extend(onnx.ValueInfoProto(name=name) for name in extra)
            session = self._sessions[extra] = open_session(proto)
        return session

    def run(self, image: Floats, names: Sequence[str]) -> list[Array]:
        """onnxruntime's values of these tensors, for a channels × space image."""
        batch = np.ascontiguousarray(self.image.as_batch(image), self.dtype)
        return run_session(self.session(names), names, {self.image.name: batch})

    def close_sessions(self) -> None:
        """A session keeps the memory of its largest run."""
        self._sessions = {}

    def _prepend(self, scaling: Scaling) -> None:
        graph, raw = self.proto.graph, "roitest/image"
        # In float32, an offset far above the image's spread would leave few digits of either.
        self.dtype = np.dtype(np.float64)
        writer = editing.NodeWriter(self.proto, "scaling", self.dtype)
        declared = graph.input[0].type.tensor_type
        writer.node("Cast", scaling.write(writer, raw, self.image), to=declared.elem_type)
        declared.elem_type = onnx.TensorProto.DOUBLE
        writer.nodes[-1].output[0] = self.image.name
        editing.replace_all(graph.node, [*writer.nodes, *graph.node])
        graph.input[0].name = raw
        self.image = replace(self.image, name=raw)


def _image_input(graph: onnx.GraphProto) -> onnx.ValueInfoProto:
    names = [value.name for value in graph.input]
    if not names:
        raise ModelError("The model's output does not depend on any free input.")
    if len(names) > 1:
        raise OptionError(
            f"The model has the inputs {names}. Give values for all but the image with "
            "`fixed_inputs` (--fix NAME=VALUE)."
        )
    image = graph.input[0]
    if image.type.tensor_type.elem_type not in _FLOAT_TYPES:
        raise UnsupportedModelError(
            f"The model's input {image.name!r} does not take floating-point numbers. "
            "Export it with a float32 input."
        )
    return image


def _describe_input(
    graph: onnx.GraphProto, value: onnx.ValueInfoProto, chosen: ChannelAxis | None
) -> ImageInput:
    shape = tuple(
        dim.dim_value if dim.dim_value > 0 else None for dim in value.type.tensor_type.shape.dim
    )
    if len(shape) < 2 or shape[0] not in (None, 1):
        raise UnsupportedModelError(
            f"The model's input {value.name!r} has shape {shape}. Export it with a declared "
            "shape whose first axis is a batch of size 1 or of any size."
        )
    return ImageInput.of(
        value.name,
        shape,
        chosen,
        Structure(graph, set()).input_channel_axis(value.name, len(shape)),
    )
