"""Sequences of tensors, which exporters emit for Python lists. They are lists here too."""

from typing import Any

import numpy as np

from roitest.arrays import Array
from roitest.frontend.operators import layout
from roitest.frontend.registry import ANY_INPUT, operator
from roitest.graph.tensor import Value


@operator("SequenceEmpty", "layout")
def empty(*, dtype: int = 1) -> list[Value]:
    return []


@operator("SequenceConstruct", "layout", varying=ANY_INPUT)
def construct(*items: Value) -> list[Value]:
    return list(items)


@operator("SequenceInsert", "layout", varying=(0, 1))
def insert(items: list[Value], item: Value, position: Array | None = None) -> list[Value]:
    at = len(items) if position is None else position.item()
    return [*items[:at], item, *items[at:]]


@operator("SequenceAt", "layout")
def item_at(items: list[Value], position: Array) -> Value:
    return items[int(position.item())]


@operator("SequenceLength", "layout")
def length(items: list[Value]) -> Array:
    return np.array(len(items), np.int64)


@operator("SplitToSequence", "layout")
def split(x: Value, sizes: Any = None, *, axis: int = 0, keepdims: int = 1) -> list[Value]:
    chunk = np.array(1) if sizes is None else sizes
    chunks = chunk if chunk.ndim else np.repeat(chunk, -(-x.shape[axis] // chunk))
    parts = layout.split(x, chunks, axis=axis, output_count=len(chunks))
    return parts if keepdims or sizes is not None else [layout.squeeze(p, [axis]) for p in parts]


@operator("ConcatFromSequence", "layout")
def concat(items: list[Value], *, axis: int, new_axis: int = 0) -> Value:
    return layout.concat(
        *(layout.unsqueeze(x, [axis]) if new_axis else x for x in items), axis=axis
    )
