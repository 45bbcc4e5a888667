"""The false positive rate where the noise is not independent, not normal or not known."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from scipy import linalg, stats

import roitest
from experiments import drawing
from experiments.rates import rate, with_regions_and_refusals
from experiments.settings import Results, Settings
from experiments.synthetic.square import SELECTION, in_unit_noise, paper_network
from roitest.arrays import Floats

SIDES = (8, 16, 32)
TRIALS = 2000
CORRELATION = 0.5  # of neighbours along either axis


class Case(NamedTuple):
    draw: Callable[[np.random.Generator], Floats]
    noise: Callable[[Floats], dict[str, Any]] = lambda image: {"sigma": 1.0}
    """What the test is told."""


def cases(side: int) -> dict[str, Case]:
    """Every noise has mean 0 and variance 1."""
    shape = (side, side)
    factor = linalg.toeplitz(CORRELATION ** np.arange(side))
    root, covariance = linalg.cholesky(factor, lower=True), roitest.Separable([factor, factor])
    normal = in_unit_noise(np.zeros(shape))

    def correlated(rng: np.random.Generator) -> Floats:
        return np.asarray(root @ normal(rng) @ root.T)

    def standardised(law: Any) -> Case:
        centre, spread = law.mean(), law.std()
        return Case(lambda rng: (law.rvs(shape, random_state=rng) - centre) / spread)

    return {
        "correlated, known": Case(correlated, lambda image: {"covariance": covariance}),
        "correlated, ignored": Case(correlated),
        "Laplace": standardised(stats.laplace()),
        "skew-normal (shape 10)": standardised(stats.skewnorm(10)),
        "t (20 degrees)": standardised(stats.t(20)),
        "sample variance": Case(normal, lambda image: {"sigma": image.std(ddof=1)}),
        'sigma="estimate"': Case(normal, lambda image: {"sigma": "estimate"}),
    }


def measure(settings: Settings) -> Results:
    results: Results = {}
    for side in SIDES:
        run = partial(_rate, paper_network(side, settings), settings.count(TRIALS), (1, side))
        results[f"{side**2:,} pixels"] = {
            name: {method: run(case, method) for method in ("exact", "split")}
            for name, case in cases(side).items()
        }
    return results


def _rate(model: roitest.Model, trials: int, seed: Any, case: Case, method: Any) -> Results:
    def run(rng: np.random.Generator) -> roitest.Result:
        image = case.draw(rng)
        noise = case.noise(image)
        return roitest.region_test(model, image, select=SELECTION, method=method, **noise)

    found, refused = with_regions_and_refusals(run, trials, seed)
    return {**rate([result.pvalue for result in found]), "refused": refused["value"]}


def draw(results: Results, settings: Settings) -> Figure:
    figure, row = drawing.panels(len(results), sharex=True, sharey=True)
    for axes, (title, rates) in zip(row, results.items(), strict=True):
        drawing.dots(axes, rates)
        drawing.mark_level(axes, upright=True)
        axes.set(title=title, xscale="log", xlabel="false positive rate")
        axes.set_xticks([0.05, 0.1, 0.2, 0.5], ["0.05", "0.1", "0.2", "0.5"])
        axes.set_xticks([], minor=True)
    row[0].legend(loc="lower right")
    return figure
