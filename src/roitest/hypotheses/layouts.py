"""Reads a network's tensor as channels × space."""

import math
from collections.abc import Sequence

import numpy as np

from roitest.arrays import Shape
from roitest.errors import OptionError
from roitest.frontend.trace import Trace
from roitest.graph.tensor import Tensor


def as_channels(trace: Trace, name: str) -> Tensor:
    """The tensor as channels × space, at whatever resolution it has."""
    tensor = _arranged(trace, name)
    if tensor is None:
        raise OptionError(
            f"The tensor {name!r} has shape {trace.tensors[name].shape}, which is not a map of an "
            f"image of shape {trace.space}. `roitest inspect` lists the tensors that are."
        )
    return tensor


def output_map(trace: Trace, names: Sequence[str]) -> tuple[str, Tensor]:
    """The only one of these tensors that has the image's size."""
    arranged = {name: _arranged(trace, name) for name in names}
    maps = {name: t for name, t in arranged.items() if t is not None and t.shape[1:] == trace.space}
    if len(maps) > 1:
        raise OptionError(
            f"The outputs {list(maps)} are all maps. Name one with `output` (--output)."
        )
    if not maps:
        shapes = ", ".join(f"{name!r} is {trace.tensors[name].shape}" for name in names)
        raise OptionError(
            f"No output has the image's shape {trace.space}: {shapes}. If the model trims "
            "the image, crop or pad it to a size that the model keeps. For a classifier use "
            "`ClassActivationMap` (--cam); for a coarser map use `Attention` (--attention). "
            "If the image's channels were taken for space, give `channel_axis` (--channel-axis)."
        )
    return maps.popitem()


def _arranged(trace: Trace, name: str) -> Tensor | None:
    tensor, space, network = trace.tensors[name], trace.space, trace.network
    if tensor.shape == space:
        return tensor[None]
    if tensor.ndim == 4 and tensor.shape[2:] != space and network.structure.pairs_tokens(name):
        # 1 × heads × queries × keys. Only a class token's row is one map for each head.
        is_square, row = (
            tensor.shape[2] == tensor.shape[3],
            tensor.at(tensor.address[:, :, 0].swapaxes(1, 2)),
        )
        grid = _patch_grid(row, space) if is_square else None
        return grid if grid is not None and math.prod(grid.shape[1:]) < row.shape[1] else None
    if tensor.ndim == len(space) + 2 and tensor.shape[0] == 1:
        axes = (1, tensor.ndim - 1)
        options = {axis: np.moveaxis(tensor.address, axis, 1)[0] for axis in axes}
        known = network.structure.channel_axis(name)
        fitting = [axis for axis in axes if options[axis].shape[1:] == space]
        if known in axes or len(fitting) == 1:
            return tensor.at(options[known if known in axes else fitting[0]])
        similar = fitting or [axis for axis in axes if _is_similar(options[axis].shape[1:], space)]
        preferred = sorted(similar, key=lambda axis: axis != network.image.channel_axis)
        return tensor.at(options[preferred[0]]) if preferred else None
    if tensor.ndim == len(space) + 1 and tensor.shape[1:] == space:
        return tensor
    if tensor.ndim == 2 and tensor.shape == (1, math.prod(space)):
        return tensor.reshape((1, *space))
    if (
        tensor.ndim == len(space) + 1
        and tensor.shape[0] == 1
        and not network.structure.holds_tokens(name)
    ):
        return tensor if _is_similar(tensor.shape[1:], space) else None
    return _patch_grid(tensor, space) if tensor.ndim == 3 and tensor.shape[0] == 1 else None


def _patch_grid(tokens: Tensor, space: Shape) -> Tensor | None:
    """1 × tokens × channels, with a token for each square patch, after a class token or none."""
    count = tokens.shape[1]
    for side in range(1, min(space) + 1):
        grid = [length // side for length in space]
        if all(length % side == 0 for length in space) and count - math.prod(grid) in (0, 1):
            return tokens.at(tokens.address[0, count - math.prod(grid) :].T.reshape(-1, *grid))
    return None


def _is_similar(shape: Shape, space: Shape) -> bool:
    """Could this be the image at another resolution, give or take the rounding of each size?"""
    least = max((n - 1) / length for n, length in zip(shape, space, strict=True))
    most = min((n + 1) / length for n, length in zip(shape, space, strict=True))
    return least < most
