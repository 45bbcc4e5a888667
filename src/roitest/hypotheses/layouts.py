"""Reads a network's tensor as channels × space."""

import math
from collections.abc import Sequence

import numpy as np

from roitest.arrays import Shape
from roitest.errors import OptionError
from roitest.hypotheses.scorers import Layers
from roitest.hypotheses.values import Values, moved


def as_channels(layers: Layers, name: str) -> Values:
    """The tensor as channels × space, at whatever resolution it has."""
    tensor = _arranged(layers, name)
    if tensor is None:
        raise OptionError(
            f"The tensor {name!r} has shape {layers.tensors[name].shape}, which is not a map of an "
            f"image of shape {layers.space}. `roitest inspect` lists the tensors that are."
        )
    return tensor


def output_map(layers: Layers, names: Sequence[str]) -> tuple[str, Values]:
    """The only one of these tensors that has the image's size."""
    arranged = {name: _arranged(layers, name) for name in names}
    maps = {
        name: t for name, t in arranged.items() if t is not None and t.shape[1:] == layers.space
    }
    if len(maps) > 1:
        raise OptionError(
            f"The outputs {list(maps)} are all maps. Name one with `output` (--output)."
        )
    if not maps:
        shapes = ", ".join(f"{name!r} is {layers.tensors[name].shape}" for name in names)
        raise OptionError(
            f"No output has the image's shape {layers.space}: {shapes}. If the model trims "
            "the image, crop or pad it to a size that the model keeps. For a classifier use "
            "`ClassActivationMap` (--cam); for a coarser map use `Attention` (--attention). "
            "If the image's channels were taken for space, give `channel_axis` (--channel-axis)."
        )
    return maps.popitem()


def _arranged(layers: Layers, name: str) -> Values | None:
    tensor, space, wiring = layers.tensors[name], layers.space, layers.runner.structure
    if tensor.shape == space:
        return tensor[None]
    if tensor.ndim == 4 and tensor.shape[2:] != space and wiring.pairs_tokens(name):
        # 1 × heads × queries × keys. Only a class token's row is one map for each head.
        row = moved(tensor, lambda x: x[:, :, 0].swapaxes(1, 2))
        grid = _patch_grid(row, space) if tensor.shape[2] == tensor.shape[3] else None
        return grid if grid is not None and math.prod(grid.shape[1:]) < row.shape[1] else None
    if tensor.ndim == len(space) + 2 and tensor.shape[0] == 1:
        spaces = {1: tensor.shape[2:], tensor.ndim - 1: tensor.shape[1:-1]}
        known = wiring.channel_axis(name)
        axes = [axis for axis in spaces if axis == known]
        axes = axes or [axis for axis in spaces if spaces[axis] == space]
        axes = axes or [axis for axis in spaces if _is_similar(spaces[axis], space)]
        axes.sort(key=lambda axis: axis != layers.runner.image.channel_axis)
        return moved(tensor, lambda x: np.moveaxis(x, axes[0], 1)[0]) if axes else None
    if tensor.ndim == len(space) + 1 and tensor.shape[1:] == space:
        return tensor
    if tensor.ndim == 2 and tensor.shape == (1, math.prod(space)):
        return tensor.reshape((1, *space))
    if tensor.ndim == len(space) + 1 and tensor.shape[0] == 1 and not wiring.holds_tokens(name):
        return tensor if _is_similar(tensor.shape[1:], space) else None
    return _patch_grid(tensor, space) if tensor.ndim == 3 and tensor.shape[0] == 1 else None


def _patch_grid(tokens: Values, space: Shape) -> Values | None:
    """1 × tokens × channels, with a token for each square patch, after a class token or none."""
    count = tokens.shape[1]
    for side in range(1, min(space) + 1):
        grid = [length // side for length in space]
        if all(length % side == 0 for length in space) and count - math.prod(grid) in (0, 1):
            patches = moved(tokens[0, count - math.prod(grid) :], np.transpose)
            return patches.reshape((-1, *grid))
    return None


def _is_similar(shape: Shape, space: Shape) -> bool:
    """Could this be the image at another resolution, give or take the rounding of each size?"""
    least = max((n - 1) / length for n, length in zip(shape, space, strict=True))
    most = min((n + 1) / length for n, length in zip(shape, space, strict=True))
    return least < most
