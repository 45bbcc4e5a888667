"""Samples of noise, taken from clear scans or from repeated ones."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import ndimage

from roitest.arrays import Bools, Floats
from roitest.errors import ImageError, NoiseError, OptionError
from roitest.stats.noise import finite_numbers

# A patch of this side in which all pixels are equal is padding or blanked background, not noise.
FLAT_PATCH = 5


@dataclass(frozen=True, eq=False)
class Residuals:
    """Reads the scans again at each pass, so that only one is in memory at a time."""

    scans: Sequence[Any]
    repeats: Sequence[Any] | None
    masks: Sequence[Any] | None
    aligned: bool
    channel_axis: int | None
    names: Sequence[str] = ()

    def __post_init__(self) -> None:
        for name, others in (("repeats", self.repeats), ("masks", self.masks)):
            if others is not None and len(others) != len(self.scans):
                raise OptionError(f"There are {len(self.scans)} scans, but {len(others)} {name}.")
        if self.aligned and self.repeats is not None:
            raise OptionError("Repeats remove the anatomy already, so they need no `aligned`.")
        if len(self.scans) < 1 + self.aligned:
            raise NoiseError(f"Too few scans to fit the noise: {len(self.scans)}.")

    def __iter__(self) -> Iterator[tuple[Floats, Bools]]:
        """Channels × space with a mean of zero, and the pixels that count. The rest are zero."""
        count = len(self.scans)
        for index in range(count):
            scan = self._pixels(self.scans[index], self._name("Scan", index))
            usable = self._mask(index, scan) & ~_blank(scan)
            if self.repeats is not None:
                repeat = self._pixels(self.repeats[index], self._name("Repeat", index))
                _require_alike(repeat, scan, self._name("Repeat", index), "its scan")
                if np.array_equal(repeat, scan):
                    raise ImageError(f"{self._name('Repeat', index)} is its scan itself.")
                scan = (scan - repeat) / math.sqrt(2)
            elif self.aligned:
                scan = (scan - self.mean) * math.sqrt(count / (count - 1))
            if usable.any():
                level = np.mean(scan, axis=tuple(range(1, scan.ndim)), where=usable, keepdims=True)
                yield (scan - level) * usable, usable

    @cached_property
    def mean(self) -> Floats:
        total = np.array(self._pixels(self.scans[0], self._name("Scan", 0)))
        for index in range(1, len(self.scans)):
            scan = self._pixels(self.scans[index], self._name("Scan", index))
            _require_alike(scan, total, self._name("Scan", index), "the first")
            total += scan
        return total / len(self.scans)

    def _name(self, what: str, index: int) -> str:
        return f"{self.names[index] + ': ' if self.names else ''}{what} {index + 1}"

    def _pixels(self, image: Any, what: str) -> Floats:
        values, axis = finite_numbers(image, what), self.channel_axis
        if axis is None:
            values = values.squeeze()
            if values.ndim >= 3 and min(values.shape[0], values.shape[-1]) <= 4:
                raise ImageError(
                    f"{what} has shape {values.shape}, and seems to have channels. Say where with "
                    "`channel_axis` (--channel-axis)."
                )
            values = values[None]
        elif -values.ndim <= axis < values.ndim:
            values = np.moveaxis(values, axis, 0)
            values = values.reshape(len(values), *values[0].squeeze().shape)
        else:
            raise ImageError(f"{what} has shape {values.shape}, which has no axis {axis}.")
        if values.ndim < 2:
            raise ImageError(f"{what} is a single pixel. Give a list of scans, even of one.")
        return values

    def _mask(self, index: int, scan: Floats) -> Bools:
        if self.masks is None or self.masks[index] is None:
            return np.ones(scan.shape[1:], bool)
        mask = np.squeeze(self.masks[index])
        if mask.shape != scan.shape[1:]:
            raise ImageError(
                f"{self._name('The mask of scan', index)} has shape {mask.shape}, "
                f"not {scan.shape[1:]}."
            )
        return np.asarray(mask != 0)


def _require_alike(values: Floats, other: Floats, what: str, other_name: str) -> None:
    if values.shape != other.shape:
        raise ImageError(
            f"{what} has shape {values.shape[1:]}, but {other_name} has {other.shape[1:]}."
        )


def _blank(scan: Floats) -> Bools:
    """Counting such pixels would make the noise look smaller than it is."""
    patch = (1, *[FLAT_PATCH] * (scan.ndim - 1))
    flat = ndimage.maximum_filter(scan, patch) == ndimage.minimum_filter(scan, patch)
    return np.asarray(ndimage.maximum_filter(flat.all(axis=0), FLAT_PATCH))
