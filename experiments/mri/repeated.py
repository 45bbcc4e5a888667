"""Real anatomy with a true null: two noisy copies of a clear slice, one of them the reference."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from scipy import ndimage

import roitest
from experiments import drawing
from experiments.mri.networks import Network, small_segmenter
from experiments.mri.slices import Slice, by_kind, read_slices
from experiments.rates import LEVEL, rate, share, with_regions
from experiments.settings import Results, Settings
from experiments.synthetic.disc import disc

SIGMA = 4.0  # grey levels, about the scanner's own; a head's median is about 50
RADIUS = 8
HEIGHTS = (0, 1, 2, 3, 4, 6)  # in σ
METHODS = ("hybrid", "exact", "split")
NULL_TRIALS, LESION_TRIALS = 1000, 150


def measure(settings: Settings) -> Results:
    network = small_segmenter(settings)
    clear = by_kind(settings.some(read_slices(settings, ["train", "noise"])))["clear"]
    # The other clear slices would hardly ever give a region to test.
    marked = [scan for scan in clear if network.run(roitest.naive_test, scan, SIGMA).region.any()]
    rows = []
    for index, height in enumerate(HEIGHTS):
        trials = settings.count(LESION_TRIALS if height else NULL_TRIALS)
        rows.append(_point(network, marked, height, trials, (3, index)))
    return {"slices": len(marked), "rates": rows}


def _point(
    network: Network, slices: Sequence[Slice], height: float, trials: int, seed: Any
) -> Results:
    is_found = []

    def run(method: Any, rng: np.random.Generator) -> Any:
        scan = slices[int(rng.integers(len(slices)))]
        reference, image = scan.image + SIGMA * rng.standard_normal((2, *scan.image.shape))
        depth = ndimage.distance_transform_edt(scan.head)
        centre = rng.choice(np.argwhere(depth >= min(2 * RADIUS, depth.max())))
        lesion = disc(image.shape, centre, RADIUS)
        result = roitest.region_test(
            network.model,
            image + height * SIGMA * lesion,
            sigma=SIGMA,
            select=network.select,
            mask=scan.head,
            contrast=roitest.Reference(reference),
            method=method,
            alpha=LEVEL,
        )
        if method == "exact" and result.status != "no_region":
            is_found.append((result.region & lesion).any())
        return result

    found = {name: with_regions(partial(run, name), trials, seed) for name in METHODS}
    return {name: rate([each.pvalue for each in results]) for name, results in found.items()} | {
        "naive": rate([each.naive_pvalue for each in found["exact"]]),
        "region touches the disc": share(is_found),
    }


def draw(results: Results, settings: Settings) -> Figure:
    figure, axes = drawing.panels(1)
    for name in results["rates"][0]:
        drawing.curve(axes, HEIGHTS, [row[name] for row in results["rates"]], name)
    drawing.mark_level(axes)
    axes.set(
        xlabel="height of the inserted lesion (σ)",
        ylabel="share of copies with a region",
        ylim=(0, 1.03),
    )
    axes.legend()
    return figure
