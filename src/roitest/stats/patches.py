"""Weights that are zero outside a box, so that a small lesion costs little in a large image."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from roitest.arrays import Floats, Shape


class Patch(NamedTuple):
    box: tuple[slice, ...]
    """One slice for each spatial axis, with its start and stop given."""
    values: Floats
    """1 × box if `channels` is given, else channels × box."""
    channels: Floats | None
    """One weight for each channel, which multiplies `values`."""

    def by_channel(self) -> Floats:
        """The weights as channels × box."""
        if self.channels is None:
            return self.values
        return np.asarray(np.multiply.outer(self.channels, self.values[0]))

    def dense(self, shape: Shape) -> Floats:
        """The weights as channels × space."""
        weights = np.zeros(shape)
        weights[:, *self.box] = self.by_channel()
        return weights
