"""Pixels that hold no measurement, such as padding and NaN, and the masks that leave them out."""

from __future__ import annotations

from typing import Any

import numpy as np

from roitest.arrays import Array
from roitest.inference.frame import as_mask

# Resampling, or storing with a slope, leaves a mask's values this far off, as a share of the top.
_DUST = 1e-3


def without_dust(mask: Any) -> Any:
    """A mask of floats that are all nearly 0, NaN or nearly one other value becomes boolean."""
    values = _floats(mask)
    if values is None or not values.size:
        return mask
    values = np.where(np.isnan(values), 0, values)
    if not 0 < (top := values.max()) < np.inf:
        return mask
    inside = values > top / 2
    # Whole numbers are labels, however far apart they are.
    dust = 0 if (values % 1 == 0).all() else _DUST * top
    return inside if np.abs(values - top * inside).max() <= dust else mask


def within(mask: Any, measured: Any) -> Any:
    """The part of a mask that was measured. No mask is the whole image."""
    if mask is None:
        return measured
    space = np.squeeze(measured).shape
    inside, other = (as_mask(each, space, "The mask") for each in (mask, measured))
    return np.reshape(inside & other, np.shape(mask))


def filled(image: Any, mask: Any, filling: float = 0.0) -> Any:
    """NaN and infinities outside the mask give way to `filling`. The channels are first or last."""
    values = None if mask is None else _floats(image)
    if values is None or (is_finite := np.isfinite(values)).all():
        return image
    outside, shape = np.squeeze(np.asarray(mask) == 0), values.squeeze().shape
    if outside.shape not in (shape, shape[1:]):
        outside = outside[..., None]
        if outside.shape[:-1] != shape[:-1]:
            return image
    return np.where(
        np.broadcast_to(outside, shape).reshape(values.shape) & ~is_finite, filling, values
    )


def _floats(given: Any) -> Array | None:
    """Of a plain array or a scan. Anything else is left to the checks that follow."""
    values = getattr(given, "pixels", given)
    return values if type(values) is np.ndarray and values.dtype.kind == "f" else None
