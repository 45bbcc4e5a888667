"""False positives and power against controls, with each held-out patient left out in turn."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
from matplotlib.figure import Figure

import roitest
from experiments import drawing
from experiments.mri.networks import Network, attention, segmenter
from experiments.mri.slices import Slice, by_kind, held_out
from experiments.rates import LEVEL, rate, share
from experiments.settings import Results, Settings

# Low enough to mark most clear slices, which `pvalue_given_region` needs.
LOW_THRESHOLD = roitest.Threshold(-5.0)
SIZES = (1, 50, 100, 200, 400, 800)  # of tumours, in pixels


def against_controls(network: Network, slices: Sequence[Slice]) -> dict[Slice, roitest.Result]:
    """Tests each slice against the clear slices of all the other patients."""
    clear = by_kind(slices)["clear"]
    controls = roitest.fit_controls(
        network.model,
        [network.input(scan) for scan in clear],
        groups=[scan.patient for scan in clear],
        select=network.select,
    )
    return {
        scan: roitest.region_test(
            network.model,
            network.input(scan),
            controls=controls,
            select=network.select,
            patient=scan.patient,
        )
        for scan in slices
    }


def measure(settings: Settings) -> Results:
    slices, unet = held_out(settings), segmenter(settings)
    networks = {
        "U-Net": unet,
        "U-Net, low threshold": replace(unet, select=LOW_THRESHOLD),
        "attention": attention(settings),
    }
    results: Results = {}
    for name, network in networks.items():
        found, kinds = against_controls(network, slices), by_kind(slices)
        results[name] = {kind: _rates(scans, found) for kind, scans in kinds.items()}
        results[name]["tumour"] |= _against_outlines(kinds["tumour"], found)
    return results


def _rates(slices: Sequence[Slice], found: dict[Slice, roitest.Result]) -> Results:
    patients, results = [scan.patient for scan in slices], [found[scan] for scan in slices]
    return {
        "with a region": share([each.region.any() for each in results], patients),
        "significant": share([each.pvalue <= LEVEL for each in results], patients),
        "pvalue, among regions": rate([each.pvalue for each in results], patients),
        "pvalue_given_region": rate([each.pvalue_given_region for each in results], patients),
    }


def _against_outlines(slices: Sequence[Slice], found: dict[Slice, roitest.Result]) -> Results:
    patients = np.array([scan.patient for scan in slices])
    is_significant = np.array([found[scan].pvalue <= LEVEL for scan in slices])
    size, marked, both = np.transpose(
        [
            (s.tumour.sum(), found[s].region.sum(), (found[s].region & s.tumour).sum())
            for s in slices
        ]
    )
    bands = [(low <= size) & (size < high) for low, high in pairwise([*SIZES, np.inf])]
    return {
        "significant, on the tumour": share(is_significant & (both > 0), patients),
        "by size": [share(is_significant[band], patients[band]) for band in bands],
        "mean Dice": round(float(np.mean(2 * both / (size + marked))), 3),
    }


def draw(results: Results, settings: Settings) -> Figure:
    figure, axes = drawing.panels(1)
    for name in ("U-Net", "attention"):
        drawing.curve(axes, range(len(SIZES)), results[name]["tumour"]["by size"], name)
    names = [*(f"{low}–{high - 1}" for low, high in pairwise(SIZES)), f"{SIZES[-1]}+"]
    axes.set_xticks(range(len(SIZES)), names, fontsize=9)
    axes.set(xlabel="the tumour's size in the slice (pixels)", ylabel="power", ylim=(0, 1.03))
    axes.legend(loc="lower right")
    return figure
