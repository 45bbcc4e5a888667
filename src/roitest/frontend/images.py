"""Fits a user's array to a model's input."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from roitest.arrays import Array, Floats, Shape
from roitest.errors import ImageError, OptionError
from roitest.limits import require_pixels

ChannelAxis = Literal["first", "last", "none"]

# In an input with no convolution to tell, a longer axis is taken for space, not channels.
MOST_GUESSED_CHANNELS = 4


def real_array(values: ArrayLike, what: str = "The image") -> Floats:
    """A float64 array of finite numbers."""
    array = values if type(values) is np.ndarray else _as_array(values, what)
    if array.dtype.kind not in "biuf":
        raise ImageError(f"{what} must be an array of real numbers, not of {array.dtype}.")
    if array.size == 0:
        raise ImageError(f"{what} is empty: its shape is {array.shape}.")
    require_pixels(array.size)
    finite = np.isfinite(array)
    if np.count_nonzero(finite) < array.size:
        kind, bad = ("NaN", np.isnan(array)) if np.isnan(array).any() else ("infinite", ~finite)
        first = tuple(np.argwhere(bad)[0].tolist())
        remedy = " Replace them, or leave them outside the `mask` (--mask)."
        raise ImageError(
            f"{what} has {bad.sum()} {kind} value(s), the first at index {first}."
            + (remedy if what == "The image" else "")
        )
    return array.astype(np.float64, copy=False)


def _as_array(values: Any, what: str) -> Array:
    if isinstance(values, str | os.PathLike):
        raise ImageError(f"{what} must be an array of real numbers. Read a file with `read_scan`.")
    if np.ma.is_masked(values):
        raise ImageError(f"{what} is a masked array. Fill it, and pass `mask` to leave pixels out.")
    if hasattr(values, "detach"):  # a PyTorch tensor
        tensor = values.detach().cpu()
        values = tensor.float() if str(tensor.dtype) == "torch.bfloat16" else tensor
    try:
        return np.asarray(values)
    except (TypeError, ValueError) as error:
        raise ImageError(f"{what} is not a rectangular array of numbers: {error}") from None


def without_spare_axes(array: Array, rank: int) -> Array:
    """Drop axes of length one, the outermost first, until `rank` axes are left or none is spare."""
    if array.ndim <= rank:
        return array
    spare = [axis for axis, length in enumerate(array.shape) if length == 1]
    return array.squeeze(tuple(spare[: array.ndim - rank]))


@dataclass(frozen=True)
class ImageInput:
    """A model's image input. Inside roitest an image is always channels × space."""

    name: str
    shape: tuple[int | None, ...]
    """With the batch axis first, and None for a free size."""
    channel_axis: int | None

    @classmethod
    def of(
        cls,
        name: str,
        shape: tuple[int | None, ...],
        chosen: ChannelAxis | None,
        evident: int | None = None,
    ) -> ImageInput:
        """The channel axis is the one chosen, or that the graph shows, or else a short one."""
        last = len(shape) - 1
        axes = {"first": 1, "last": last, "none": None}
        if chosen is not None:
            if chosen not in axes:
                raise OptionError(f"`channel_axis` must be one of {list(axes)}, not {chosen!r}.")
            return cls(name, shape, axes[chosen])
        if last < 2 or evident in (1, last):
            return cls(name, shape, evident if last >= 2 else None)
        short = [(n, i) for i in (1, last) if (n := shape[i]) and n <= MOST_GUESSED_CHANNELS]
        return cls(name, shape, min(short)[1] if short else (1 if last > 2 else None))

    @property
    def channel_choice(self) -> ChannelAxis:
        return (
            "none" if self.channel_axis is None else "first" if self.channel_axis == 1 else "last"
        )

    @property
    def channels(self) -> int | None:
        return 1 if self.channel_axis is None else self.shape[self.channel_axis]

    @property
    def space(self) -> tuple[int | None, ...]:
        axis = self.channel_axis
        return self.shape[1:] if axis is None else self.shape[1:axis] + self.shape[axis + 1 :]

    def describe(self) -> str:
        return " × ".join("any" if n is None else str(n) for n in self.shape)

    def fit(self, values: ArrayLike) -> Floats:
        """The image as channels × space, or an error that says how it differs from the input."""
        array = real_array(values)
        image = self._channels_first(array)
        expected = (1 if self.takes_grey(len(image)) else self.channels, *self.space)
        if image.ndim != len(expected):
            raise self._misfit(array.shape, image.shape)
        for wanted, length in zip(expected, image.shape, strict=True):
            if wanted is not None and wanted != length:
                raise self._misfit(array.shape, image.shape)
        return image

    def takes_grey(self, channels: int) -> bool:
        """A colour model gets three copies of a grey image, which so share one noise."""
        return channels == 1 and self.channels == 3

    def batch_shape(self, image_shape: Shape) -> Shape:
        return self.as_batch(np.broadcast_to(0, image_shape)).shape

    def as_batch(self, image: Array) -> Array:
        """From channels × space to the model's own layout."""
        if self.takes_grey(len(image)):
            image = np.repeat(image, 3, axis=0)
        return (
            image if self.channel_axis is None else np.moveaxis(image[None], 1, self.channel_axis)
        )

    def _channels_first(self, array: Floats) -> Array:
        rank = len(self.space)
        # The model's own layout comes first, since a spatial axis may have length one too.
        if (
            self.channel_axis not in (None, 1)
            and array.ndim > rank
            and array.shape[-1] == 1 == self.channels
        ):
            array = array[..., 0]
        is_grey = (
            self.channels == 3
            and without_spare_axes(array, rank).ndim == rank
            and 3 not in array.shape
        )
        if self.channels == 1 or array.ndim == rank or is_grey:
            return without_spare_axes(array, rank)[None]
        image = without_spare_axes(array, rank + 1)
        if image.ndim != rank + 1:
            return image
        native, other = (0, -1) if self.channel_axis == 1 else (-1, 0)
        only_other_fits = image.shape[native] != self.channels == image.shape[other]
        return np.moveaxis(image, other if only_other_fits else native, 0)

    def _misfit(self, given: Shape, arranged: Shape) -> ImageError:
        problem = f"The image has shape {given}, but the model takes {self.describe()}"
        if len(arranged) == len(self.space) + 2:  # one axis too many
            is_colour = self.channels == 1 and given[-1] <= 4 < given[0]
            if is_colour or (given[0] == 1 and self.channel_axis is not None):
                count = given[-1] if is_colour else given[self.channel_axis or 1]
                return ImageError(f"{problem}: it has {count} channels. Pick one.")
            return ImageError(f"{problem}: it is a batch of {given[0]} images. Test one at a time.")
        return ImageError(
            f"{problem}. Crop or pad it; resizing would correlate the noise. A convolutional "
            "model can take other sizes with `input_shape` (--input-shape)."
        )
