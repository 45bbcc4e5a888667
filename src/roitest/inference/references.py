"""Makes reference scans do what they are for: cancel the anatomy."""

from __future__ import annotations

from typing import Any

import numpy as np

from roitest.arrays import Bools, Floats

# One image in 15,000 whose references have its own gain goes this far.
SIGNIFICANCE = 4.0
# A lesion's rim is often left unmarked, so this many pixels around the region do not count.
RIM = 3


def distinct(scans: list[Floats]) -> list[Floats]:
    return [a for i, a in enumerate(scans) if not any(np.array_equal(a, b) for b in scans[:i])]


def away_from(region: Bools, usable: Bools | None) -> Bools:
    from scipy import ndimage

    away = ~np.asarray(ndimage.maximum_filter(region, 2 * RIM + 1))
    return away if usable is None else away & usable


def gain_of(
    image: Floats,
    reference: Floats,
    usable: Bools | None,
    share: float,
    noise: Any,
    ignore_offset: bool,
) -> Floats | None:
    """For each channel, the factor from the reference to the image; None if all may be 1.

    `share` is the image's part of their difference's variance, and `noise(w)` is wᵀΣw for that
    difference. Their mean, weighted so, is independent of it, and so can serve as the weights.
    An offset that the contrast cancels must be ignored: taken for a gain, it would scale the
    reference's anatomy wrongly.
    """
    level, axes = (1 - share) * image + share * reference, tuple(range(1, image.ndim))
    if ignore_offset and (usable is None or usable.any()):
        level -= level.mean(axes, keepdims=True, where=True if usable is None else usable)
    level = level if usable is None else level * usable
    difference = image - reference
    if not np.vdot(level, difference) ** 2 > SIGNIFICANCE**2 * noise(level):
        return None
    ours, theirs = ((level * each).sum(axes, keepdims=True) for each in (image, reference))
    # Where there is no anatomy to cancel, the ratio is one of noise to noise.
    is_known = theirs > 0.5 * (level * level).sum(axes, keepdims=True)
    return (
        np.where(is_known, ours / np.where(is_known, theirs, 1.0), 1.0) if is_known.any() else None
    )
