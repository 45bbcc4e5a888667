"""Keeps a model from mistaking the axes of a scan whose file says what they are."""

from typing import Any

from roitest.arrays import long_axes
from roitest.errors import ImageError
from roitest.frontend.images import ImageInput


def require_true_axes(image: Any, layout: ImageInput) -> None:
    """`image` is a `Scan`, or else an array, which says nothing of its axes."""
    if getattr(image, "is_plain_array", True):
        return
    axes = len(long_axes(image.space))
    if image.not_a_volume and axes > 2:
        raise ImageError(f"{image.not_a_volume} Test each alone, such as `scan.pixels[0]`.")
    if axes > len(layout.space) and layout.channels != 1:
        raise ImageError(
            f"The scan's shape {image.space} is all space, but the model takes "
            f"{layout.describe()}. If its slices are channels after all, pass `scan.pixels`."
        )
