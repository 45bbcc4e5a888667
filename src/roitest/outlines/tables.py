"""Builds a field's table: for each toll and size of window, how large the residual can be."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from roitest.arrays import Floats
from roitest.limits import require_memory
from roitest.outlines.fields import Field
from roitest.outlines.tails import DRAWS
from roitest.outlines.windows import largest_norms, window_sides

if TYPE_CHECKING:
    from roitest.outlines.solver import Solver

# 128 random bits, so that no simulation meets these draws by accident.
SEED = 0x6F1D_93C4_B27A_58E0_0C35_D9A1_74BE_E862
PILOTS = 4
TOLLS = 10
SWEEPS = 20
RATE = 0.85


class Table(NamedTuple):
    tolls: Floats
    distances: Floats
    """Tolls × sizes of window."""


def build_table(field: Field) -> Table:
    from roitest.outlines.solver import Solver

    per_pixel = 24 + 4 * len(field.grid) + 16 * field.layers
    require_memory(per_pixel * math.prod(field.grid), "The simultaneous test's table")
    rng = np.random.default_rng(SEED)
    solver = Solver(field.grid)
    tolls = _tolls(field, solver, field.draw(rng))
    norms = np.array([_norms(field, solver, field.draw(rng), tolls) for _ in range(PILOTS + DRAWS)])
    shape = norms[:PILOTS].mean(axis=0)
    offset = (norms[PILOTS:] - shape).max()
    return Table(tolls, (shape + offset).clip(0))


def _tolls(field: Field, solver: Solver, noise: Floats) -> Floats:
    rank = max(sum(length > 1 for length in field.grid), 1)
    solver.start(noise[0])
    solver.relax(math.inf, RATE, 4 * SWEEPS)
    free = math.sqrt(np.square(solver.flux).sum() / noise[0].size / rank)
    low = 0.6 * noise.std() / rank or 1.0
    tolls = np.geomspace(low, max(2.6 * free, 2 * low), TOLLS)
    return tolls.astype(np.float32).astype(np.float64)


def _norms(field: Field, solver: Solver, noise: Floats, tolls: Floats) -> Floats:
    energy = 0
    for layer in noise:
        solver.start(layer)
        each = []
        for toll in tolls:
            solver.relax(toll, RATE, SWEEPS)
            each.append(solver.energy())
        energy = energy + np.array(each)
    return largest_norms(energy, window_sides(field.grid))
