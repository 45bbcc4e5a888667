"""Cuts a scan into the flat pictures of a web page, upright and in proportion where it can."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from roitest.arrays import Array, Floats, Shape
from roitest.drawing.views import view_of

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


def steps_of(affine: Floats | None, space: Shape, tested: Shape) -> Floats | None:
    """3 × axes: the millimetres right, anterior and superior of a step along each long axis.

    None unless the scan has a geometry, and its `space` has the long axes of what was `tested`.
    """
    axes = [axis for axis, length in enumerate(space[:3]) if length > 1]
    is_same = [space[axis] for axis in axes] == [length for length in tested if length > 1]
    if affine is None or not is_same or len(axes) < 2:
        return None
    steps = affine[:3, axes]
    return steps if np.isfinite(steps).all() and steps.any(axis=0).all() else None


def whole_plane(image: Floats, labels: Array, steps: Floats | None) -> Plane:
    plane = Plane(*view_of(image, labels))
    return _upright(plane, steps) if labels.ndim == 2 and steps is not None else plane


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
        if steps is not None:
            name = _ACROSS[np.abs(steps[:, axis]).argmax()]
            plane = plane._replace(caption=f"{name} {caption}")
            plane = _upright(plane, np.delete(steps, axis, axis=1))
        planes.append(plane)
    return planes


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
