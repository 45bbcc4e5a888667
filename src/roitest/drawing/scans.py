"""A scan in a figure, with its regions outlined."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.patheffects import withStroke

from roitest.arrays import Array, Floats
from roitest.drawing.outlines import Point, number_places, stretches_around, top_of
from roitest.drawing.views import window

Pixels = Sequence[Array]
"""Their indices along each axis."""


def draw_scan(
    axes: Axes, grey: Floats, regions: Mapping[int, Pixels], colours: Sequence[str]
) -> list[Point]:
    """Region n has `colours[n - 1]`. Returns the top of each, counted from the pixels' corner."""
    outlines = {label: stretches_around(pixels) for label, pixels in regions.items()}
    if grey.ndim == 1:
        axes.plot(grey, color="0.25", linewidth=1)
    else:
        low, high = window(grey)
        axes.imshow(grey, cmap="gray", vmin=low, vmax=high, interpolation="nearest")
        axes.set(xticks=[], yticks=[])
    for label, stretches in outlines.items():
        colour = colours[label - 1]
        if grey.ndim == 1:
            for start, _, stop, _ in (each for each in stretches if each[1] == each[3] == 0):
                axes.axvspan(start - 0.5, stop - 0.5, color=colour, alpha=0.3, linewidth=0)
        else:
            edges = list(np.reshape(stretches, (-1, 2, 2)) - 0.5)
            lines = LineCollection(edges, colors=colour, linewidths=1.6, capstyle="projecting")
            axes.add_collection(lines, autolim=False)
    return list(map(top_of, outlines.values()))


def draw_numbered(
    axes: Axes, grey: Floats, lesions: Mapping[int, Pixels], colours: Sequence[str]
) -> None:
    tops = draw_scan(axes, grey, lesions, colours)
    is_signal = grey.ndim == 1
    places = tops if is_signal else number_places(tops, max(grey.shape) / 20, grey.shape[1])
    for number, (x, y) in zip(lesions, places, strict=True):
        axes.annotate(
            str(number),
            (x - 0.5, grey.max() if is_signal else y - 0.5),
            (0, 1),
            textcoords="offset points",
            ha="center",
            va="bottom",
            color="white",
            weight="bold",
            path_effects=[withStroke(linewidth=2.5, foreground="black")],
            annotation_clip=False,
        )
