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
from roitest.outlines.tables import Table, counts_of, lowest_toll
from roitest.outlines.tails import log_pvalue, margin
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
        """For the sum of these patches, in the statistic's units. It loads or builds the table."""
        if not (every := [piece for part in parts for piece in part]):
            return 0.0
        total = math.fsum(piece.total for piece in every)
        cost = abs(total) * float(self._table.mean) + math.fsum(map(self._cost, every))
        return max(cost, self.least_allowance(*parts))

    def least_allowance(self, *parts: Measure) -> float:
        """At most the allowance, and found without the table."""
        if not self._field.is_standardised:
            return 0.0
        toll = lowest_toll(self._field.grid)
        # A guess that tables hardly ever undercut. `allowance` makes it true.
        return math.fsum(
            toll * piece.outline + 1.5 * math.sqrt(piece.mass) * math.sqrt(piece.peak)
            for part in parts
            for piece in part
        )

    def _cost(self, piece: Piece) -> float:
        """The most that the noise, less its mean, adds to this piece."""
        tolls, totals, _ = self._table
        # The piece is this height times a blend of sets of at most `count` pixels.
        heights = np.maximum(piece.peak, piece.mass / self._counts)
        residual = (heights * totals[:, piece.window]).min(axis=1)
        return float((tolls * piece.outline + residual).min())

    @functools.cached_property
    def _table(self) -> Table:
        return table_of(self._field, self._keep)

    @functools.cached_property
    def _counts(self) -> Floats:
        return counts_of(self._field)
