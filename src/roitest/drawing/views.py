"""The flat, grey view of an image and its regions that every picture starts from."""

from typing import NamedTuple

import numpy as np

from roitest.arrays import Array, Floats, Interval

SIGNIFICANT, NOT_SIGNIFICANT, UNDECIDED = "#e8590c", "#1c9ed8", "#e599f7"
"""Orange, blue and a pale violet. The first two stay apart for colour-blind readers."""


def colour_of(verdict: str) -> str:
    return {"significant": SIGNIFICANT, "not significant": NOT_SIGNIFICANT}.get(verdict, UNDECIDED)


class View(NamedTuple):
    grey: Floats
    """The mean over channels: a signal, an image, or one slice of a volume."""
    labels: Array
    """Of the same shape: 0 outside the regions."""
    caption: str
    """Which slice this is, if it is one."""


def view_of(image: Floats, labels: Array) -> View:
    """Of a volume, the slice across its shortest axis that holds most of the regions."""
    index: list[int | slice] = [slice(None)] * labels.ndim
    for axis in np.argsort(labels.shape, kind="stable")[: max(labels.ndim - 2, 0)].tolist():
        areas = np.count_nonzero(np.moveaxis(labels, axis, 0).reshape(labels.shape[axis], -1), 1)
        index[axis] = int(areas.argmax()) if areas.any() else len(areas) // 2
    shown = ", ".join(":" if isinstance(i, slice) else str(i) for i in index)
    caption = f"slice [{shown}]" if labels.ndim > 2 else ""
    return View(image[(slice(None), *index)].mean(axis=0), labels[tuple(index)], caption)


def window(grey: Floats) -> Interval:
    """The values shown as black and white. A few extreme pixels do not darken the rest."""
    low, high = np.percentile(grey, (0.2, 99.8))
    if low == high:
        low, high = grey.min(), grey.max()
    return float(low), float(high if high > low else low + 1)


def outline(region: Array) -> list[tuple[int, int, int, int]]:
    """The straight stretches (x0, y0, x1, y1) along the outer edges of a region's pixels."""
    padded = np.pad(region.astype(bool), 1)
    across = [(a, y, b, y) for y, a, b in runs(padded[1:, 1:-1] != padded[:-1, 1:-1])]
    down = [(x, a, x, b) for x, a, b in runs((padded[1:-1, 1:] != padded[1:-1, :-1]).T)]
    return across + down


def pixels_by_label(labels: Array) -> dict[int, tuple[Array, ...]]:
    """The indices along each axis, in the order of the labels."""
    from scipy.ndimage import value_indices  # slow to import

    whole_numbers = labels.view(np.uint8) if labels.dtype == bool else labels
    found = value_indices(whole_numbers, ignore_value=0)
    return {int(label): found[label] for label in sorted(found)}


def runs(marks: Array) -> list[tuple[int, int, int]]:
    """Row, start and stop of each run of true values."""
    rows, columns = np.nonzero(np.diff(marks, axis=1, prepend=False, append=False))
    starts, stops = columns[::2].tolist(), columns[1::2].tolist()
    return list(zip(rows[::2].tolist(), starts, stops, strict=True))
