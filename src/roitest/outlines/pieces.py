"""Cuts weights into pieces, and measures each: all that an allowance needs to know of them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from roitest.arrays import Floats, Shape
from roitest.outlines.windows import TILE


class Piece(NamedTuple):
    outline: float
    """The sum of absolute differences between neighbours."""
    energy: float
    """The sum of squares."""
    first: Shape
    """The first tile that it touches, along each axis."""
    last: Shape

    @property
    def side(self) -> int:
        """Of the smallest window that holds it, in tiles."""
        return max(last - first for first, last in zip(self.first, self.last, strict=True)) + 1


Measure: TypeAlias = tuple[Piece, ...]
"""Pieces that share no pixel, and add up to the weights."""


def measure(weights: Floats, corner: Shape, grid: Shape) -> Measure:
    """Weights are layers × box, and the box starts at `corner` in the grid."""
    signs = (weights > 0, weights < 0)
    return tuple(_piece(weights, sign, corner, grid) for sign in signs if sign.any())


def joined(pieces: Sequence[Piece]) -> Piece:
    """Their sum, whose outline is no longer than all of theirs."""
    outlines, energies, firsts, lasts = zip(*pieces, strict=True)
    first, last = map(min, zip(*firsts, strict=True)), map(max, zip(*lasts, strict=True))
    return Piece(sum(outlines), sum(energies), tuple(first), tuple(last))


def _piece(weights, chosen, corner: Shape, grid: Shape) -> Piece:
    axes = range(1, weights.ndim)
    spans = [np.flatnonzero(chosen.any(tuple({0, *axes} - {axis}))) for axis in axes]
    box = (slice(None), *(slice(span[0], span[-1] + 1) for span in spans))
    values = weights[box] * chosen[box]
    first = [start + int(span[0]) for start, span in zip(corner, spans, strict=True)]
    last = [start + int(span[-1]) for start, span in zip(corner, spans, strict=True)]
    outline = 0.0
    for axis, low, high, length in zip(axes, first, last, grid, strict=True):
        steps = np.diff(values, axis=axis)
        outline += np.abs(steps, out=steps).sum()
        # The weights drop to zero at the box's faces, unless the grid ends there.
        outline += (low > 0) * np.abs(values.take(0, axis)).sum()
        outline += (high < length - 1) * np.abs(values.take(-1, axis)).sum()
    tiles = (tuple(place // TILE for place in places) for places in (first, last))
    return Piece(float(outline), float(np.vdot(values, values)), *tiles)
