"""The array types that recur in signatures, and two things that all layers ask of them."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Floats: TypeAlias = NDArray[np.float64]
Bools: TypeAlias = NDArray[np.bool_]
Indices: TypeAlias = NDArray[np.integer[Any]]
Shape: TypeAlias = tuple[int, ...]
Interval: TypeAlias = tuple[float, float]


def long_axes(shape: Shape) -> Shape:
    return tuple(length for length in shape if length != 1)


def channel_means(values: Floats, usable: Bools | None = None) -> Floats:
    """Of channels × space values, over the usable pixels, as channels × 1 × …"""
    where = True if usable is None else usable
    return np.asarray(values.mean(tuple(range(1, values.ndim)), keepdims=True, where=where))
