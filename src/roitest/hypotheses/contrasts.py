"""Contrasts: what is compared once the region is known."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from roitest.arrays import Bools, Floats, Shape
from roitest.errors import OptionError


@dataclass(frozen=True)
class Background:
    """The region's mean less that of the other pixels: over all channels, or in one."""

    channel: int | None = None

    def weights(self, region: Bools, mask: Bools | None, shape: Shape) -> Floats | None:
        """η as channels × space, or None if there is nothing to compare."""
        rest = ~region if mask is None else mask & ~region
        inside, outside = np.count_nonzero(region), np.count_nonzero(rest)
        spread = _channel_weights(self.channel, shape[0])
        if inside == 0 or outside == 0:
            return None
        return np.multiply.outer(spread, region / inside - rest / outside)


def _channel_weights(channel: int | None, channels: int) -> Floats:
    if channel is None:
        return np.full(channels, 1 / channels)
    if channel not in range(channels):
        raise OptionError(
            f"The image has no channel {channel!r}: they run from 0 to {channels - 1}."
        )
    return np.asarray(np.eye(channels)[channel])
