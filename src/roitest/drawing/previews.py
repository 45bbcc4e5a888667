"""Which pictures of a scan a web page gets, and how large they may be."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from roitest.arrays import Array, Floats, Interval
from roitest.drawing.planes import Plane, is_volume, main_axis, main_plane, steps_of, three_planes
from roitest.drawing.svg import plane_svg
from roitest.drawing.views import pixels_by_label, window
from roitest.grids import Grid


class _Size(NamedTuple):
    longest_side: int
    lossless_pixels: int
    """Up to this many it is a PNG: JPEG's blocks would show when it is enlarged many times."""
    most_bytes: int


_SMALL = _Size(192, 64**2, 16_000)
_FULL = _Size(2048, 256**2, 1_000_000)
_OF_VOLUME = _Size(512, 128**2, 100_000)
# A volume's further lesions get close-ups, and none once the volume's bytes are spent.
_WHOLE_PLANE_LESIONS, _VOLUME_BYTES = 3, 700_000
# Outlines alone can be too many bytes, and a smaller picture than this would not mend that.
_LEAST_SIDE = 48


def preview(image: Floats, labels: Array, grid: Grid | None) -> str:
    """One small SVG element."""
    plane = main_plane(image, labels, grid)
    return _fitted(plane, window(plane.grey), _SMALL)


def pictures(
    image: Floats, labels: Array, grid: Grid | None = None, pvalues: Sequence[float | None] = ()
) -> str:
    """SVG elements, one a line: a small one, then any that show a region in more detail.

    `pvalues` are the lesions', or their logarithms. The least get a volume's planes first.
    """
    if is_volume(labels):
        return "\n".join(_of_volume(image, labels, grid, pvalues))
    plane = main_plane(image, labels, grid)
    shades = window(plane.grey)
    small = _fitted(plane, shades, _SMALL)
    full = _fitted(plane, shades, _FULL) if labels.any() else small
    return small if full == small else f"{small}\n{full}"


def _of_volume(
    image: Floats, labels: Array, grid: Grid | None, pvalues: Sequence[float | None]
) -> Iterator[str]:
    voxels, steps = pixels_by_label(labels), steps_of(grid, labels.shape)
    keys = {label: math.inf if p is None else p for label, p in enumerate(pvalues, start=1)}
    ranking = sorted(voxels, key=lambda label: keys.get(label, math.inf))
    first = (
        three_planes(image, labels, voxels[ranking[0]], steps)[0]
        if ranking
        else main_plane(image, labels, grid)
    )
    shades = window(first.grey)
    profile = _profile(voxels, labels.shape, main_axis(labels.shape, steps))
    yield _fitted(first, shades, _SMALL, f" data-profile='{profile}'")
    spent = 0
    for rank, label in enumerate(ranking):
        if spent > _VOLUME_BYTES:
            break
        is_close_up = rank >= _WHOLE_PLANE_LESIONS
        for plane in three_planes(image, labels, voxels[label], steps, is_close_up):
            yield (svg := _fitted(plane, shades, _OF_VOLUME, f' data-through="{label}"'))
            spent += len(svg)


def _profile(voxels: Mapping[int, Sequence[Array]], shape: Sequence[int], axis: int) -> str:
    """JSON: for each label, its first slice along the axis and its area in each from there on."""
    areas = {}
    for label, indices in voxels.items():
        start = int(indices[axis].min())
        areas[label] = [start, np.bincount(indices[axis] - start).tolist()]
    return json.dumps({"axis": axis, "length": shape[axis], "areas": areas}, separators=(",", ":"))


def _fitted(plane: Plane, shades: Interval, size: _Size, attributes: str = "") -> str:
    side = max(plane.grey.shape)
    step = math.ceil(side / size.longest_side)
    while True:
        is_lossless = plane.grey.size / step**2 <= size.lossless_pixels
        svg = plane_svg(plane, shades, step, is_lossless, attributes)
        step = math.ceil(1.5 * step)
        if len(svg) - len(attributes) <= size.most_bytes or side / step < _LEAST_SIDE:
            return svg
