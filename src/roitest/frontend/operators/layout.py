"""Operators that move elements without computing."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from onnx import TensorProto

from roitest.arrays import Array
from roitest.frontend.registry import ANY_INPUT, operator
from roitest.graph.tensor import Tensor, Value, rearrange
from roitest.limits import require_values

Integers = Sequence[int] | Array
_ROUNDS = "it rounds to a type other than float16, float32 or float64"


def integers(values: Integers) -> list[int]:
    return [int(value) for value in np.ravel(values)]


@operator("Identity", "layout")
def identity(x: Value) -> Value:
    return x


def _keeps_precision(attributes: Mapping[str, Any]) -> str | None:
    if attributes["to"] in (TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.FLOAT16):
        return None
    return _ROUNDS


@operator("Cast", "linear", check=_keeps_precision)
def cast(x: Tensor, *, to: int, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return x


@operator("CastLike", "linear", varying=(0, 1))
def cast_like(x: Value, like: Value, *, saturate: int = 1, round_mode: str = "up") -> Value:
    if not isinstance(like, Tensor) and like.dtype not in (np.float16, np.float32, np.float64):
        raise NotImplementedError(_ROUNDS)
    return x


@operator("Dropout", "linear")
def dropout(x: Tensor, ratio: Any = None, training_mode: Any = False, *, seed: int = 0) -> Tensor:
    if training_mode and (ratio is None or ratio > 0):
        raise NotImplementedError("it is in training mode; call model.eval() before exporting")
    return x


@operator("Reshape", "layout")
def reshape(x: Value, shape: Integers, *, allowzero: int = 0) -> Value:
    sizes = [x.shape[i] if n == 0 and not allowzero else n for i, n in enumerate(integers(shape))]
    return x.reshape(sizes)


@operator("Flatten", "layout")
def flatten(x: Value, *, axis: int = 1) -> Value:
    return x.reshape((math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


@operator("Squeeze", "layout")
def squeeze(x: Value, axes: Integers | None = None) -> Value:
    return rearrange(lambda a: a.squeeze(None if axes is None else tuple(integers(axes))), x)


@operator("Unsqueeze", "layout")
def unsqueeze(x: Value, axes: Integers) -> Value:
    return rearrange(lambda a: np.expand_dims(a, tuple(integers(axes))), x)


@operator("Transpose", "layout")
def transpose(x: Value, *, perm: Sequence[int] | None = None) -> Value:
    return rearrange(lambda a: a.transpose(perm), x)


@operator("Concat", "layout", varying=ANY_INPUT)
def concat(*parts: Value, axis: int) -> Value:
    require_values(sum(math.prod(part.shape) for part in parts))
    return rearrange(lambda *arrays: np.concatenate(arrays, axis), *parts)


@operator("Split", "layout", outputs=None)
def split(
    x: Value,
    split: Integers | None = None,
    *,
    axis: int = 0,
    num_outputs: int = 0,
    output_count: int,
) -> list[Value]:
    length = x.shape[axis]
    sizes = [math.ceil(length / output_count)] * output_count if split is None else integers(split)
    ends = np.cumsum(sizes)
    return [slice_(x, [end - size], [end], [axis]) for size, end in zip(sizes, ends, strict=True)]


@operator("Slice", "layout")
def slice_(
    x: Value,
    starts: Integers,
    ends: Integers,
    axes: Integers | None = None,
    steps: Integers | None = None,
) -> Value:
    count = len(starts)
    index = [slice(None)] * x.ndim
    for axis, start, end, step in zip(
        range(count) if axes is None else integers(axes),
        integers(starts),
        integers(ends),
        [1] * count if steps is None else integers(steps),
        strict=True,
    ):
        # Going backwards, ONNX clamps the start to the first element; Python would give nothing.
        index[axis] = slice(max(start, -x.shape[axis]), end, step)
    return rearrange(lambda a: a[tuple(index)], x)


@operator("Gather", "layout")
def gather(x: Value, indices: Array, *, axis: int = 0) -> Value:
    require_values(math.prod(x.shape) // max(x.shape[axis], 1) * indices.size)
    return rearrange(lambda a: np.take(a, indices, axis), x)


@operator("GatherElements", "layout")
def gather_elements(x: Value, indices: Array, *, axis: int = 0) -> Value:
    return rearrange(lambda a: a[_along(indices, axis)], x)


@operator("GatherND", "layout")
def gather_nd(x: Value, indices: Array, *, batch_dims: int = 0) -> Value:
    batches = np.indices(indices.shape[:-1], sparse=True)[:batch_dims]
    return rearrange(lambda a: a[(*batches, *np.moveaxis(indices, -1, 0))], x)


def _only_assigns(attributes: Mapping[str, Any]) -> str | None:
    return None if attributes.get("reduction", "none") == "none" else "it has a reduction"


@operator("ScatterND", "layout", varying=(0, 2), check=_only_assigns)
def scatter_nd(x: Value, indices: Array, updates: Value, *, reduction: str = "none") -> Value:
    return _assigned(x, tuple(np.moveaxis(indices, -1, 0)), updates)


@operator("ScatterElements", "layout", varying=(0, 2), check=_only_assigns)
def scatter_elements(
    x: Value, indices: Array, updates: Value, *, axis: int = 0, reduction: str = "none"
) -> Value:
    return _assigned(x, _along(indices, axis), updates)


def _along(indices: Array, axis: int) -> tuple[Array, ...]:
    grid: list[Array] = list(np.indices(indices.shape, sparse=True))
    grid[axis] = indices
    return tuple(grid)


def _assigned(x: Value, index: tuple[Array, ...], updates: Value) -> Value:
    def assign(target: Array, source: Array) -> Array:
        result = target.copy()
        result[index] = source
        return result

    return rearrange(assign, x, updates)


@operator("Expand", "layout")
def expand(x: Value, shape: Integers) -> Value:
    target = np.broadcast_shapes(x.shape, tuple(integers(shape)))
    require_values(math.prod(target))
    return rearrange(lambda a: np.broadcast_to(a, target), x)


@operator("Tile", "layout")
def tile(x: Value, repeats: Integers) -> Value:
    require_values(math.prod(x.shape) * math.prod(integers(repeats)))
    return rearrange(lambda a: np.tile(a, integers(repeats)), x)


@operator("Trilu", "layout")
def trilu(x: Value, k: Any = 0, *, upper: int = 1) -> Value:
    # The address of zero is 0, so NumPy's zeros are right for addresses too.
    return rearrange(lambda a: (np.triu if upper else np.tril)(a, int(np.ravel(k)[0])), x)


@operator("Pad", "layout")
def pad(
    x: Value,
    pads: Integers,
    value: Any = None,
    axes: Integers | None = None,
    *,
    mode: Any = "constant",
) -> Value:
    margins = np.zeros((x.ndim, 2), int)
    margins[slice(None) if axes is None else integers(axes)] = np.reshape(pads, (2, -1)).T
    require_values(math.prod((margins.sum(axis=1) + x.shape).tolist()))
    crop = tuple(slice(-min(before, 0), min(after, 0) or None) for before, after in margins)
    margins = np.maximum(margins, 0)
    if mode != "constant":
        return rearrange(lambda a: np.pad(a[crop], margins, mode), x)
    fill = np.ravel(value)[:1].reshape(()) if value is not None and np.size(value) else np.zeros(())
    return rearrange(lambda a, filler: np.pad(a, margins, constant_values=filler)[crop], x, fill)


@operator("DepthToSpace", "layout")
def depth_to_space(x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    batch, _, height, width = x.shape
    channels = (blocksize, blocksize, -1) if mode == "DCR" else (-1, blocksize, blocksize)
    order = (0, 3, 4, 1, 5, 2) if mode == "DCR" else (0, 1, 4, 2, 5, 3)
    blocks = transpose(x.reshape((batch, *channels, height, width)), perm=order)
    return blocks.reshape((batch, -1, height * blocksize, width * blocksize))


@operator("SpaceToDepth", "layout")
def space_to_depth(x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    batch, channels, height, width = x.shape
    rows, columns = height // blocksize, width // blocksize
    blocks = x.reshape((batch, channels, rows, blocksize, columns, blocksize))
    order = (0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4)
    return transpose(blocks, perm=order).reshape((batch, -1, rows, columns))
