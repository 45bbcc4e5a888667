"""A user's function as a source: any pipeline from an image to its region or its scores."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from roitest.arrays import Array, Floats, Shape
from roitest.errors import ImageError, ModelError, OptionError, users_code
from roitest.frontend.images import MOST_GUESSED_CHANNELS, ImageInput, real_array
from roitest.frontend.sources import Ending, Needs, Runner, Source, Wiring
from roitest.stats.fingerprints import code_digest


@dataclass(frozen=True, eq=False)
class FunctionSource(Source):
    function: Callable[[Floats], Any]

    @property
    def is_local(self) -> bool:  # type: ignore[override]
        """What a function holds cannot be seen, but whether this process uses a GPU can."""
        torch = sys.modules.get("torch")
        return torch is not None and bool(torch.cuda.is_initialized())

    def runner(self, image: ArrayLike, needs: Needs) -> Runner:
        return ArrayRunner(self.function, real_array(image), needs, "The function's result")

    def identity(self) -> dict[str, Any]:
        name = getattr(self.function, "__qualname__", type(self.function).__name__)
        return {"function": name, "sha256": code_digest(self.function)}

    def describe(self) -> str:
        return "A fixed function of the image"


class _OneArray(Wiring):
    def ending(self, name: str) -> Ending:
        return "region"

    def channel_axis(self, name: str) -> int:
        return 1


class ArrayRunner(Runner):
    """The function gets images in the shape that the user gave. Its result shows their layout."""

    def __init__(
        self, function: Callable[[Floats], Any], image: Floats, needs: Needs, what: str
    ) -> None:
        self._function, self._given_shape = function, image.shape
        self.outputs, self.scaled_input, self.structure = [what], "image", _OneArray()
        result = self._call(image)
        self.image, self._result_layout = _layouts(image.shape, result.shape, needs, what)
        self._first: tuple[Floats, Array] | None = self.image.fit(image), result
        self._result_shape = result.shape

    def tensor_named(self, name: str) -> str:
        raise OptionError(f"Only a model has tensors to name, such as {name!r}.")

    def run(self, image: Floats, names: Sequence[str]) -> list[Array]:
        if self._first is not None and np.array_equal(self._first[0], image):
            (_, result), self._first = self._first, None
        else:
            result = self._call(self.image.as_batch(image).reshape(self._given_shape))
        if result.shape != self._result_shape:
            raise ImageError(
                f"{self.outputs[0]} has shape {self._result_shape} for one image, and "
                f"{result.shape} for another of the same size."
            )
        layout = self._result_layout
        scores = result.reshape([length or 0 for length in layout.shape])
        scores = (
            np.moveaxis(scores, layout.channel_axis, 1) if layout.channel_axis else scores[None]
        )
        return [image[None] if name == self.scaled_input else scores for name in names]

    def _call(self, image: Floats) -> Array:
        with users_code("The function", ModelError):
            result = self._function(image.copy())
        is_region = isinstance(result, np.ndarray) and result.dtype == bool
        return result.copy() if is_region else real_array(result, self.outputs[0])


def _layouts(image: Shape, result: Shape, needs: Needs, what: str) -> tuple[ImageInput, ImageInput]:
    """Space is what the two shapes share, once either has given up its first or last axis."""
    pairs = [(a, b) for b in _readings(result) for a in _readings(image) if _match(a, b)]
    if needs.channels and len(pairs) > 1 and len(pairs[0][0].space) > 2:
        # Equal shapes could be one volume, or two stacks of channels.
        few = range(2, MOST_GUESSED_CHANNELS + 1)
        pairs = [(a, b) for a, b in pairs if b.channels in few] or pairs
    if not pairs:
        raise ImageError(
            f"{what} must have a value for each pixel, but it has shape {result} for an image "
            f"of shape {image}. Bring it back to the image's size, undoing any crop or resize."
        )
    return pairs[0]


def _match(image: ImageInput, result: ImageInput) -> bool:
    """A result that was cropped along one axis must not pass for a stack of channels."""
    are_stacks = image.channel_axis is not None and result.channel_axis is not None
    most = MOST_GUESSED_CHANNELS * len(image.space)
    return image.space == result.space and not (are_stacks and (image.channels or 0) > most)


def _readings(shape: Shape) -> list[ImageInput]:
    """Without channels, with them first and with them last. Axes of length one are dropped."""
    while len(shape) > 2 and 1 in shape:
        shape = shape[: shape.index(1)] + shape[shape.index(1) + 1 :]
    axes = [None, 1, len(shape)] if len(shape) > 1 else [None] * len(shape)
    return [ImageInput("image", (1, *shape), axis) for axis in axes]
