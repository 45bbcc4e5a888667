"""Cuts a scan into flat pictures, upright and in proportion where it can."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from roitest.arrays import Array, Floats, Shape
from roitest.drawing.views import view_of
from roitest.grids import Grid

_DIRECTIONS = "RAS"
_ACROSS = ("sagittal", "coronal", "axial")
# How far a close-up reaches beyond its lesion, in pixels.
_MARGIN = 16


class Plane(NamedTuple):
    grey: Floats
    labels: Array
    caption: str = ""
    aspect: float = 1.0
    """A pixel's height over its width."""
    sides: str = ""
    """Which sides of the patient are at the left and at the top, such as "RA", if that is known."""


def steps_of(grid: Grid | None, tested: Shape) -> Floats | None:
    """3 × axes: the millimetres right, anterior and superior of a step along each long axis.

    None unless the scan has a geometry, and the long axes of what was `tested`.
    """
    if grid is None or grid.affine is None:
        return None
    axes = [axis for axis, length in enumerate(grid.space[:3]) if length > 1]
    is_same = [grid.space[axis] for axis in axes] == [length for length in tested if length > 1]
    steps = grid.affine[:3, axes]
    is_valid = np.isfinite(steps).all() and steps.any(axis=0).all()
    return steps if is_same and is_valid and len(axes) > 1 else None


def is_volume(labels: Array) -> bool:
    return labels.ndim == 3 and min(labels.shape) > 1


def main_plane(image: Floats, labels: Array, grid: Grid | None) -> Plane:
    """The whole image or, of a volume, the slice that holds most of its regions."""
    steps = steps_of(grid, labels.shape)
    if is_volume(labels):
        middle = [np.array([length // 2]) for length in labels.shape]
        return three_planes(image, labels, labels.nonzero() if labels.any() else middle, steps)[0]
    plane = Plane(*view_of(image, labels))
    return _upright(plane, steps) if steps is not None and steps.shape[1] == 2 else plane


def projections(image: Floats, labels: Array, grid: Grid | None) -> list[Plane]:
    """A look through the volume along each axis. Later lesions, the smaller, lie in front."""
    grey, steps = image.mean(axis=0), steps_of(grid, labels.shape)
    planes = (
        Plane(grey.max(axis=axis), labels.max(axis=axis), f"maximum along axis {axis}")
        for axis in range(3)
    )
    return [_across(axis, plane, steps) for axis, plane in enumerate(planes)]


def main_axis(shape: Sequence[int], steps: Floats | None) -> int:
    """The axis that a volume is leafed through: across its thick slices, or else up the body."""
    if steps is None:
        return int(np.argmin(shape))
    spacing = np.linalg.norm(steps, axis=0)
    is_thick = spacing.max() > 1.5 * spacing.min()
    return int(np.argmax(spacing if is_thick else np.abs(steps[2])))


def three_planes(
    image: Floats,
    labels: Array,
    voxels: Sequence[Array],
    steps: Floats | None,
    is_close_up: bool = False,
) -> list[Plane]:
    """Across each axis, the main one first, the slice that holds most of these voxels."""
    first, planes = main_axis(labels.shape, steps), []
    box = [
        slice(max(each.min() - _MARGIN, 0), each.max() + 1 + _MARGIN)
        if is_close_up
        else slice(None)
        for each in voxels
    ]
    for axis in sorted(range(3), key=lambda axis: axis != first):
        place = int(np.bincount(voxels[axis]).argmax())
        index: tuple[Any, ...] = (*box[:axis], place, *box[axis + 1 :])
        shown = ", ".join(str(place) if each == axis else ":" for each in range(3))
        caption = f"slice [{shown}]{', close-up' * is_close_up}"
        plane = Plane(image[:, *index].mean(axis=0), labels[index], caption)
        planes.append(_across(axis, plane, steps))
    return planes


def _across(axis: int, plane: Plane, steps: Floats | None) -> Plane:
    if steps is None:
        return plane
    named = plane._replace(caption=f"{_ACROSS[np.abs(steps[:, axis]).argmax()]} {plane.caption}")
    return _upright(named, np.delete(steps, axis, axis=1))


def _upright(plane: Plane, steps: Floats) -> Plane:
    """As radiologists view it: the head or the face up, and the right or the face on the left."""
    grey, labels = plane.grey, plane.labels
    down, across = np.abs(steps).argmax(axis=0)
    if down < across:
        grey, labels, steps, down, across = grey.T, labels.T, steps[:, ::-1], across, down
    height, width = np.linalg.norm(steps, axis=0)
    if down == across:  # too oblique to name its sides
        return plane
    flips = tuple(axis for axis, side in enumerate((down, across)) if steps[side, axis] > 0)
    sides = _DIRECTIONS[across] + _DIRECTIONS[down]
    return Plane(np.flip(grey, flips), np.flip(labels, flips), plane.caption, height / width, sides)
