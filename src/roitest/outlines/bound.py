"""A bound on what noise can add to every contrast at once, however the contrast was chosen."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import numpy as np

from roitest.arrays import Floats, Shape
from roitest.outlines import pieces
from roitest.outlines.fields import field_of
from roitest.outlines.pieces import Measure, Piece
from roitest.outlines.store import table_of
from roitest.outlines.tables import Table
from roitest.outlines.tails import log_pvalue, margin
from roitest.outlines.windows import window_sides
from roitest.stats.noise import NoiseModel
from roitest.stats.patches import Patch

__all__ = ["Measure", "OutlineBound", "log_pvalue", "margin"]


class OutlineBound:
    """For all weights η at once, |ηᵀ(noise)| ≤ allowance(η) + margin(tail) × its standard error.

    That fails with a probability of at most `tail`.

    Args:
        noises: Independent parts of the noise: each model's covariance times its factor.
        channels: Weights of the channels, fixed before the image is seen, which every patch must
            share. With None, a patch's weights may differ freely between channels.
        shape: Channels × space.
        keep: Whether the table is worth writing to disk.
    """

    def __init__(
        self,
        noises: Sequence[tuple[NoiseModel, float]],
        channels: Floats | None,
        shape: Shape,
        keep: bool = True,
    ) -> None:
        self._field = field_of(noises, channels, shape)
        self._sides = window_sides(self._field.grid)
        self._keep = keep

    def measure(self, patch: Patch) -> Measure:
        """What the allowance depends on. It needs no table, and costs the box's size."""
        field = self._field
        if field.channels is None:
            weights = patch.by_channel()
        elif patch.channels is not None and np.array_equal(patch.channels, field.channels):
            weights = patch.values
        else:
            raise ValueError("The patch weighs the channels differently from the bound.")
        corner = tuple(side.start for side in patch.box)
        return pieces.measure(weights * field.scale(patch.box), corner, field.grid)

    def allowance(self, *parts: Measure) -> float:
        """For the sum of patches that share no pixel, in the statistic's units."""
        if not (every := [piece for part in parts for piece in part]):
            return 0.0
        return min(self._cost(pieces.joined(every)), sum(map(self._cost, every)))

    def least_allowance(self, *parts: Measure) -> float:
        """At most the allowance, and found without the table."""
        return 0.0

    def _cost(self, piece: Piece) -> float:
        tolls, distances = self._table
        in_window = distances[:, self._sides.searchsorted(piece.side)]
        return float((tolls * piece.outline + in_window * math.sqrt(piece.energy)).min())

    @functools.cached_property
    def _table(self) -> Table:
        return table_of(self._field, self._keep)
