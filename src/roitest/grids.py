"""Where a tested image lies in its file, and in the scanner."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from roitest.arrays import Floats, Shape, long_axes


class Grid(NamedTuple):
    space: Shape
    """Of the scan's array, or of its slice."""
    affine: Floats | None = None
    """From an index of that to millimetres right, anterior and superior."""
    voxel_volume: float | None = None
    """In mm³."""
    cut: tuple[int, int] | None = None
    """Of a slice: its axis in the volume, and its index along that."""

    def position(self, index: Sequence[float]) -> Floats | None:
        return None if self.affine is None else self.affine[:3] @ [*(*index, 0, 0)[:3], 1]

    def index_of(self, place: Sequence[float], tested: Shape) -> list[float]:
        """From one in the image as tested, which may have other axes of length one."""
        along = [at for at, length in zip(place, tested, strict=True) if length > 1]
        if len(along) != len(long_axes(self.space)):
            return list(place)  # a plain array, one of whose axes held channels
        return [along.pop(0) if length > 1 else 0.0 for length in self.space]

    def in_volume(self, index: Sequence[float]) -> list[float]:
        if self.cut is None:
            return list(index)
        axis, number = self.cut
        return [*index[:axis], float(number), *index[axis:]]
