"""The paper's recipe on real slices: region against background, with anatomy taken for noise."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

import roitest
from experiments import drawing
from experiments.mri.networks import Network, attention, segmenter
from experiments.mri.slices import Slice, by_kind, held_out, read_slices
from experiments.rates import LEVEL, rate
from experiments.settings import Results, Settings

PERMUTATIONS = 19


def measure(settings: Settings) -> Results:
    clear = by_kind(read_slices(settings, ["train"]))["clear"]
    sigma = round(float(np.sqrt(np.mean([scan.image[scan.head].var() for scan in clear]))), 1)
    networks = {
        "U-Net": segmenter(settings, takes_scaled=True),
        "attention": attention(settings),
    }
    return {"sigma": sigma} | {
        kind: {name: _rates(network, slices, sigma) for name, network in networks.items()}
        for kind, slices in by_kind(settings.some(held_out(settings))).items()
    }


def _rates(network: Network, slices: Sequence[Slice], sigma: float) -> Results:
    def run(test: Callable[..., Any], **keywords: Any) -> list[Any]:
        return [network.run(test, scan, sigma, **keywords) for scan in slices]

    exact = run(roitest.region_test, method="exact", alpha=LEVEL)
    permuted = run(roitest.permutation_test, permutations=PERMUTATIONS)
    pvalues = {
        "naive": [each.naive_pvalue for each in exact],
        "permutation": [each.pvalue for each in permuted],
        "exact": [each.pvalue for each in exact],
    }
    patients = [scan.patient for scan in slices]
    return {method: rate(values, patients) for method, values in pvalues.items()}


def draw(results: Results, settings: Settings) -> Figure:
    figure, row = drawing.panels(2, height=2.8, sharex=True, sharey=True)
    for axes, kind in zip(row, ("clear", "tumour"), strict=True):
        drawing.dots(axes, results[kind])
        axes.set(title=f"{kind.capitalize()} slices with a region", xlim=(-0.02, 1.02))
        axes.set_xlabel(f"share with p ≤ {LEVEL}")
    drawing.mark_level(row[0], upright=True)
    figure.legend(*row[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    return figure
