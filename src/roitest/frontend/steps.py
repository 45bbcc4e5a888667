"""The rule of `places` for each ONNX operator."""

from __future__ import annotations

from typing import Any

import numpy as np

from roitest.arrays import Array
from roitest.frontend import places
from roitest.frontend.images import ImageInput
from roitest.frontend.operators.layout import integers
from roitest.frontend.places import Places, Window
from roitest.frontend.registry import OPERATORS
from roitest.frontend.sketching import Layer, Outline, Sketch

_RESHAPES = ("Reshape", "Flatten", "Squeeze", "Unsqueeze")
_WINDOWED = ("Conv", "ConvTranspose", "MaxPool", "AveragePool", "LpPool")
# These may keep a tensor's shape, though not its values' places. "" is of another domain.
_UNFOLLOWED = ("", "GridSample", "ReverseSequence", "TopK", "DFT", "RoiAlign", "Compress", "Col2Im")


def places_in_outline(outline: Outline, image: ImageInput) -> Places:
    """Those of its first output."""
    start = Places.of_image(image, outline.image.shape)
    known, part = {outline.image: start}, 0
    for layer, previous in zip(outline.layers, [None, *outline.layers], strict=False):
        part = part + 1 if previous is not None and previous.inputs is layer.inputs else 0
        sources = [known[source] for source in layer.sources]
        try:
            known[layer.output] = _follow(layer, sources, part)
        except (ValueError, TypeError, IndexError, KeyError):  # a form that no rule covers
            known[layer.output] = places.nowhere(start, layer.output.shape)
    return known[outline.outputs[0]] if outline.outputs else places.nowhere(start, ())


def _follow(layer: Layer, sources: list[Places], part: int) -> Places:
    """`part` says which of the node's outputs this is."""
    kind, settings, shape, first = layer.kind, layer.attributes, layer.output.shape, sources[0]
    if kind in _UNFOLLOWED or all(source.is_nowhere for source in sources):
        return places.nowhere(first, shape)
    if kind in _RESHAPES:
        return places.reshaped(first, shape)
    if kind == "Transpose":
        return places.transposed(first, settings.get("perm", range(len(shape))[::-1]))
    if kind == "Pad":
        return places.padded(first, shape, _pads_before(layer))
    if kind in _WINDOWED:
        mixes, is_transposed = kind.startswith("Conv"), kind == "ConvTranspose"
        return places.windowed(first, shape, _windows(layer), mixes, is_transposed)
    if kind in ("Resize", "Upsample"):
        crops = settings.get("coordinate_transformation_mode") == "tf_crop_and_resize"
        return places.nowhere(first, shape) if crops else places.resized(first, shape)
    if kind.startswith(("Reduce", "Global", "Arg")):
        return places.reduced(first, _reduced_axes(layer), shape)
    if kind == "Attention":
        return places.multiplied(first, None, shape)
    if kind in ("MatMul", "Gemm", "Einsum"):
        return _product(layer, sources)
    if kind != "Where" and kind in OPERATORS and OPERATORS[kind].family == "layout":
        return _moved(layer, sources, part)
    fits = all(np.broadcast_shapes(source.shape, shape) == shape for source in sources[:1])
    return places.in_place(sources, shape) if fits else places.nowhere(first, shape)


def _moved(layer: Layer, sources: list[Places], part: int) -> Places:
    operator, settings = OPERATORS[layer.kind], layer.attributes
    if any(isinstance(x, Sketch) and i not in operator.varying for i, x in enumerate(layer.inputs)):
        raise ValueError("the image decides what moves where")
    if layer.kind == "Split":  # the last of equal parts may be shorter, but never the first
        axis = settings.get("axis", 0)
        count = -(-sources[0].shape[axis] // layer.output.shape[axis])
        settings = settings | {"output_count": settings.get("num_outputs", count)}

    is_stack = bool(settings.get("new_axis"))

    def move(arrays: list[Array]) -> Array:
        remaining = iter(arrays)

        def operand(position: int, value: Any) -> Any:
            if isinstance(value, Sketch):
                return next(remaining)
            return np.full(value.shape, np.nan, "f4") if position in operator.varying else value

        operands = [operand(*pair) for pair in enumerate(layer.inputs)]
        if layer.kind == "Concat":
            return (np.stack if is_stack else np.concatenate)(operands, settings["axis"])
        result = operator.lower(*operands, **settings)
        return np.asarray(result[part] if layer.kind == "Split" else result)

    if layer.kind == "Concat" and not is_stack:
        return places.joined(sources, layer.output.shape, settings["axis"], move)
    return places.moved(sources, layer.output.shape, move)


def _setting(layer: Layer, name: str, position: int) -> list[int] | None:
    """Newer opsets give as an input what older ones give as an attribute."""
    given = layer.inputs[position] if position < len(layer.inputs) else None
    given = layer.attributes.get(name) if given is None else given
    return None if given is None else integers(given)


def _pads_before(layer: Layer) -> list[int]:
    rank, pads = len(layer.output.shape), _setting(layer, "pads", 1) or []
    before = np.zeros(rank, int)
    before[_setting(layer, "axes", 3) or slice(None)] = pads[: len(pads) // 2]
    return integers(before)


def _reduced_axes(layer: Layer) -> list[int]:
    rank = len(layer.inputs[0].shape)
    if layer.kind.startswith("Arg"):
        return [layer.attributes.get("axis", 0)]
    return _setting(layer, "axes", 1) or [*range(2 * layer.kind.startswith("Global"), rank)]


def _windows(layer: Layer) -> list[Window]:
    settings, windows = layer.attributes, []
    kernel = settings.get("kernel_shape") or layer.inputs[1].shape[2:]
    ones, padding = [1] * len(kernel), settings.get("auto_pad", "")
    for axis, size in enumerate(kernel):
        span = (size - 1) * settings.get("dilations", ones)[axis] + 1
        stride, before = settings.get("strides", ones)[axis], settings.get("pads", [0] * 9)[axis]
        if padding.startswith("SAME") or "output_shape" in settings:
            coarse, fine = sorted(x.shape[2 + axis] for x in (layer.inputs[0], layer.output))
            total = max((coarse - 1) * stride + span - fine, 0)
            before = total // 2 if padding == "SAME_UPPER" else total - total // 2
        windows.append(Window(span, stride, before))
    return windows


def _product(layer: Layer, sources: list[Places]) -> Places:
    remaining, settings, shape = iter(sources), layer.attributes, layer.output.shape
    factors = [next(remaining) if isinstance(x, Sketch) else None for x in layer.inputs]
    if layer.kind != "Einsum":
        left, right = (
            places.transposed(factor, (1, 0)) if factor and settings.get(flag) else factor
            for factor, flag in zip(factors, ("transA", "transB"), strict=False)
        )
        return places.multiplied(left, right, shape)
    given, result = settings["equation"].replace(" ", "").split("->")
    for factor, labels in zip(factors, given.split(","), strict=True):
        if factor is not None and len(labels) == len(factor.shape):
            kept = [label for label in labels if label in result]
            mixed = [axis for axis, label in enumerate(labels) if label not in result]
            order = [labels.index(label) for label in sorted(kept, key=result.index)]
            lengths = tuple(factor.shape[labels.index(x)] if x in kept else 1 for x in result)
            found = places.transposed(places.reduced(factor, mixed), order + mixed)
            if not found.is_nowhere:
                return places.in_place([places.reshaped(found, lengths)], shape)
    return places.nowhere(sources[0], shape)
