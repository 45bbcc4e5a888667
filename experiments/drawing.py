"""The look that all figures share."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image

from experiments.rates import LEVEL, Estimate

# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = {
    "hybrid": "#000000",
    "exact": "#0072b2",
    "roitest's passes": "#0072b2",
    "over": "#56b4e9",
    "split": "#009e73",
    "naive": "#d55e00",
    "naive, one-sided": "#7a2e00",
    "as the authors step": "#e69f00",
    "U-Net": "#0072b2",
    "attention": "#e69f00",
    "permutation": "#cc79a7",
    "permutation, given a region": "#e69f00",
}
NEUTRAL = "#555555"


def panels(columns: int, rows: int = 1, height: float = 3.4, **sharing: Any) -> tuple[Figure, Any]:
    figure = Figure(figsize=(min(5.0 * columns, 10.0), height * rows), layout="constrained")
    return figure, figure.subplots(rows, columns, **sharing)


def values_and_errors(estimates: Sequence[Estimate]) -> tuple[Any, Any]:
    value, low, high = np.reshape([[e["value"], e["low"], e["high"]] for e in estimates], (-1, 3)).T
    return value, [value - low, high - value]


def curve(axes: Axes, x: Sequence[float], estimates: Sequence[Estimate], name: str) -> None:
    values, errors = values_and_errors(estimates)
    colour = COLOURS.get(name, NEUTRAL)
    axes.errorbar(x, values, errors, marker="o", markersize=4, capsize=3, color=colour, label=name)


def published(axes: Axes, x: Sequence[float], values: Mapping[str, Sequence[float]]) -> None:
    """Crosses, in the colour of the curve that they belong to."""
    for name, points in values.items():
        axes.plot(x[: len(points)], points, "x", markersize=8, color=COLOURS.get(name, NEUTRAL))
    axes.plot([], [], "x", color=NEUTRAL, label="published")


def dots(axes: Axes, rows: Mapping[str, Mapping[str, Estimate]]) -> None:
    """A row for each key, with a dot and its interval for each method."""
    methods = list(dict.fromkeys(method for row in rows.values() for method in row))
    for place, method in enumerate(methods):
        found = {
            index: row[method]
            for index, row in enumerate(rows.values())
            if method in row and row[method]["count"]
        }
        values, errors = values_and_errors(list(found.values()))
        heights = np.array(list(found)) + 0.7 * ((place + 0.5) / len(methods) - 0.5)
        colour = COLOURS.get(method, NEUTRAL)
        axes.errorbar(values, heights, xerr=errors, fmt="o", ms=4, color=colour, label=method)
    axes.set_yticks(range(len(rows)), list(rows))
    axes.set_ylim(len(rows) - 0.5, -0.5)


def mark_level(axes: Axes, upright: bool = False, at: float = LEVEL) -> None:
    (axes.axvline if upright else axes.axhline)(at, color=NEUTRAL, linestyle=":", linewidth=1)


def pixel_axis(axes: Axes, pixels: Sequence[int]) -> None:
    axes.set_xscale("log")
    axes.set_xticks(pixels, [f"{count:,}" for count in pixels])
    axes.set_xticks([], minor=True)
    axes.set_xlabel("pixels")


def save(figure: Figure, path: Path) -> None:
    """With a palette, which makes the file a third of the size."""
    figure.savefig(buffer := BytesIO(), dpi=100)
    Image.open(buffer).convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE).save(path)
