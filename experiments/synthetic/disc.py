"""What "split" gains over the exact test on a large, faint disc."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
from matplotlib.figure import Figure

import roitest
from experiments import drawing
from experiments.rates import LEVEL, mean, rate, with_regions
from experiments.settings import Results, Settings
from experiments.synthetic.square import SELECTION, in_unit_noise
from roitest.arrays import Bools, Floats, Shape

SIDE = 64
HEIGHTS = (0.0, 0.25, 0.5, 0.75, 1.0)
TRIALS = 1000


def disc(shape: Shape, centre: Any, radius: float) -> Bools:
    offsets = np.moveaxis(np.indices(shape), 0, -1) - centre
    return np.asarray(np.linalg.norm(offsets, axis=-1) <= radius)


def measure(settings: Settings) -> Results:
    model = roitest.load_model(settings.shared_file("cases/fcn.onnx"))
    lesion = disc((SIDE, SIDE), (SIDE - 1) / 2, SIDE / 6).astype(float)
    results: Results = {"exact": [], "split": [], "dice": []}
    for index, height in enumerate(HEIGHTS):
        for method in ("exact", "split"):
            run = partial(_test, model, height * lesion, method)
            found = with_regions(run, settings.count(TRIALS), (2, index))
            results[method].append(rate([result.pvalue for result in found]))
            if method == "split":
                results["dice"].append(mean(np.array([result.dice for result in found])))
    return results


def _test(
    model: roitest.Model, signal: Floats, method: Any, rng: np.random.Generator
) -> roitest.Result:
    image = in_unit_noise(signal)(rng)
    return roitest.region_test(
        model, image, sigma=1.0, select=SELECTION, method=method, alpha=LEVEL
    )


def draw(results: Results, settings: Settings) -> Figure:
    figure, (power, dice) = drawing.panels(2, sharex=True, sharey=True)
    for method in ("exact", "split"):
        drawing.curve(power, HEIGHTS, results[method], method)
    drawing.mark_level(power)
    drawing.curve(dice, HEIGHTS, results["dice"], "split")
    power.set(title="Share rejected", xlabel="height (σ)", xticks=HEIGHTS, ylim=(0, 1.03))
    dice.set(title="Dice of the split region with the plain one", xlabel="height (σ)")
    power.legend()
    return figure
