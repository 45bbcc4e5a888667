"""What an image's values show of how it was made: rounding, blank areas and copied channels.

Continuous noise neither repeats its values nor bunches them, so most images need only be sorted.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from roitest.arrays import Array, Bools, Floats
from roitest.stats import levels

SAMPLE = 4096
# Noise that is rounded to its own standard deviation leaves 72% of neighbours unequal, and to three
# times that, 25%. An image with fewer is a drawing.
LEAST_UNEQUAL = 0.15
FEWEST_PIXELS = 48
# A run of equal values is blank if noise would make one in fewer than this share of images.
CHANCE = 1e-4
SHORTEST_RUN = 5
COPIED_SHARE = 0.95
# A lesion fills this much of its box, unlike the corners around a round field of view, and at most
# that much of the image.
SOLID, LARGEST_LESION = 0.4, 0.2
# Of two independent standard normals.
_MEAN_DIFFERENCE = 2 / math.sqrt(math.pi)


class Storage(NamedTuple):
    steps: Floats | None = None
    """Between the values that each channel can take, as channels × 1 × …; 0 for no grid."""
    blank: Bools | None = None
    """Padding, or what skull-stripping left."""
    originals: tuple[int, ...] | None = None
    """For each channel, the one that it is a copy of, or itself."""
    is_drawing: bool = False
    """It has no noise to speak of."""
    is_on_grid: bool = True
    """The values are whole multiples of the `steps` apart, and not only about so."""


def storage_of(image: Floats) -> Storage:
    """`image` is channels × space."""
    flat = image.reshape(len(image), -1)
    # An odd stride does not fall in step with the rows.
    sample = flat[:, :: flat.shape[1] // SAMPLE | 1]
    ordered = sample.flatten()
    ordered.sort()
    # Single precision repeats a value or two by chance.
    has_repeats = np.count_nonzero(ordered[1:] == ordered[:-1]) > ordered.size // 1000
    per_channel = (len(image), *[1] * (image.ndim - 1))
    if not (has_repeats or levels.are_clustered(ordered)):
        is_dithered = levels.has_uniform_dither(_line(flat[0]))
        return Storage(np.ones(per_channel), is_on_grid=False) if is_dithered else Storage()
    blank = _blank(image) if has_repeats else np.zeros(image.shape[1:], bool)
    if image[0].size < FEWEST_PIXELS or _unequal_share(image, ~blank) < LEAST_UNEQUAL:
        return Storage(is_drawing=True)
    places = np.flatnonzero(~blank)
    sample = flat[:, places[:: len(places) // SAMPLE | 1]]
    lines = flat[:, _line(places)]
    steps, are_exact = zip(*map(_step, sample, lines), strict=True)
    return Storage(
        np.reshape(steps, per_channel) if any(steps) else None,
        blank if blank.any() else None,
        _copies(sample),
        is_on_grid=all(are_exact),
    )


def _line(values: Array) -> Array:
    """A run of neighbours from the middle."""
    start = max(len(values) - SAMPLE, 0) // 2
    return values[start : start + SAMPLE]


def _step(sample: Floats, line: Floats) -> tuple[float, bool]:
    """Of one channel, and whether it is exact."""
    exact, is_filled = levels.exact_step(sample)
    if is_filled:
        return exact, True
    noise = float(np.abs(np.diff(line)).mean()) / _MEAN_DIFFERENCE
    rough = levels.rough_step(sample, noise) if noise else 0.0
    if rough > 1.1 * exact:
        return rough, False
    return (exact, True) if exact or not levels.has_uniform_dither(line) else (1.0, False)


def _copies(sample: Floats) -> tuple[int, ...] | None:
    originals = [
        next(i for i in range(c + 1) if np.mean(sample[i] == sample[c]) >= COPIED_SHARE)
        for c in range(len(sample))
    ]
    return None if len(set(originals)) == len(sample) else tuple(originals)


def _equal_to_next(image: Floats, axis: int) -> Bools:
    """With `axis` first."""
    lines = np.moveaxis(image, axis + 1, 1)
    return np.asarray((lines[:, 1:] == lines[:, :-1]).all(axis=0))


def _unequal_share(image: Floats, usable: Bools) -> float:
    """Of the neighbours along the longest axis."""
    axis = int(np.argmax(usable.shape))
    lines = np.moveaxis(usable, axis, 0)
    pairs = lines[1:] & lines[:-1]
    unequal = np.count_nonzero(pairs & ~_equal_to_next(image, axis))
    return float(unequal / max(int(np.count_nonzero(pairs)), 1))


def _blank(image: Floats) -> Bools:
    """Flat areas, unless they are bright and lie within the image, as a saturated lesion does."""
    first = image[0]
    blank = np.zeros(first.shape, bool)
    # The commonest value may be the blank one, so it says nothing of how often noise repeats.
    values, counts = np.unique(first.ravel()[:: first.size // SAMPLE | 1], return_counts=True)
    repeating = 1 - _unequal_share(image, first != values[counts.argmax()])
    if repeating > 1 - LEAST_UNEQUAL:
        return blank
    length = math.log(CHANCE / first.size) / math.log(min(max(1.5 * repeating, 0.01), 0.9))
    for axis in range(first.ndim):
        runs = _runs(_equal_to_next(image, axis), max(math.ceil(length), SHORTEST_RUN - 1))
        np.moveaxis(blank, axis, 0)[: len(runs)] |= runs
    if not blank.any():
        return blank
    from scipy import ndimage

    inner = np.zeros(first.shape, bool)
    inner[*(slice(1, -1) if n > 2 else slice(None) for n in first.shape)] = True
    blank_values = np.unique(first[blank & (~inner | (first <= np.median(first[~blank])))])
    is_level = np.isin(first, blank_values)
    numbers, count = ndimage.label(is_level)
    has_run = np.zeros(count + 1, bool)
    has_run[numbers[blank & is_level]] = True
    return np.asarray(has_run[numbers])


def without_clipped_lesions(blank: Bools, region: Bools) -> Bools | None:
    """A small, solid flat area that was selected is a clipped lesion, not padding."""
    if not (blank & region).any():
        return blank
    from scipy import ndimage

    numbers, blank = ndimage.label(blank)[0], blank.copy()
    for number, box in enumerate(ndimage.find_objects(numbers), start=1):
        area = numbers[box] == number
        spans_image = any(1 < n == side for n, side in zip(blank.shape, area.shape, strict=True))
        is_compact = area.mean() > SOLID and area.sum() < LARGEST_LESION * blank.size
        if is_compact and not spans_image and region[box][area].mean() > 0.5:
            blank[box] &= ~area
    return blank if blank.any() else None


def _runs(marks: Bools, length: int) -> Bools:
    """Where `length` true values in a row begin, along the first axis."""
    covered = 1
    while covered < length and marks.any():
        shift = min(covered, length - covered)
        marks, covered = marks[shift:] & marks[: max(len(marks) - shift, 0)], covered + shift
    return marks
