"""Cuts weights into their positive and negative pieces, and measures each."""

from __future__ import annotations

from typing import NamedTuple, TypeAlias

import numpy as np

from roitest.arrays import Bools, Floats, Shape
from roitest.outlines.windows import smallest_window


class Piece(NamedTuple):
    """All that an allowance needs to know about weights of one sign."""

    outline: float
    """The sum of absolute differences between neighbours."""
    mass: float
    """The sum of absolute values."""
    peak: float
    """The largest absolute value."""
    window: int
    """The number of the smallest window that holds the piece."""


Measure: TypeAlias = tuple[Piece, ...]
"""Pieces that add up to the weights."""


def measure(weights: Floats, corner: Shape, grid: Shape) -> Measure:
    """Weights are layers × box, and the box starts at `corner` in the grid."""
    signs = (weights > 0, weights < 0)
    return tuple(_piece(weights, sign, corner, grid) for sign in signs if sign.any())


def _piece(weights: Floats, chosen: Bools, corner: Shape, grid: Shape) -> Piece:
    axes = range(1, weights.ndim)
    spans = [np.flatnonzero(chosen.any(tuple({0, *axes} - {axis}))) for axis in axes]
    first = tuple(start + int(span[0]) for start, span in zip(corner, spans, strict=True))
    last = tuple(start + int(span[-1]) for start, span in zip(corner, spans, strict=True))
    box = (slice(None), *(slice(span[0], span[-1] + 1) for span in spans))
    sizes = np.abs(weights[box])
    sizes *= chosen[box]
    outline = 0.0
    for axis, low, high, length in zip(axes, first, last, grid, strict=True):
        steps = np.diff(sizes, axis=axis)
        outline += np.abs(steps, out=steps).sum()
        # The weights drop to zero at the box's faces, unless the grid ends there.
        outline += (low > 0) * sizes.take(0, axis).sum()
        outline += (high < length - 1) * sizes.take(-1, axis).sum()
    return Piece(
        float(outline), float(sizes.sum()), float(sizes.max()), smallest_window(first, last)
    )
