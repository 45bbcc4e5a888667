"""Stores a tested slice without any of its grey levels, and draws it."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

import roitest
from experiments.mri.slices import Slice
from experiments.rates import LEVEL
from experiments.settings import Results

CREDIT = (
    "Slices and tumour outlines: LGG segmentation data set (Buda, Saha and Mazurowski, 2019), "
    "from TCGA-LGG at The Cancer Imaging Archive. CC BY-NC-SA 4.0."
)
SIGNIFICANT, NOT_SIGNIFICANT, OUTLINE = "#ff5a00", "#3aa5ff", "#f0e442"


def stored(place: int, result: roitest.Result) -> Results:
    """The slice's place among the held-out ones, and where its region starts and ends."""
    edges = np.flatnonzero(np.diff(result.region.ravel(), prepend=False)).tolist()
    numbers = {"pvalue": result.pvalue, "score": result.score} if edges else {}
    return {"slice": place, "edges": edges} | numbers


def colour_of(example: Results) -> str:
    return SIGNIFICANT if example["pvalue"] <= LEVEL else NOT_SIGNIFICANT


def show(axes: Axes, example: Results, slices: Sequence[Slice], with_outline: bool) -> None:
    scan = slices[example["slice"]]
    axes.imshow(scan.image, cmap="gray", vmin=0, vmax=2.5 * scan.brightness)
    if with_outline and scan.has_tumour:
        axes.contour(scan.tumour, [0.5], colors=OUTLINE, linewidths=0.8)
    if example["edges"]:
        pixels = np.arange(scan.image.size).reshape(scan.image.shape)
        region = np.searchsorted(example["edges"], pixels, side="right") % 2
        axes.contour(region, [0.5], colors=colour_of(example), linewidths=1.3)
    axes.set(xticks=[], yticks=[])
    axes.set_xlabel(f"p = {example['pvalue']:.3f}" if example["edges"] else "no region")
