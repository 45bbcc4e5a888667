"""Reads an output of the image's size as channels × space."""

import math
from collections.abc import Sequence

import numpy as np

from roitest.errors import OptionError
from roitest.hypotheses.scorers import Layers
from roitest.hypotheses.values import Values, moved


def output_map(layers: Layers, names: Sequence[str]) -> tuple[str, Values]:
    """The only one of these tensors that has the image's size."""
    arranged = {name: _arranged(layers, name) for name in names}
    maps = {name: tensor for name, tensor in arranged.items() if tensor is not None}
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
    tensor, space, pixels = layers.tensors[name], layers.space, math.prod(layers.space)
    if tensor.shape == space:
        return tensor[None]
    if tensor.ndim == len(space) + 2 and tensor.shape[0] == 1:
        spaces = {1: tensor.shape[2:], tensor.ndim - 1: tensor.shape[1:-1]}
        known = layers.runner.structure.channel_axis(name)
        axes = [axis for axis in spaces if axis == known] or list(spaces)
        axes = [axis for axis in axes if spaces[axis] == space]
        axes.sort(key=lambda axis: axis != layers.runner.image.channel_axis)
        return moved(tensor, lambda x: np.moveaxis(x, axes[0], 1)[0]) if axes else None
    if tensor.ndim == len(space) + 1 and tensor.shape[1:] == space:
        return tensor
    if tensor.shape == (1, pixels):
        return tensor.reshape((1, *space))
    if tensor.ndim == 3 and tensor.shape[0] == 1 and tensor.shape[1] - pixels in (0, 1):
        # A token for each pixel, after a class token or none.
        return moved(tensor[0, -pixels:], np.transpose).reshape((-1, *space))
    return None
