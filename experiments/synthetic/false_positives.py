"""The false positive rate on pure noise, against the image's size."""

from __future__ import annotations

import numpy as np
from matplotlib.figure import Figure

import roitest
from experiments import drawing
from experiments.rates import Estimate, rate, with_regions
from experiments.settings import Results, Settings
from experiments.synthetic.square import SELECTION, in_unit_noise, paper_network, rejections

SIDES = (8, 16, 32, 64)
TRIALS, PERMUTATION_TRIALS = 4000, 1000
PERMUTATIONS = 99
PUBLISHED = {
    "exact": [0.04, 0.05, 0.04],
    "over": [0.05, 0.05, 0.05],
    "naive, one-sided": [0.33, 0.60, 0.77],
}


def measure(settings: Settings) -> Results:
    return {"pixels": [side**2 for side in SIDES], "rates": [_rates(s, settings) for s in SIDES]}


def _rates(side: int, settings: Settings) -> dict[str, Estimate]:
    model, draw = paper_network(side, settings), in_unit_noise(np.zeros((side, side)))
    trials = settings.count(TRIALS)
    rates = {
        method: rejections(model, draw, trials, side, sigma=1.0, method=method)
        for method in ("exact", "over", "split")
    }
    permuted = with_regions(
        lambda rng: roitest.permutation_test(
            model, draw(rng), select=SELECTION, permutations=PERMUTATIONS
        ),
        settings.count(PERMUTATION_TRIALS),
        side,
    )
    return rates | {
        "naive": naive_rate(model, side, trials, "two-sided"),
        "naive, one-sided": naive_rate(model, side, trials, "greater"),  # as the authors count
        "permutation": rate([result.pvalue for result in permuted]),
        "permutation, given a region": rate(
            np.array([result.pvalue_given_region for result in permuted])
        ),
    }


def naive_rate(model: roitest.Model, side: int, trials: int, alternative: str) -> Estimate:
    draw = in_unit_noise(np.zeros((side, side)))
    keywords = {"select": SELECTION, "sigma": 1.0, "alternative": alternative}
    found = with_regions(lambda rng: roitest.naive_test(model, draw(rng), **keywords), trials, side)
    return rate([result.pvalue for result in found])


def draw(results: Results, settings: Settings) -> Figure:
    figure, (whole, close) = drawing.panels(2, height=3.8)
    pixels, rows = results["pixels"], results["rates"]
    for axes in (whole, close):
        for name in rows[0]:
            drawing.curve(axes, pixels, [row[name] for row in rows], name)
        drawing.published(axes, pixels, PUBLISHED)
        drawing.mark_level(axes)
        drawing.pixel_axis(axes, pixels)
    whole.set(ylim=(0, 1.02), ylabel="false positive rate", title="Pure noise")
    close.set(ylim=(0, 0.1), title="The same, enlarged")
    figure.legend(*whole.get_legend_handles_labels(), loc="outside lower center", ncols=4)
    return figure
