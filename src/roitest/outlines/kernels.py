"""The compiled loops. An image is rows × the last axis, so one kernel serves any number of axes.

Arguments of both kernels:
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
def add_energy(
    noise: Floats,
    flux: Array,
    preceding: Indices,
    tile_rows: Indices,
    tile: int,
    left: Floats,
    energy: Floats,
) -> None:
    """Add the squares of what the flux leaves of the noise to `energy`, tile by tile.

    It starts again from the noise, in float64, so the solver's rounding cannot shorten a distance.
    `preceding` is the converse of `following`, `tile_rows` gives each row's row in `energy`, `tile`
    is a tile's side, and `left` is room for one row.
    """
    rows, columns = noise.shape
    last = preceding.shape[1]
    for row in range(rows):
        left[0] = noise[row, 0]
        for i in range(columns - 1):
            left[i + 1] = noise[row, i + 1] + flux[last, row, i]
        for axis in range(last + 1):
            for i in range(columns):
                left[i] -= flux[axis, row, i]
            if axis < last and preceding[row, axis] >= 0:
                inflow = flux[axis, preceding[row, axis]]
                for i in range(columns):
                    left[i] += inflow[i]
        sums = energy[tile_rows[row]]
        for column in range(len(sums)):
            pixels, total = left[column * tile : (column + 1) * tile], 0.0
            for i in range(len(pixels)):
                total += pixels[i] * pixels[i]
            sums[column] += total
