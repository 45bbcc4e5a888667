"""Compares a region with its mirror image in the other hemisphere."""

from __future__ import annotations

import numpy as np

from roitest.arrays import Bools, Floats, Indices

TILTS = np.radians(np.arange(-10, 11, 2))
# Overlap given up for each radian of tilt, so that a round outline keeps an upright midline.
TILT_COST = 0.02


class Asymmetry:
    """A contrast: the sum, over the region, of each pixel's excess over its mirror pixel.

    Pixels whose mirror image lies outside the head are left out. `unit` divides the sum.
    """

    def __init__(self, head: Bools, unit: float) -> None:
        self._twins = mirror_twins(head)
        self._is_paired = head.flat[self._twins]
        self._unit = unit

    def __call__(self, region: Bools) -> Floats:
        paired = region & self._is_paired
        mirrored = np.bincount(self._twins[paired], minlength=region.size).reshape(region.shape)
        return np.asarray((paired - mirrored) / self._unit)


def mirror_twins(head: Bools) -> Indices:
    """For each pixel, the flat index of its mirror pixel.

    The midline is the line through the head's centre that best maps its outline onto itself.
    """

    def fit(tilt: float) -> float:
        return float(head.flat[_reflection(head, tilt)[head]].mean()) - TILT_COST * abs(tilt)

    return _reflection(head, max(TILTS, key=fit))


def _reflection(head: Bools, tilt: float) -> Indices:
    points = np.moveaxis(np.indices(head.shape), 0, -1)
    normal = np.array([np.sin(tilt), np.cos(tilt)])
    distance = (points - np.argwhere(head).mean(0)) @ normal
    rows, columns = np.moveaxis(np.rint(points - 2 * distance[..., None] * normal), -1, 0)
    places = rows.astype(int), columns.astype(int)
    return np.asarray(np.ravel_multi_index(places, head.shape, mode="clip"))
