"""Visits every linear piece of the paper's network along a line, as the paper's algorithm does.

roitest skips most pieces and stops where the p-value is settled, so it can tell neither how many
there are nor how long all of Z is.
"""

from __future__ import annotations

from itertools import combinations
from typing import NamedTuple

import numpy as np

import roitest
from roitest.arrays import Floats

REACH = 20.0  # the authors walk the statistic from −20 to 20
STEP = 0.005  # and go this far past each breakpoint
POOL_INPUT = "/0/Conv_output_0"


class Walk(NamedTuple):
    pieces: int
    """Stretches on which no pooling window changes its winner and no pixel changes its label."""
    stepped: int
    """How many of them a walk with the authors' step lands in."""
    truncation: Floats
    """k × 2: the stretches that give the image's own region."""


def walk(model: roitest.Model, image: Floats) -> Walk:
    """For the background contrast and independent noise. The image must have a region."""
    region = np.squeeze(model(image)) > 0
    weights = region / region.sum() - ~region / (~region).sum()
    direction = weights / np.vdot(weights, weights)
    origin = image - direction * np.vdot(weights, image)

    knots = np.concatenate([[-REACH], _pool_switches(model, origin, direction), [REACH]])
    signs = np.where(region, 1.0, -1.0).ravel()
    margins = np.array([model(origin + direction * z).ravel() * signs for z in knots])

    # Between two knots every margin is linear, so it changes sign at most once.
    before, after = margins[:-1], margins[1:]
    rises, falls = (before <= 0) & (after > 0), (before > 0) & (after <= 0)
    share = np.divide(before, before - after, out=np.zeros_like(before), where=rises | falls)
    first, last = share.max(1, where=rises, initial=0.0), share.min(1, where=falls, initial=1.0)
    is_kept = (np.maximum(before, after) > 0).all(1) & (first < last)
    stretches = knots[:-1, None] + np.diff(knots)[:, None] * np.column_stack([first, last])
    flips = (knots[:-1, None] + np.diff(knots)[:, None] * share)[rises | falls]
    breakpoints = np.sort(np.concatenate([knots[1:-1], flips]))
    return Walk(len(breakpoints) + 1, _stepped(breakpoints), stretches[is_kept])


def _stepped(breakpoints: Floats) -> int:
    visited, place = 1, -REACH
    for point in breakpoints.tolist():
        if point > place:
            visited, place = visited + 1, point + STEP
    return visited


def _pool_switches(model: roitest.Model, origin: Floats, direction: Floats) -> Floats:
    start = _windows(model(origin, POOL_INPUT))
    slope = _windows(model(origin + direction, POOL_INPUT)) - start
    found = []
    for one, other in combinations(range(4), 2):
        with np.errstate(divide="ignore", invalid="ignore"):
            z = (start[other] - start[one]) / (slope[one] - slope[other])
            winner = (start + slope * z).argmax(0)
        found.append(z[(np.abs(z) < REACH) & np.isin(winner, (one, other))])
    return np.sort(np.concatenate(found))


def _windows(values: Floats) -> Floats:
    """4 × windows."""
    return np.array([values[..., i::2, j::2].ravel() for i in (0, 1) for j in (0, 1)])
