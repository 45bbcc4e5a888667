"""Slices of the test split with their regions and p-values.

They are the first with a region in the file's random order, not picked for their result.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import islice

import numpy as np
from matplotlib.figure import Figure

import roitest
from experiments import drawing
from experiments.mri.recipes import Calibration, Network, calibrate, networks
from experiments.mri.slices import CREDIT, Slice, development_and_test
from experiments.rates import LEVEL
from experiments.settings import Results, Settings

OF_EACH_KIND = 3


def measure(settings: Settings) -> Results:
    """No grey level is stored: only each slice's place, and where its region starts and ends."""
    development, tested = development_and_test(settings)
    results: Results = {}
    for name, network in networks(settings).items():
        calibration = calibrate(network, development)
        results[name] = [
            example
            for has_tumour in (True, False)
            for example in _first(network, calibration, tested, has_tumour)
        ]
    return results


def _first(
    network: Network, calibration: Calibration, slices: Sequence[Slice], has_tumour: bool
) -> list[Results]:
    def test(scan: Slice) -> Results | None:
        naive = network.run(roitest.naive_test, scan, **calibration.paper_recipe(network, scan))
        recipe = calibration.mirror_recipe(network, scan)
        split = network.run(roitest.region_test, scan, **recipe, method="split")
        if split.status != "ok" or np.isnan(naive.pvalue):
            return None
        paper = network.run(roitest.region_test, scan, **calibration.paper_recipe(network, scan))
        edges = np.flatnonzero(np.diff(split.region.ravel(), prepend=False)).tolist()
        pvalues = {"naive": naive.pvalue, "exact": paper.pvalue, "mirror": split.pvalue}
        return {"slice": slices.index(scan), "edges": edges, "pvalues": pvalues}

    found = (test(scan) for scan in slices if scan.has_tumour == has_tumour)
    return list(islice(filter(None, found), OF_EACH_KIND))


def draw(results: Results, settings: Settings) -> Figure:
    _, tested = development_and_test(settings)
    figure, grid = drawing.panels(2 * OF_EACH_KIND, rows=len(results), height=2.55)
    for axes in grid.flat:
        axes.set(xticks=[], yticks=[])
    for row, (name, examples) in zip(grid, results.items(), strict=True):
        row[0].set_ylabel(name)
        for axes, example in zip(row, examples, strict=False):
            scan, pvalues = tested[example["slice"]], example["pvalues"]
            pixels = np.arange(scan.image.size).reshape(scan.image.shape)
            region = np.searchsorted(example["edges"], pixels, side="right") % 2
            axes.imshow(scan.image, cmap="gray", vmin=0, vmax=2.5 * scan.brightness)
            if scan.has_tumour:
                axes.contour(scan.tumour, [0.5], colors="#f0e442", linewidths=0.8)
            colour = "#ff5a00" if pvalues["mirror"] <= LEVEL else "#3aa5ff"
            axes.contour(region, [0.5], colors=colour, linewidths=1.1)
            axes.set_title("tumour" if scan.has_tumour else "clear", fontsize=10)
            lines = (
                f"{k} p < 0.001" if p < 1e-3 else f"{k} p = {p:.3f}" for k, p in pvalues.items()
            )
            axes.set_xlabel("\n".join(lines), fontsize=9)
    figure.supxlabel(CREDIT, fontsize=8)
    return figure
