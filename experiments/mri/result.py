"""One picture of the test against controls: two marked slices, and where their scores rank."""

from __future__ import annotations

import numpy as np
from matplotlib.figure import Figure

from experiments import drawing
from experiments.mri import pictures
from experiments.mri.controls import against_controls
from experiments.mri.networks import segmenter
from experiments.mri.slices import by_kind, held_out
from experiments.settings import Results, Settings

TITLES = {"clear": "A clear slice", "tumour": "A tumour"}
COLOURS = {"clear": pictures.NOT_SIGNIFICANT, "tumour": pictures.SIGNIFICANT}


def measure(settings: Settings) -> Results:
    """Of each kind, it shows the slice with the median score among those with a region."""
    slices, results = held_out(settings), Results()
    found = against_controls(segmenter(settings), slices)
    for kind, scans in by_kind(slices).items():
        marked = sorted((s for s in scans if found[s].region.any()), key=lambda s: found[s].score)
        typical = marked[len(marked) // 2]
        results[kind] = {
            "example": pictures.stored(slices.index(typical), found[typical]),
            "scores": [round(found[scan].score, 2) for scan in marked],
            "slices": len(scans),
        }
    return results


def draw(results: Results, settings: Settings) -> Figure:
    slices = held_out(settings)
    figure, (*row, ranks) = drawing.panels(3, height=3.4, width_ratios=[1, 1, 1.4])
    bins = np.arange(0, max(score for each in results.values() for score in each["scores"]) + 1)
    for axes, (kind, found) in zip(row, results.items(), strict=True):
        example, scores = found["example"], found["scores"]
        pictures.show(axes, example, slices, with_outline=False)
        axes.set_title(TITLES[kind])
        axes.xaxis.label.set_fontsize(13)
        colour = COLOURS[kind]
        label = f"{len(scores)} of {found['slices']} {kind} slices"
        ranks.hist(scores, bins, color=colour, alpha=0.55, label=label)
        ranks.axvline(example["score"], ymax=0.78, color=colour, linewidth=2)
    ranks.margins(y=0.35)
    ranks.set(title="All slices that the U-Net marked", xlabel="highest logit (lines: these two)")
    ranks.legend(loc="upper left", frameon=False)
    figure.supxlabel(pictures.CREDIT, fontsize=8)
    return figure
