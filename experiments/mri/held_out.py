"""False positives and power on the slices of patients who had no part in any choice."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

import roitest
from experiments import drawing
from experiments.mri.recipes import Calibration, Network, calibrate, networks
from experiments.mri.slices import Slice, development_and_test
from experiments.rates import LEVEL, mean, rate, share
from experiments.settings import Results, Settings

PERMUTATIONS = 39
GOALS = {"clear": 0.06, "tumour": 0.68}


def measure(settings: Settings) -> Results:
    development, tested = development_and_test(settings)
    groups = {
        "clear": [scan for scan in tested if not scan.has_tumour],
        "tumour": [scan for scan in tested if scan.has_tumour],
    }
    results: Results = {}
    for name, network in networks(settings).items():
        calibration = calibrate(network, development)
        results[name] = {"calibration": calibration._asdict()} | {
            group: _group(network, calibration, slices) for group, slices in groups.items()
        }
    return results


def _group(network: Network, calibration: Calibration, slices: Sequence[Slice]) -> Results:
    patients = [scan.patient for scan in slices]

    def run(recipe: Callable[..., Any], test: Callable[..., Any], **keywords: Any) -> list[Any]:
        return [network.run(test, scan, **recipe(network, scan), **keywords) for scan in slices]

    rates: Results = {}
    recipes = {"paper": calibration.paper_recipe, "mirror": calibration.mirror_recipe}
    for name, recipe in recipes.items():
        exact = run(recipe, roitest.region_test, alpha=LEVEL)
        split = run(recipe, roitest.region_test, method="split")
        rates[name] = {
            "naive": rate([each.naive_pvalue for each in exact], patients),
            "exact": rate([each.pvalue for each in exact], patients),
            "split": rate([each.pvalue for each in split], patients),
        }
    permuted = run(calibration.paper_recipe, roitest.permutation_test, permutations=PERMUTATIONS)
    rates["paper"] |= {
        "permutation": rate([each.pvalue for each in permuted], patients),
        "permutation, given a region": rate([p.pvalue_given_region for p in permuted], patients),
    }
    sizes = np.array([each.region.sum() for each in permuted])
    is_large, has_region = sizes > calibration.usual_size, sizes > 0
    return {
        "with a region": share(has_region, patients),
        "rates": rates,
        "size alone": share(is_large[has_region], np.array(patients)[has_region]),
        "split's Dice": mean([each.dice for each in split if each.status == "ok"]),
    }


def draw(results: Results, settings: Settings) -> Figure:
    figure, row = drawing.panels(2, height=4.4, sharex=True, sharey=True)
    for axes, (group, goal) in zip(row, GOALS.items(), strict=True):
        rows = {
            f"{network},\n{recipe} recipe": rates
            for network, found in results.items()
            for recipe, rates in found[group]["rates"].items()
        }
        drawing.dots(axes, rows)
        drawing.mark_level(axes, upright=True, at=goal)
        axes.set(title=f"{group.capitalize()} slices (dotted: {goal})", xlim=(-0.02, 1.02))
        axes.set_xlabel("share rejected, among slices with a region")
    figure.legend(*row[0].get_legend_handles_labels(), loc="outside lower center", ncols=5)
    return figure
