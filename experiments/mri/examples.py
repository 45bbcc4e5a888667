"""Held-out slices with their regions and p-values against controls.

They are the first in the file's random order, not picked for their result.
"""

from __future__ import annotations

from matplotlib.figure import Figure

from experiments import drawing
from experiments.mri import pictures
from experiments.mri.controls import against_controls
from experiments.mri.networks import segmenter
from experiments.mri.slices import by_kind, held_out
from experiments.settings import Results, Settings

IN_A_ROW = 6


def measure(settings: Settings) -> Results:
    slices = held_out(settings)
    found, kinds = against_controls(segmenter(settings), slices), by_kind(slices)
    rows = {
        "tumour": kinds["tumour"],
        "clear, with a region": [scan for scan in kinds["clear"] if found[scan].region.any()],
    }
    return {
        name: [pictures.stored(slices.index(scan), found[scan]) for scan in scans[:IN_A_ROW]]
        for name, scans in rows.items()
    }


def draw(results: Results, settings: Settings) -> Figure:
    slices = held_out(settings)
    figure, grid = drawing.panels(IN_A_ROW, rows=len(results), height=2.0)
    for row, (name, examples) in zip(grid, results.items(), strict=True):
        row[0].set_ylabel(name)
        for axes, example in zip(row, examples, strict=False):
            pictures.show(axes, example, slices, with_outline=True)
    figure.supxlabel(pictures.CREDIT, fontsize=8)
    return figure
