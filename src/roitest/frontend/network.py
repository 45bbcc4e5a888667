"""An ONNX model made ready for testing: one image input, and everything else constant."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike

from roitest.arrays import Array, Floats, Shape
from roitest.cores import allowed_threads
from roitest.errors import ModelError, OptionError, UnsupportedModelError
from roitest.frontend import editing
from roitest.frontend.images import ChannelAxis, ImageInput
from roitest.frontend.layered import LayeredRunner, Tail, probe_image, unknown_name
from roitest.frontend.pieces import replace_hidden_curves
from roitest.frontend.places import Places
from roitest.frontend.protos import RANDOM, all_nodes, nodes_for, reads_of
from roitest.frontend.runtime import open_session, run_session
from roitest.frontend.scaling import Scaling
from roitest.frontend.sketching import sketch_network
from roitest.frontend.steps import places_in_outline
from roitest.frontend.structure import Structure
from roitest.frontend.support import Support

_FLOAT_TYPES = (onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE, onnx.TensorProto.FLOAT16)
# Threads pay from about this many weights times pixels.
LARGE_PASS = 2**27
# So that a model with very many weights gets one session for all sizes.
LEAST_PIXELS = 2**7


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

    def __post_init__(self) -> None:
        if not isinstance(self.seed, int | np.integer) or not 0 <= self.seed < 2**63:
            raise OptionError(
                f"The model's `seed` (--model-seed) is a whole number from 0, not {self.seed!r}."
            )
        if self.input_shape is not None:
            object.__setattr__(self, "input_shape", _checked_shape(self.input_shape))


def _checked_shape(given: Sequence[int | None]) -> tuple[int | None, ...]:
    sizes = [0 if n is None else n for n in given] if np.iterable(given) else []
    is_whole = all(isinstance(n, int | np.integer) and n >= 0 for n in sizes)
    if len(sizes) < 2 or not is_whole or sizes[0] > 1:
        raise OptionError(
            "`input_shape` (--input-shape) is a batch axis of 1 and then whole numbers, with 0 "
            f"for any size, such as (1, 1, 0, 0); not {given!r}."
        )
    return tuple(int(n) or None for n in sizes)


class Network(LayeredRunner):
    """Takes over `proto` and edits it. It may still hold nodes that the engine refuses."""

    def __init__(self, proto: onnx.ModelProto, options: LoadOptions) -> None:
        super().__init__()
        self.proto = proto
        editing.fix_inputs(proto, options.fixed_inputs)
        declared = [output.name for output in proto.graph.output]
        self.outputs = declared if options.output is None else [self.tensor_named(options.output)]
        editing.cut_at(proto, self.outputs)
        self._is_random = editing.seed_random_nodes(proto, options.seed)
        self._sessions: dict[tuple[Any, ...], Any] = {}
        self._threads = allowed_threads()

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

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _threads=allowed_threads())  # a worker may be allowed fewer

    @cached_property
    def digest(self) -> str:
        """SHA-256 of the model as it is tested, load options included."""
        return hashlib.sha256(self.proto.SerializeToString(deterministic=True)).hexdigest()

    def tensor_named(self, name: str) -> str:
        """The tensor of this name, or the first output of the node of this name."""
        graph = self.proto.graph
        known = {node.name: node.output[0] for node in graph.node if node.name and node.output}
        known |= {output: output for node in graph.node for output in node.output}
        known |= {value.name: value.name for value in graph.input}
        if name in known:
            return str(known[name])
        raise unknown_name("tensor", name, known, "`roitest inspect` lists them.")

    def require_supported(self) -> None:
        if problems := self.support.problems:
            listed = "".join(f"\n  {problem}" for problem in problems)
            raise UnsupportedModelError(
                f"No p-value can be proven through {len(problems)} node(s) of this model:{listed}\n"
                "If they only post-process the scores, name an earlier tensor with `output` "
                "(--output); `roitest inspect` lists them. Otherwise leave `method` (--method) "
                "out: the default method takes any model."
            )

    def session(self, names: Sequence[str], image_shape: Shape = ()) -> Any:
        """An onnxruntime session that can return these tensors."""
        declared = {output.name for output in self.proto.graph.output}
        extra = tuple(name for name in names if name not in declared)
        work = self._weight_count * max(math.prod(image_shape[1:]), LEAST_PIXELS)
        threads = self._threads if work >= LARGE_PASS else 1
        has_draws = self._is_random and bool(image_shape)
        key = extra, threads, image_shape if has_draws else ()
        session = self._sessions.get(key)
        if session is None:
            proto = self._with_outputs(extra)
            if has_draws:
                editing.with_constants(proto, self._first_draws(image_shape))
            session = open_session(proto, threads)
            # A session's random nodes move on with each run, and only the first draw is ours.
            if not any(node.op_type in RANDOM for node in all_nodes(proto.graph)):
                self._sessions[key] = session
        return session

    def run(self, image: Floats, names: Sequence[str]) -> list[Array]:
        """onnxruntime's values of these tensors, for a channels × space image."""
        return run_session(self.session(names, image.shape), names, self._feeds(image))

    def places(self, name: str, space: Shape) -> Places:
        return places_in_outline(sketch_network(self, self.image_shape(space), [name]), self.image)

    def tail(self, start: str, end: str, space: Shape) -> Tail:
        graph, following = self.proto.graph, {start}
        for node in graph.node:
            if following.intersection(reads_of(node)):
                following |= self.support.varying.intersection(node.output)
        # Of these, the tail can read only the shapes.
        earlier = self.support.varying - following
        read = {name for n in nodes_for(graph, [end], earlier | {start}) for name in reads_of(n)}
        names, probe = [start, *sorted(read & earlier)], probe_image(self.image_shape(space))
        examples = dict(zip(names, self._run_once(probe, names), strict=True))
        session, dtype = (
            open_session(editing.part_of(self.proto, examples, end)),
            examples[start].dtype,
        )

        def run(values: Floats) -> Array:
            return run_session(session, [end], examples | {start: values.astype(dtype)})[0]

        return Tail(examples[start].shape, self.precision.itemsize < 4, run)

    def close_sessions(self) -> None:
        """A session keeps the memory of its largest run."""
        self._sessions = {}

    @cached_property
    def _weight_count(self) -> int:
        return sum(math.prod(tensor.dims) for tensor in self.proto.graph.initializer)

    def _feeds(self, image: Floats) -> dict[str, Array]:
        return {self.image.name: np.ascontiguousarray(self.image.as_batch(image), self.dtype)}

    def _with_outputs(self, names: Sequence[str]) -> onnx.ModelProto:
        proto = onnx.ModelProto()
        proto.CopyFrom(self.proto)
        declared = {output.name for output in proto.graph.output}
        proto.graph.output.extend(onnx.ValueInfoProto(name=n) for n in names if n not in declared)
        return proto

    def _run_once(self, image: Floats, names: Sequence[str]) -> list[Array]:
        return run_session(open_session(self._with_outputs(names)), names, self._feeds(image))

    def _first_draws(self, image_shape: Shape) -> dict[str, Array]:
        """Of the random nodes that neither read the image's values nor lie in a subgraph."""
        made = (node.output[0] for node in self.proto.graph.node if node.op_type in RANDOM)
        names = [name for name in made if name not in self.support.varying]
        draws = self._run_once(probe_image(image_shape), names) if names else []
        return dict(zip(names, draws, strict=True))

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


def scaling_network(scaling: Scaling, image: ImageInput) -> Network:
    """The scaling alone, in float64, for a model that is not an ONNX graph."""
    helper = onnx.helper
    graph = helper.make_graph(
        [helper.make_node("Identity", ["image"], ["scaled"])],
        "scaling",
        [helper.make_tensor_value_info("image", onnx.TensorProto.DOUBLE, image.shape)],
        [onnx.ValueInfoProto(name="scaled")],
    )
    proto = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=10)
    return Network(proto, LoadOptions(scaling=scaling, channel_axis=image.channel_choice))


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
