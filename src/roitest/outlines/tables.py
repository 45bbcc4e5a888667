"""Builds a field's table: how much of the noise a flux within each toll can leave behind."""

from __future__ import annotations

import itertools
import math
from typing import NamedTuple

import numpy as np

from roitest.arrays import Floats, Shape
from roitest.limits import require_memory
from roitest.outlines.fields import Field
from roitest.outlines.tails import DRAWS
from roitest.outlines.windows import tiles_of

# 128 arbitrary bits, so that no simulation meets these draws by accident.
SEED = 0x6F1D_93C4_B27A_58E0_0C35_D9A1_74BE_E862
PILOTS = 4
"""Draws that fix the table's shape. One more, before them, fixes the tolls and the spreads."""
TOLLS = 6
# Large entries vary most and are used least. With this much room they seldom set the offset.
_HEADROOM = 1.1
# Far more than float64 can lose in the sums.
_ROUNDING = 1 + 1e-6


class Table(NamedTuple):
    tolls: Floats
    totals: Floats
    """Tolls × sizes of window × counts: the most that so many pixels of the residual add up to."""
    mean: Floats
    """One number: the most that the noise's mean differs from zero."""


def counts_of(field: Field) -> Floats:
    """Numbers of pixels, eight to each doubling, up to all of them."""
    doublings = math.log2(field.layers * math.prod(field.grid))
    return np.exp2(np.arange(math.ceil(8 * doublings) + 1) / 8)


def lowest_toll(grid: Shape) -> float:
    """For noise of unit variance. Only speckle would gain from a lower one."""
    return 0.8 / len(_long_axes(grid))


def build_table(field: Field) -> Table:
    pixels, tiles = field.layers * math.prod(field.grid), math.prod(tiles_of(field.grid))
    size = (56 + 4 * len(field.grid)) * pixels + 768 * tiles
    require_memory(size, "The simultaneous test's table")
    from roitest.outlines.solver import Solver  # it imports numba

    axes = _long_axes(field.grid)
    grid = tuple(field.grid[axis] for axis in axes)
    # Windows are cubes, so the order of the axes makes no difference to a table's meaning.
    draws = (
        np.moveaxis(noise, np.add(axes, 1), range(1, len(axes) + 1)).reshape(field.layers, *grid)
        for noise in field.draws(np.random.default_rng(SEED))
    )
    noise, counts = next(draws), counts_of(field)
    (unit, tolls), spreads = _unit_and_tolls(noise), _spreads(noise, counts)
    # Doubled, since the mean varies more than a largest sum does, and matters less.
    mean_spread = 2 * spreads[-1] / pixels
    solver, sweeps = Solver(field.layers, grid), _sweeps(grid, pixels)
    # A small image can afford more draws, and then its table owes less to the seed's luck.
    rank = min(max(2**16 // pixels, 1), 5)
    entries = []
    for noise in itertools.islice(draws, rank * (PILOTS + DRAWS + 1) - 1):
        mean = noise.mean()
        solver.start((noise - mean) / unit)
        totals = []
        for toll in tolls:
            solver.relax(toll, sweeps)
            totals.append(solver.totals(counts) / spreads)
        entries.append(np.append(totals, abs(mean / unit) / mean_spread))
    bounds = unit * _ROUNDING * _envelope(np.array(entries), rank)
    by_count = bounds[:-1].reshape(TOLLS, -1, len(counts))
    return Table(unit * tolls, by_count * spreads, np.array(bounds[-1] * mean_spread))


def _envelope(entries: Floats, rank: int) -> Floats:
    """The pilots' mean, raised until fewer than `rank` of the other draws exceed it anywhere.

    Those draws give this one number and nothing else, as the proof requires.
    """
    pilots, ranked = np.split(entries, [rank * PILOTS])
    shape = _HEADROOM * pilots.mean(axis=0)
    return np.asarray(shape + np.sort((ranked - shape).max(axis=1))[-rank])


def _long_axes(grid: Shape) -> list[int]:
    """Without those of length one. The longest is last, where the kernels use vectors."""
    axes = sorted(range(len(grid)), key=grid.__getitem__)
    return [axis for axis in axes if grid[axis] > 1] or axes[:1]


def _unit_and_tolls(noise: Floats) -> tuple[float, Floats]:
    """The draw's size, which keeps the solver within float32's range, and tolls in that unit.

    They reach a little past the largest flows that would carry all of the draw away. So they are
    higher for smooth noise, and lower where each pixel has more neighbours.
    """
    from scipy import fft

    grid = noise.shape[1:]
    power = np.square(fft.dctn(noise, axes=range(1, noise.ndim), norm="ortho"))
    unit = math.sqrt(power.mean()) or 1.0
    laplacian = np.asarray(sum(np.ix_(*(2 - 2 * np.cos(np.pi * np.arange(n) / n) for n in grid))))
    laplacian.flat[0] = math.inf  # no flux changes the mean
    typical_flow = math.sqrt((power / laplacian).mean() / len(grid)) / unit
    low = lowest_toll(grid)
    tolls = np.geomspace(low, max(2.3 * typical_flow, 2 * low), TOLLS)
    return unit, tolls.astype(np.float32).astype(np.float64)


def _spreads(noise: Floats, counts: Floats) -> Floats:
    """In proportion to the standard deviation of a sum over so many adjacent pixels.

    Over its spread, each entry of a table varies by about as much between draws as any other.
    """
    sizes, variances = [1], [np.square(noise).mean() or 1.0]
    while noise.size >= 64 and max(noise.shape[1:]) > 1:  # enough blocks to give a variance
        noise = noise.swapaxes(-1, 1 + int(np.argmax(noise.shape[1:])))
        noise = noise[..., :-1:2] + noise[..., 1::2]
        sizes.append(2 * sizes[-1])
        variances.append(max(np.square(noise).mean() / sizes[-1], variances[-1]))
    return np.sqrt(counts * np.interp(counts, sizes, np.divide(variances, variances[0])))


def _sweeps(grid: Shape, pixels: int) -> int:
    """For each toll. A wide image takes more to converge, and a large one can afford fewer."""
    return max(min(max(grid) // 2, 80, 10**8 // pixels), 12)
