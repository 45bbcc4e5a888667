"""How kernels see nodes and memory.

`memory` holds three planes, each `plane` values long: centres, slopes and radii. A `plane` of 0
asks for a plain forward pass, on the centres alone.
"""

from typing import Any, NamedTuple, TypeAlias

import numpy as np

from roitest.arrays import Floats, Indices
from roitest.engine.jit import inlined
from roitest.engine.lanes import (
    LANES,
    Lanes,
    load,
    load_index,
    load_spread,
    spread,
    store,
    store_some,
)
from roitest.engine.rules import Band

_OFFSETS = "base table edges steps runs weights magnitudes bias sources term_base"
_STRIDES = "weights_row weights_tap weights_lane bias_row bias_lane"
_COUNTS = "kind rows width taps segments period depth function cost source_count term_room halvings"
_FLAGS = "carries_terms follows_curve is_curved is_output is_regular"
NODE = np.dtype(
    [(name, np.int64) for name in f"{_OFFSETS} {_STRIDES} {_COUNTS} {_FLAGS}".split()]
    + [(name, np.float64) for name in ("leak", "ceiling", "exponent", "low", "high")]
)
"""A packed node: offsets into `memory`, `indices` and `numbers`, strides and counts."""
Record: TypeAlias = Any

TILE = 48
"""Rows that are computed together, and reuse a slab of weights while it is in cache."""


class Reads(NamedTuple):
    """What some rows of a node read, as bare pointers."""

    runs: Indices
    table: Indices
    """rows × taps, flat, from the node's first row on. Only those rows need be there."""


@inlined
def padded(width: int) -> int:
    return (width + LANES - 1) & -LANES


@inlined
def read(array: Floats, at: int, consecutive: bool) -> Lanes:
    return load(array, at) if consecutive else load_spread(array, at)


@inlined
def read_band(memory: Floats, plane: int, at: int, consecutive: bool) -> Band:
    centre = read(memory, at, consecutive)
    if plane == 0:
        return centre, spread(0.0), spread(0.0)
    return centre, read(memory, at + plane, consecutive), read(memory, at + 2 * plane, consecutive)


@inlined
def is_consecutive(reads: Reads, tap: int) -> bool:
    """If not, the one value that the tap reads serves all lanes."""
    return load_index(reads.runs, tap) > 1


@inlined
def tap_address(node: Record, reads: Reads, row: int, tap: int) -> int:
    return load_index(reads.table, row * node.taps + tap)


@inlined
def lane_address(node: Record, reads: Reads, row: int, tap: int, lane: int) -> int:
    """Where one lane of a lane-by-lane node reads at a tap."""
    return tap_address(node, reads, row, tap) + lane * is_consecutive(reads, tap)


@inlined
def tap_band(
    node: Record, reads: Reads, memory: Floats, plane: int, row: int, tap: int, first: int
) -> Band:
    """What a lane-by-lane node reads at one tap, for the lanes from `first` on."""
    at = lane_address(node, reads, row, tap, first)
    return read_band(memory, plane, at, is_consecutive(reads, tap))


@inlined
def scale_and_shift(node: Record, numbers: Floats, first: int) -> tuple[Lanes, Lanes]:
    """Those of a PRODUCT's or a HARD_SWISH's result, for the lanes from `first` on."""
    return (
        read(numbers, node.weights + first * node.weights_lane, node.weights_lane > 0),
        read(numbers, node.bias + first * node.bias_lane, node.bias_lane > 0),
    )


@inlined
def write(memory: Floats, at: int, values: Lanes, count: int) -> None:
    """Store the first `count` lanes."""
    if count >= LANES:
        store(memory, at, values)
    else:
        store_some(memory, at, values, count)


@inlined
def write_band(memory: Floats, plane: int, at: int, band: Band, count: int) -> None:
    write(memory, at, band[0], count)
    if plane != 0:
        write(memory, at + plane, band[1], count)
        write(memory, at + 2 * plane, band[2], count)
