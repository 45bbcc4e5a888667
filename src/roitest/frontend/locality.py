"""Finds the layers that mix the whole image, by following which axes run through space."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from roitest.arrays import Shape
from roitest.frontend.sketching import Layer, Outline, Sketch

_ALWAYS_GLOBAL = frozenset(
    {
        "Attention",
        "GlobalAveragePool",
        "GlobalLpPool",
        "GlobalMaxPool",
        "GroupNormalization",
        "InstanceNormalization",
        "MeanVarianceNormalization",
    }
)
_WINDOWED = frozenset({"Conv", "ConvTranspose", "AveragePool", "MaxPool"})
_RESHAPES = frozenset({"Reshape", "Flatten", "Squeeze", "Unsqueeze"})


def has_global_layers(outline: Outline, channel_axis: int | None) -> bool:
    """A softmax or a normalisation over each pixel's own channels is not one."""
    image = outline.image
    space: dict[Sketch, set[int]] = {image: set(range(1, len(image.shape))) - {channel_axis}}
    for layer in outline.layers:
        if layer.kind in _ALWAYS_GLOBAL:
            return True
        if layer.kind in ("MatMul", "Einsum") and len(layer.sources) > 1:
            return True
        for source in layer.sources:
            mixed = space[source].intersection(_mixed_axes(layer, source))
            if any(source.shape[axis] > 1 for axis in mixed):
                return True
        space[layer.output] = {
            axis for source in layer.sources for axis in _followed(layer, source, space[source])
        }
    return False


def _mixed_axes(layer: Layer, source: Sketch) -> Sequence[int]:
    """The axes of `source` along which each output reads everything."""
    kind, attributes, rank = layer.kind, layer.attributes, len(source.shape)
    if source is not layer.inputs[0] or rank == 0:
        return []
    if kind.startswith("Reduce"):
        given = layer.inputs[1] if len(layer.inputs) > 1 else None
        axes = given.ravel().tolist() if isinstance(given, np.ndarray) else attributes.get("axes")
        return [axis % rank for axis in axes or range(rank)]
    if kind in ("Softmax", "LogSoftmax", "LpNormalization"):
        return [attributes.get("axis", -1) % rank]
    if kind in ("LayerNormalization", "RMSNormalization"):
        return range(attributes.get("axis", -1) % rank, rank)
    if kind in ("MatMul", "Gemm"):
        return [rank - 1]
    if kind in _WINDOWED and math.prod(layer.output.shape[2:]) == 1:
        return range(2, rank)
    return []


def _followed(layer: Layer, source: Sketch, axes: set[int]) -> Sequence[int]:
    """The axes of a layer's output that these axes of one of its sources become."""
    before, after = source.shape, layer.output.shape
    if layer.kind in _WINDOWED:
        return range(2, len(after))
    if layer.kind == "Transpose":
        order = layer.attributes.get("perm", range(len(before))[::-1])
        return [axis for axis, origin in enumerate(order) if origin in axes]
    if layer.kind in _RESHAPES:
        return [
            axis
            for axis in range(len(after))
            if any(_overlap(_span(after, axis), _span(before, origin)) for origin in axes)
        ]
    # Other operators broadcast, which lines the axes up from the last.
    return [axis + len(after) - len(before) for axis in axes if len(before) - axis <= len(after)]


def _overlap(first: tuple[int, int], second: tuple[int, int]) -> bool:
    return max(first[0], second[0]) < min(first[1], second[1])


def _span(shape: Shape, axis: int) -> tuple[int, int]:
    """The distances in the flat array that steps along an axis cover."""
    return math.prod(shape[axis + 1 :]), math.prod(shape[axis:])
