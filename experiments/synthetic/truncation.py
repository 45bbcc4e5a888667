"""How long the truncation set is, and how much work it takes to find."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.figure import Figure

import roitest
from experiments import drawing
from experiments.rates import mean, with_regions
from experiments.settings import Results, Settings
from experiments.synthetic.homotopy import walk
from experiments.synthetic.square import SELECTION, in_unit_noise, paper_network, square

SIDES = (4, 8, 16, 32)
HEIGHT = 2.0
TRIALS = 1000
PUBLISHED_PIECES = [39, 154, 423, 762]  # the means of the authors' counts
PUBLISHED_LENGTHS = {"exact": [6.0], "over": [0.2]}  # their medians, at 64 pixels
LENGTH_SIDE = 8


def measure(settings: Settings) -> Results:
    return {"pixels": [side**2 for side in SIDES], "sizes": [_size(s, settings) for s in SIDES]}


def _size(side: int, settings: Settings) -> Results:
    model, draw = paper_network(side, settings), in_unit_noise(HEIGHT * square(side))
    keywords: dict[str, Any] = {"sigma": 1.0, "select": SELECTION}
    exact = with_regions(
        lambda rng: roitest.region_test(model, draw(rng), method="exact", **keywords),
        settings.count(TRIALS),
        side,
    )
    over = [roitest.region_test(model, each.image, method="over", **keywords) for each in exact]
    walks = [walk(model, each.image[0]) for each in exact]
    lengths = {
        method: [np.diff(each.truncation).sum() for each in found]
        for method, found in (("exact", walks), ("over", over))
    }
    return {
        "pieces": mean([each.pieces for each in walks]),
        "stepped": mean([each.stepped for each in walks]),
        "passes": mean([each.passes for each in exact]),
        "length": {method: _quartiles(values) for method, values in lengths.items()},
    }


def _quartiles(values: list[float]) -> Results:
    low, middle, high = np.quantile(values, [0.25, 0.5, 0.75]).round(4).tolist()
    return {"value": middle, "low": low, "high": high, "count": len(values)}


def draw(results: Results, settings: Settings) -> Figure:
    figure, (length, work) = drawing.panels(2)
    pixels, sizes = results["pixels"], results["sizes"]
    for method in PUBLISHED_LENGTHS:
        drawing.curve(length, pixels, [size["length"][method] for size in sizes], method)
    drawing.published(length, [LENGTH_SIDE**2], PUBLISHED_LENGTHS)
    length.set(yscale="log", ylabel="length of Z (median and quartiles)")
    drawing.curve(work, pixels, [size["pieces"] for size in sizes], "linear pieces")
    drawing.curve(work, pixels, [size["stepped"] for size in sizes], "as the authors step")
    drawing.curve(work, pixels, [size["passes"] for size in sizes], "roitest's passes")
    drawing.published(work, pixels, {"as the authors step": PUBLISHED_PIECES})
    work.set(yscale="log", ylabel="mean count for one test")
    for axes in (length, work):
        drawing.pixel_axis(axes, pixels)
        axes.legend()
    return figure
