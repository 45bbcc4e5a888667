"""Large tables of addresses, packed into *segments* of rows.

Along a line of pixels, each tap moves on by the same step from one row to the next. So a
convolution's table needs only a few segments for each line. After upsampling, rows take turns
at reading different nodes; then the rows of one *period* are packed as if they were one.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from roitest.arrays import Indices

# Smaller tables are quicker left whole.
LEAST_PACKED = 2**18
# Packing must pay, so the segments must be this long on average.
LEAST_LENGTH = 6
PERIODS = 1, 2, 4

CHUNK = 2**16
"""Large arrays of addresses are worked on in such pieces: fresh memory costs more than the work."""


@dataclass(frozen=True, eq=False)
class PackedTable:
    """Within a segment, each tap stays in one node, and at the same lanes of its rows."""

    period: int
    edges: Indices
    """Each segment's first period, and then the number of periods."""
    starts: Indices
    """segments × (period · taps): the first period's addresses."""
    steps: Indices
    """Likewise, what each later period adds to them."""

    def __len__(self) -> int:
        return self.period * int(self.edges[-1])

    @property
    def nbytes(self) -> int:
        return self.edges.nbytes + self.starts.nbytes + self.steps.nbytes


Table: TypeAlias = Indices | PackedTable


def whole(table: Table) -> Indices:
    """As rows × taps."""
    if not isinstance(table, PackedTable):
        return table
    lengths = np.diff(table.edges)
    within = np.arange(table.edges[-1], dtype=np.int32) - np.repeat(table.edges[:-1], lengths)
    result: Indices = np.repeat(table.steps, lengths, axis=0)
    result *= within[:, None]
    result += np.repeat(table.starts, lengths, axis=0)
    return result.reshape(len(table), -1)


def distinct_rows(table: Table) -> Indices:
    """Enough of them to show which nodes and lanes it reads."""
    if not isinstance(table, PackedTable):
        return table
    return table.starts.reshape(len(table.starts) * table.period, -1)


def packed(table: Indices, runs: Indices, bases: Indices, widths: Indices) -> Table:
    """Or else the table as it is.

    Args:
        runs: How many consecutive values each tap reads.
        bases: Where each of the graph's nodes starts.
        widths: Those of its nodes.
    """
    for period in (each for each in PERIODS if len(table) % each == 0):
        periods = table.reshape(len(table) // period, -1)
        if (edges := _edges(periods)) is None:
            continue
        starts, ends = periods[edges[:-1]].astype(np.int32), periods[edges[1:] - 1]
        steps = ((ends - starts) // np.maximum(np.diff(edges) - 1, 1)[:, None]).astype(np.int32)
        owners, last_owners = (
            np.searchsorted(bases, at, side="right") - 1 for at in (starts, ends)
        )
        keeps_lanes = (np.tile(runs, period) == 1) | (steps % widths[owners] == 0)
        if ((owners == last_owners) & keeps_lanes).all():
            return PackedTable(period, edges, starts, steps)
    return table


def _edges(table: Indices) -> Indices | None:
    """The rows at which some tap's step changes, and both ends; None if they are too many."""
    (length, taps), edges, count = table.shape, [np.arange(2)], 2
    rows = max(CHUNK // taps, 1)
    for first in range(2, length, rows):
        steps = np.diff(table[first - 2 : first + rows], axis=0)
        # This is far quicker than `any` along so short an axis.
        edges.append(first + np.unique(np.flatnonzero(steps[1:] != steps[:-1]) // taps))
        count += len(edges[-1])
        if count * LEAST_LENGTH > first + rows:
            return None
    return (
        np.concatenate([*edges, [length]], dtype=np.int32)
        if count * LEAST_LENGTH <= length
        else None
    )
