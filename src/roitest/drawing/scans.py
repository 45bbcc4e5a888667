"""A plane in a figure, with its regions outlined."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.patheffects import withStroke

from roitest.drawing.outlines import Stretch, number_places, stretches_around, top_of
from roitest.drawing.planes import Plane
from roitest.drawing.views import pixels_by_label, window

_ON_ANY_GREY: dict[str, Any] = {
    "color": "white",
    "path_effects": [withStroke(linewidth=2.5, foreground="black")],
    "ha": "center",
}


def draw_plane(axes: Axes, plane: Plane, colours: Sequence[str]) -> None:
    """Label n has `colours[n - 1]`. Lesions, whose labels are not Booleans, are numbered."""
    outlines = {n: stretches_around(pixels) for n, pixels in pixels_by_label(plane.labels).items()}
    draw = _draw_signal if plane.grey.ndim == 1 else _draw_picture
    draw(axes, plane, [(stretches, colours[n - 1]) for n, stretches in outlines.items()])
    axes.set_xlabel(plane.caption)
    if plane.labels.dtype != bool:
        _draw_numbers(axes, plane, outlines)


def _draw_signal(axes: Axes, plane: Plane, outlines: list[tuple[list[Stretch], str]]) -> None:
    axes.plot(plane.grey, color="0.25", linewidth=1)
    for stretches, colour in outlines:
        for start, _, stop, _ in (each for each in stretches if each[1] == each[3] == 0):
            axes.axvspan(start - 0.5, stop - 0.5, color=colour, alpha=0.3, linewidth=0)


def _draw_picture(axes: Axes, plane: Plane, outlines: list[tuple[list[Stretch], str]]) -> None:
    low, high = window(plane.grey)
    axes.imshow(plane.grey, "gray", vmin=low, vmax=high, interpolation="nearest")
    axes.set(xticks=[], yticks=[], aspect=plane.aspect)
    for stretches, colour in outlines:
        edges = list(np.reshape(stretches, (-1, 2, 2)) - 0.5)
        lines = LineCollection(edges, colors=colour, linewidths=1.6, capstyle="projecting")
        axes.add_collection(lines, autolim=False)
    for side, place in zip(plane.sides, ((0.03, 0.5), (0.5, 0.96)), strict=False):
        axes.text(*place, side, va="center", transform=axes.transAxes, **_ON_ANY_GREY)


def _draw_numbers(axes: Axes, plane: Plane, outlines: Mapping[int, list[Stretch]]) -> None:
    tops = [(x, y * plane.aspect) for x, y in map(top_of, outlines.values())]
    if plane.grey.ndim == 1:
        places = [(x - 0.5, plane.grey.max()) for x, _ in tops]
    else:
        rows, width = plane.grey.shape
        apart = number_places(tops, max(rows * plane.aspect, width) / 20, width)
        places = [(x - 0.5, y / plane.aspect - 0.5) for x, y in apart]
        moved = [pair for pair in zip(tops, apart, strict=True) if pair[0] != pair[1]]
        for line in np.reshape(moved, (-1, 2, 2)) / [1, plane.aspect] - 0.5:
            axes.plot(*line.T, color="white", linewidth=0.8, scalex=False, scaley=False)
    for number, place in zip(outlines, places, strict=True):
        axes.text(*place, str(number), va="bottom", weight="bold", **_ON_ANY_GREY)
