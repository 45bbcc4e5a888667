"""Cuts weights into their positive and negative pieces, and measures each."""

from __future__ import annotations

import math
from typing import NamedTuple, TypeAlias

import numpy as np

from roitest.arrays import Bools, Floats, Shape
from roitest.outlines.windows import WHOLE_GRID, smallest_window


class Piece(NamedTuple):
    """All that an allowance needs to know about weights of one sign."""

    total: float
    """The sum of the weights, with its sign."""
    outline: float
    """The sum of absolute differences between neighbours."""
    mass: float
    """The sum of absolute values, of the piece or its complement."""
    peak: float
    """The largest absolute value."""
    window: int
    """The number of the smallest window that holds it."""


Measure: TypeAlias = tuple[Piece, ...]
"""Pieces that add up to the weights."""


def measure(weights: Floats, corner: Shape, grid: Shape) -> Measure:
    """Weights are layers × box, and the box starts at `corner` in the grid."""
    signs = {1: weights > 0, -1: weights < 0}
    return tuple(
        _piece(weights, sign, chosen, corner, grid)
        for sign, chosen in signs.items()
        if chosen.any()
    )


def _piece(weights: Floats, sign: int, chosen: Bools, corner: Shape, grid: Shape) -> Piece:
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
    mass, peak = float(sizes.sum()), float(sizes.max())
    # The residual adds up to zero, so `peak` less the piece can stand in for it, up to the sign.
    # That is far lighter for a background. The last term covers the rounding of the difference.
    complement = peak * len(weights) * math.prod(grid) - mass + 1e-9 * mass
    if complement < mass:
        return Piece(sign * mass, float(outline), complement, peak, WHOLE_GRID)
    return Piece(sign * mass, float(outline), mass, peak, smallest_window(first, last))
