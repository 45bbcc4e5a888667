"""The operations that one forward pass of a module performs, seen in PyTorch's dispatcher.

There, every module looks alike: functional or not, scripted or not. The tape is also written as
an ONNX graph without weights, so that what `Structure` knows of graphs serves modules too.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import onnx
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from roitest.arrays import Shape

IMAGE = "image"
WRITE = "write"
"""Stands for the effect that changing a view has on the tensor that it views."""

# The nearest ONNX operator, for the operations whose kind matters.
_KINDS = {
    "Identity": "alias|detach|clone|to_copy|lift_fresh",
    "Reshape": "view|unsafe_view|reshape_alias|as_strided|unsqueeze",
    "Squeeze": "squeeze",
    "Transpose": "permute|transpose|t",
    "Slice": "slice|narrow_copy",
    "Split": "(unsafe_)?split(_with_sizes)?",
    "Gather": "select|unbind|index|index_select|gather",
    "Concat": "cat|stack",
    "Expand": "expand",
    "Tile": "repeat|flip|roll|rot90|unfold|im2col|channel_shuffle",
    "Pad": r"constant_pad_nd|(reflection|replication)_pad\dd",
    "DepthToSpace": "pixel_shuffle",
    "SpaceToDepth": "pixel_unshuffle",
    "Conv": "convolution",
    "MaxPool": r"(adaptive_)?max_pool\dd(_with_indices)?",
    "AveragePool": r"(adaptive_)?avg_pool\dd",
    "Resize": "upsample_.*",
    "BatchNormalization": ".*batch_norm.*",
    "GroupNormalization": "native_group_norm",
    "LayerNormalization": "native_layer_norm|fused_rms_norm",
    "ReduceMean": "mean",
    "ReduceMax": "amax|max",
    "ReduceSum": "sum|amin|min|var|std|var_mean|std_mean|linalg_vector_norm|logsumexp",
    "MatMul": "mm|bmm|addmm|baddbmm",
    "Softmax": "(safe_)?softmax",
    "LogSoftmax": "log_softmax",
    "Sigmoid": "sigmoid",
}
_HEADS = ("Softmax", "LogSoftmax", "Sigmoid")
_READS_ONLY_A_SHAPE = "new_.*|.*_like"


@dataclass(frozen=True)
class Varying:
    """Stands for an argument that depends on the image."""

    name: str


class Address(NamedTuple):
    """Finds a tensor in another pass: the first input, or an output, of an operation's nth call."""

    operation: str
    turn: int
    output: int | None


class Call(NamedTuple):
    operation: str
    kind: str
    function: Any
    arguments: Any
    """Positional and by keyword, with a `Varying` for each tensor that depends on the image."""
    outputs: list[str]

    @property
    def sources(self) -> list[str]:
        return [leaf.name for leaf in tree_leaves(self.arguments) if isinstance(leaf, Varying)]

    def setting(self, name: str, default: Any = None) -> Any:
        """An argument, by its name in the operation's schema."""
        args, kwargs = self.arguments
        names = [argument.name for argument in self.function._schema.arguments]
        return (dict(zip(names, args, strict=False)) | kwargs).get(name, default)

    def repeat(self, values: Mapping[str, Any], constant: Callable[[Any], Any]) -> list[Any]:
        """Its outputs for other values, with each constant tensor passed through `constant`."""
        arguments = tree_map_only(torch.Tensor, constant, self.arguments)
        args, kwargs = tree_map_only(Varying, lambda leaf: values[leaf.name], arguments)
        return _tensors(self.function(*args, **kwargs))


class _Mode(TorchDispatchMode):  # type: ignore[misc]
    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """PyTorch would otherwise import its compiler, which takes seconds."""
        return False


class Tape(_Mode):
    """Records while it is entered. It keeps shapes and constants, and no varying tensor."""

    def __init__(self, image: Any) -> None:
        super().__init__()
        self.calls: list[Call] = []
        self.shapes: dict[str, Shape] = {}
        self.dtypes: dict[str, Any] = {}
        self.addresses: dict[str, Address] = {}
        self.aliases: dict[str, str | None] = {}
        """Layers' results and outputs; None if they do not depend on the image."""
        self.is_random = False
        self._turns: Counter[str] = Counter()
        self._names: dict[Any, str] = {}
        self._define(IMAGE, image)

    def name_of(self, tensor: Any) -> str | None:
        return self._names.get(_key(tensor))

    def __torch_dispatch__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        operation = _operation(function)
        turn = self._turns[operation] = self._turns[operation] + 1
        self.is_random |= torch.Tag.nondeterministic_seeded in function.tags
        arguments = tree_map_only(torch.Tensor, self._stand_in, (args, kwargs or {}))
        whole = args[0]._base if _changes_values_of(function, args) else None
        before = None if whole is None else self._stand_in(whole)
        result = function(*args, **(kwargs or {}))

        tensors = _tensors(result)
        names = [f"{operation} {turn}" + f".{i}" * (i > 0) for i in range(len(tensors))]
        call = Call(operation, _kind(operation), function, arguments, names)
        if not call.sources or re.fullmatch(_READS_ONLY_A_SHAPE, operation):
            for tensor in tensors:  # its memory may have held a varying one
                self._names.pop(_key(tensor), None)
            return result
        self.calls.append(call)
        for position, (name, tensor) in enumerate(zip(names, tensors, strict=True)):
            self._define(name, tensor)
            self.addresses[name] = Address(operation, turn, position)
        if call.kind in _HEADS:  # how logits are computed may change when gradients are wanted
            self.addresses[call.sources[0]] = Address(operation, turn, None)
        if whole is not None and whole.numel() > args[0].numel():
            self._note_write(whole, before, args[0], names[0])
        return result

    def calls_for(self, name: str, given: str = IMAGE) -> list[Call]:
        """Those that compute a tensor from another, in order."""
        needed, calls = {name} - {given}, []
        for call in reversed(self.calls):
            if needed.intersection(call.outputs):
                calls.append(call)
                needed |= {*call.sources} - {given}
        return calls[::-1]

    def graph(self) -> onnx.GraphProto:
        nodes = [self._node(call) for call in self.calls if call.outputs]
        for alias, name in self.aliases.items():
            nodes.append(onnx.helper.make_node("Identity", [name or ""], [alias]))
        return onnx.GraphProto(node=nodes)

    def order_of(self, transpose: Call) -> list[int]:
        order = list(range(len(self.shapes[transpose.outputs[0]])))
        if transpose.operation == "permute":
            return [order[axis] for axis in transpose.setting("dims")]
        if order:
            first, second = transpose.setting("dim0", 0), transpose.setting("dim1", -1)
            order[first], order[second] = order[second], order[first]
        return order

    def _node(self, call: Call) -> onnx.NodeProto:
        kind, inputs = call.kind, call.sources
        if kind == "Transpose" and (order := self.order_of(call)):
            return onnx.helper.make_node(kind, inputs, call.outputs, perm=order)
        if kind == "MatMul" and len(inputs) == 1:
            inputs = [*inputs, "weights"]
        if kind in ("Reshape", "Slice") and self.shapes[inputs[0]] == self.shapes[call.outputs[0]]:
            kind = "Identity"
        return onnx.helper.make_node(kind, inputs, call.outputs)

    def _note_write(self, whole: Any, before: Any, view: Any, written: str) -> None:
        shape, strides = whole.shape, whole.stride()
        window = view.shape, view.stride(), view.storage_offset() - whole.storage_offset()

        def write(part: Any, old: Any) -> Any:
            new = torch.empty_strided(shape, strides, dtype=part.dtype, device=part.device)
            new.copy_(old).as_strided(*window).copy_(part)
            return new

        name = f"{WRITE} {len(self.calls)}"
        self.calls.append(Call(WRITE, WRITE, write, ((Varying(written), before), {}), [name]))
        self._define(name, whole)

    def _stand_in(self, tensor: Any) -> Any:
        name = self.name_of(tensor)
        return tensor if name is None else Varying(name)

    def _define(self, name: str, tensor: Any) -> None:
        self._names[_key(tensor)] = name
        self.shapes[name], self.dtypes[name] = tuple(tensor.shape), tensor.dtype


class Watcher(_Mode):
    """Picks tensors out of a pass, by their addresses on a tape."""

    def __init__(self, wanted: Mapping[str, Address]) -> None:
        super().__init__()
        self.values: dict[str, Any] = {}
        """Copies, since a later operation may overwrite a tensor."""
        self.originals: dict[str, Any] = {}
        self.is_paused = False
        self._turns: Counter[str] = Counter()
        self._wanted: dict[tuple[str, int], list[tuple[str, int | None]]] = {}
        for name, (operation, turn, output) in wanted.items():
            self._wanted.setdefault((operation, turn), []).append((name, output))

    def __torch_dispatch__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if self.is_paused:
            return function(*args, **(kwargs or {}))
        operation = _operation(function)
        self._turns[operation] += 1
        wanted = self._wanted.get((operation, self._turns[operation]), ())
        for name, output in wanted:
            if output is None:
                self._keep(name, args[0])
        result = function(*args, **(kwargs or {}))
        for name, output in wanted:
            if output is not None:
                self._keep(name, _tensors(result)[output])
        return result

    def _keep(self, name: str, tensor: Any) -> None:
        self.originals[name], self.values[name] = tensor, tensor.clone()


def _operation(function: Any) -> str:
    """Its name, which is the same for the variants that work in place."""
    return str(function.overloadpacket.__name__.strip("_"))


def _kind(operation: str) -> str:
    return next((kind for kind, names in _KINDS.items() if re.fullmatch(names, operation)), "Other")


def _changes_values_of(function: Any, args: Any) -> bool:
    is_in_place = function.overloadpacket.__name__.endswith("_")
    return is_in_place and torch.Tag.inplace_view not in function.tags and torch.is_tensor(args[0])


def _tensors(result: Any) -> list[Any]:
    return [leaf for leaf in tree_leaves(result) if torch.is_tensor(leaf)]


def _key(tensor: Any) -> Any:
    """Subclasses such as MONAI's wrap a tensor anew at each step, so `id` would not do."""
    if tensor.layout != torch.strided:
        return id(tensor)
    return tensor.data_ptr(), tuple(tensor.shape), tensor.stride(), tensor.dtype
