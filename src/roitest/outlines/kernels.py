"""The compiled loops. An image is rows × the last axis, so one kernel serves any number of axes.

Arguments that recur:
    flux: axes × rows × columns. What flows from each pixel to its next neighbour along each axis;
        the last entry is along the rows. It stays zero where there is no neighbour.
    following: rows × (axes − 1). The row that holds those neighbours, or −1 at the image's edge.
"""

import contextlib
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np

from roitest.arrays import Array, Floats, Indices

Function = TypeVar("Function", bound=Callable[..., Any])


def _compiled(function: Function) -> Function:
    compiled = numba.njit(nogil=True, error_model="numpy", _nrt=False)(function)
    # numba tries the package's folder, then the user's cache folder; both may be read-only.
    with contextlib.suppress(RuntimeError):
        compiled.enable_caching()
    return cast(Function, compiled)


@_compiled
def relax(
    residual: Array,
    flux: Array,
    following: Indices,
    toll: np.float32,
    rate: np.float32,
    sweeps: int,
) -> None:
    """Move noise along each edge in turn, from the higher pixel to the lower, up to ±toll in all.

    A `rate` of ½ would level the two pixels. Overshooting, short of 1, converges much faster.
    """
    rows, columns = residual.shape
    for _ in range(sweeps):
        for row in range(rows):
            here = residual[row]
            for axis in range(following.shape[1]):
                if following[row, axis] >= 0:
                    there, flows = residual[following[row, axis]], flux[axis, row]
                    for i in range(columns):
                        flow = min(max(flows[i] + rate * (here[i] - there[i]), -toll), toll)
                        change = flow - flows[i]
                        flows[i] = flow
                        here[i] -= change
                        there[i] += change
            # Even edges, then odd ones: edges that share no pixel can go into one vector.
            for first in range(2):
                pixels, flows = here[first:], flux[following.shape[1], row, first:]
                for pair in range((columns - first) // 2):
                    left, right, old = pixels[2 * pair], pixels[2 * pair + 1], flows[2 * pair]
                    flow = min(max(old + rate * (left - right), -toll), toll)
                    flows[2 * pair] = flow
                    pixels[2 * pair] = left - (flow - old)
                    pixels[2 * pair + 1] = right + (flow - old)


@_compiled
def add_overshoots(
    noise: Floats,
    flux: Array,
    preceding: Indices,
    levels: Floats,
    tile_rows: Indices,
    tile_columns: Indices,
    residual: Floats,
    sums: Floats,
) -> None:
    """Add up, tile by tile, how far the residual rises above each level and falls below −level.

    The residual is found again from the noise, in float64, so that none is lost in rounding.

    Args:
        preceding: The converse of `following`.
        levels: None is negative.
        tile_rows, tile_columns: For each row and column of the image, its place in `sums`.
        residual: Room for one row.
        sums: Rows of tiles × columns of tiles × (rises, falls) × levels.
    """
    rows, columns = noise.shape
    last = preceding.shape[1]
    for row in range(rows):
        residual[0] = noise[row, 0]
        for i in range(columns - 1):
            residual[i + 1] = noise[row, i + 1] + flux[last, row, i]
        for axis in range(last + 1):
            for i in range(columns):
                residual[i] -= flux[axis, row, i]
            if axis < last and preceding[row, axis] >= 0:
                inflow = flux[axis, preceding[row, axis]]
                for i in range(columns):
                    residual[i] += inflow[i]
        tiles = sums[tile_rows[row]]
        for i in range(columns):
            size, tile = abs(residual[i]), tiles[tile_columns[i], int(residual[i] < 0)]
            for level in range(len(levels)):
                tile[level] += max(size - levels[level], 0.0)


@_compiled
def add_runs(values: Floats, span: int, step: int, sums: Floats) -> None:
    """Along the middle of three axes, add up runs of `span` values that start `step` apart."""
    for outer in range(sums.shape[0]):
        for run in range(sums.shape[1]):
            total = sums[outer, run]
            for place in range(run * step, min(run * step + span, values.shape[1])):
                terms = values[outer, place]
                for i in range(len(total)):
                    total[i] += terms[i]
