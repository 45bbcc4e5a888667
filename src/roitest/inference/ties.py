"""Finds images whose discrete values would make a conditional p-value far too small.

The p-value rests on how near the image lies to an end of its truncation set. With continuous noise
that distance is random; with ties, it is set by the rounding.
"""

from __future__ import annotations

import sys

import numpy as np

from roitest.arrays import Floats
from roitest.engine.evaluator import Evaluator
from roitest.frontend.trace import flatten
from roitest.hypotheses.scorers import Marking
from roitest.inference.routes import Line
from roitest.stats.pvalues import Truncation

# An end of the truncation set this near the statistic, relative to its size, is the statistic.
TIE = 1e-13
# How many of the selected scores nearest to the threshold are searched for repeats.
NEAREST = 8
# An image with fewer values is a drawing, whose gaps are not those of rounded noise.
LEAST_LEVELS = 8

_ADVICE = (
    "The p-value is therefore given as 1. If the image was rounded, add uniform noise as wide as "
    "one of its steps before testing."
)
_ON_EDGE = "The image lies exactly on the edge of its selection, which continuous noise never does."
_ON_LATTICE = "The image and its scores are rounded, which leaves a false gap at the threshold."


def tie_note(marking: Marking, line: Line, direction: Floats, found: Truncation) -> str | None:
    """Why no p-value below 1 can be trusted for this image, if that is so."""
    if _is_on_edge(found, line, direction):
        return f"{_ON_EDGE} {_ADVICE}"
    return f"{_ON_LATTICE} {_ADVICE}" if _is_on_lattice(marking, line) else None


def _is_on_edge(found: Truncation, line: Line, direction: Floats) -> bool:
    statistic, steps = line.statistic, np.abs(direction)
    # Scores round at the size of the pixels, which may lie thousands of steps from zero.
    size = np.abs(line.image).max() * np.count_nonzero(steps) / steps.sum()
    margin = max(TIE * max(abs(statistic), 1.0), 8 * sys.float_info.epsilon * float(size))
    possible = found.inside + found.undecided
    return not all(
        any(low <= point <= high for low, high in possible)
        for point in (statistic - margin, statistic + margin)
    )


def _is_on_lattice(marking: Marking, line: Line) -> bool:
    """Do scores repeat just above the threshold, only because the pixels' values do?"""
    observed, required = marking.margins.values, marking.required
    selected = np.flatnonzero(observed > 0 if required is None else (observed > 0) & required)
    if len(selected) > NEAREST:
        selected = selected[observed[selected].argpartition(NEAREST)[:NEAREST]]
    nearest = selected[observed[selected].argsort()]
    margins = observed[nearest]
    repeats = margins[1:] - margins[:-1] <= 1e-9 * margins[1:]
    if not repeats.any():
        return False
    levels = np.unique(line.image)
    if not LEAST_LEVELS <= len(levels) < 0.95 * line.image.size:
        return False
    # Upsampling repeats scores too, but then they stay equal whatever the image.
    dither = np.random.default_rng(0).random(line.image.shape) * np.median(np.diff(levels))
    with Evaluator(marking.margins.compiled.program, flatten(line.image + dither)) as evaluator:
        moved = evaluator.values()[nearest]
    return bool((repeats & (np.abs(np.diff(moved)) > 1e-6 * margins[1:])).any())
