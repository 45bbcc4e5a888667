"""The rule of `places` for each of PyTorch's operations."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

from roitest.arrays import Array, Shape
from roitest.frontend import places
from roitest.frontend.images import ImageInput
from roitest.frontend.modules.tape import IMAGE, WRITE, Call, Tape, Varying
from roitest.frontend.places import Places, Window

_MOVES = ("Slice", "Split", "Gather", "Tile", "Concat", "DepthToSpace", "SpaceToDepth", WRITE)
_KEEPING = ("Identity", "Expand", "Softmax", "LogSoftmax")
# PyTorch tags most operations that work value by value as such, but not these.
_UNTAGGED = frozenset(
    {
        *("copy", "cumsum", "elu", "gelu", "hardsigmoid", "hardswish", "hardtanh", "leaky_relu"),
        *("log_sigmoid_forward", "masked_fill", "mish", "prelu_kernel", "rrelu_with_noise"),
        *("softplus", "threshold", "where", "floor_divide", "native_dropout", "fill", "zero"),
    }
)


def places_on_tape(tape: Tape, image: ImageInput, name: str) -> Places:
    start = Places.of_image(image, tape.shapes[IMAGE])
    known = {IMAGE: start}
    for call in tape.calls_for(name):
        for part, output in enumerate(call.outputs):
            try:
                known[output] = _follow(tape, call, known, part)
            except (ValueError, TypeError, IndexError, RuntimeError):  # a form that no rule covers
                known[output] = places.nowhere(start, tape.shapes[output])
    return known.get(name) or places.nowhere(start, ())


def _follow(tape: Tape, call: Call, known: dict[str, Places], part: int) -> Places:
    """`part` says which of the call's outputs this is."""
    kind, shape = call.kind, tape.shapes[call.outputs[part]]
    sources = [known[name] for name in call.sources]
    first = sources[0]
    if all(source.is_nowhere for source in sources):
        return places.nowhere(first, shape)
    if kind in ("Reshape", "Squeeze"):
        if call.operation == "as_strided" and first.shape != shape:
            raise ValueError("it depends on how the values are stored")
        return places.reshaped(first, shape)
    if kind == "Transpose":
        return places.transposed(first, tape.order_of(call))
    if kind == "Pad":
        before = (call.setting("pad") or call.setting("padding"))[::2][::-1]
        return places.padded(first, shape, [0] * (len(shape) - len(before)) + list(before))
    if kind == "Resize" or call.operation.startswith("adaptive"):
        return places.resized(first, shape)
    if kind in ("Conv", "MaxPool", "AveragePool"):
        windows = _windows(tape, call, shape)
        return places.windowed(first, shape, windows, kind == "Conv", call.setting("transposed"))
    if kind.startswith("Reduce"):
        axes = np.ravel(call.setting("dim", []) if call.setting("dim") is not None else [])
        return places.reduced(first, axes.tolist() or range(len(first.shape)), shape)
    if kind == "MatMul":
        left, right = (known.get(getattr(x, "name", "")) for x in call.arguments[0][-2:])
        return (
            places.multiplied(left, right, shape)
            if left or right
            else places.in_place(sources, shape)
        )
    if kind in _MOVES:
        return _moved(tape, call, sources, shape, part)
    if call.operation == "glu":
        axis = call.setting("dim", -1)
        return places.moved(sources, shape, lambda arrays: np.split(arrays[0], 2, axis)[0])
    if call.operation == "copy":
        return places.in_place(sources[-1:], shape)
    is_pointwise = call.operation in _UNTAGGED or _is_tagged_pointwise(call.operation)
    if is_pointwise or kind in _KEEPING or (kind.endswith("Normalization") and part == 0):
        return places.in_place(sources, shape)
    # Assigning through a mask, as in `x[x < 0] = 0`, leaves the rest where it was.
    if call.operation == "index_put" and isinstance(call.arguments[0][0], Varying):
        return first
    return places.nowhere(first, shape)


def _is_tagged_pointwise(operation: str) -> bool:
    variants = getattr(torch.ops.aten, operation, None)
    overloads = [] if variants is None else [getattr(variants, x) for x in variants.overloads()]
    return any(torch.Tag.pointwise in overload.tags for overload in overloads)


def _moved(tape: Tape, call: Call, sources: list[Places], shape: Shape, part: int) -> Places:
    joins = call.kind in ("Concat", WRITE)
    if not joins and (len(sources) > 1 or not isinstance(call.arguments[0][0], Varying)):
        raise ValueError("the image decides what moves where")

    def constant(tensor: Any) -> Any:
        return torch.full(tensor.shape, torch.nan) if joins else tensor.cpu()

    def move(arrays: list[Array]) -> Array:
        values = dict(zip(call.sources, map(torch.tensor, arrays), strict=True))
        return np.asarray(call.repeat(values, constant)[part].numpy())

    if call.operation == "cat":
        return places.joined(sources, shape, call.setting("dim", 0), move)
    return places.moved(sources, shape, move)


def _windows(tape: Tape, call: Call, shape: Shape) -> list[Window]:
    if call.kind == "Conv":
        weight = call.setting("weight")
        kernel = (tape.shapes[weight.name] if isinstance(weight, Varying) else weight.shape)[2:]
    else:
        rank = next(int(letter) for letter in call.operation if letter.isdigit())
        kernel = np.broadcast_to(call.setting("kernel_size"), rank).tolist()
    settings = (
        call.setting("stride") or kernel,
        call.setting("padding", 0),
        call.setting("dilation", 1),
    )
    columns = zip(*np.broadcast_arrays(kernel, *settings), strict=True)
    return [Window((size - 1) * gap + 1, stride, pad) for size, stride, pad, gap in columns]
