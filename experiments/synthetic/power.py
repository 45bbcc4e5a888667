"""Power against the height of the square."""

from __future__ import annotations

from itertools import product

from matplotlib.figure import Figure

from experiments import drawing
from experiments.settings import Results, Settings
from experiments.synthetic.square import in_unit_noise, paper_network, rejections, square

SIDES = (8, 16)
HEIGHTS = (0.5, 1.0, 1.5, 2.0)
# The paper defines a two-sided p-value; the authors' script counts one tail.
ALTERNATIVES = ("two-sided", "greater")
TRIALS = 2000
PUBLISHED = {"exact": [0.09, 0.31, 0.62, 0.79], "over": [0.04, 0.09, 0.22, 0.36]}


def measure(settings: Settings) -> Results:
    results: Results = {}
    for side, alternative in product(SIDES, ALTERNATIVES):
        model = paper_network(side, settings)
        results[f"{side**2} pixels, {alternative}"] = {
            method: [
                rejections(
                    model,
                    in_unit_noise(height * square(side)),
                    settings.count(TRIALS),
                    (side, index),
                    sigma=1.0,
                    method=method,
                    alternative=alternative,
                )
                for index, height in enumerate(HEIGHTS)
            ]
            for method in ("exact", "over", "split")
        }
    return results


def draw(results: Results, settings: Settings) -> Figure:
    figure, grid = drawing.panels(2, rows=2, height=2.9, sharex=True, sharey=True)
    for axes, (title, curves) in zip(grid.flat, results.items(), strict=True):
        for method, estimates in curves.items():
            drawing.curve(axes, HEIGHTS, estimates, method)
        drawing.published(axes, HEIGHTS, PUBLISHED)
        axes.set(title=title, xticks=HEIGHTS, ylim=(0, 1.03), xlabel="height", ylabel="power")
        axes.label_outer()
    grid[0, 0].legend()
    return figure
