"""Was an image rounded, and to what step? It may have been rescaled or dithered since."""

from __future__ import annotations

import math

import numpy as np

from roitest.arrays import Floats

# Continuous noise gives about 2.2, and clusters of m values each give about m.
_UNEVEN_GAPS = 3.0
# The spectrum of the values has so many bins to a unit of noise, and so many units in all.
_BINS, _PERIOD = 64, 512
_COARSEST, _FINEST = 1.6, 1 / 16
_LEAST_PEAK = 0.3
# One image in 10,000 with continuous noise goes this far.
_SAWTOOTH_ERRORS = 3.9


def are_clustered(ordered: Floats) -> bool:
    """Do the sorted values bunch up? It is quick, and errs towards yes."""
    tenth = len(ordered) // 10
    middle = ordered[tenth : len(ordered) - tenth]
    gaps = middle[1:] - middle[:-1]
    return bool(len(gaps) * gaps.dot(gaps) > _UNEVEN_GAPS * (middle[-1] - middle[0]) ** 2)


def exact_step(values: Floats) -> tuple[float, bool]:
    """That of a grid on which the values lie, or 0; and whether they fill the grid's middle."""
    levels = np.unique(values)
    if not 1 < len(levels) < 0.99 * len(values):
        return 0.0, False
    gaps = np.diff(levels)
    multiples = gaps / np.sort(gaps)[(len(gaps) - 1) // 10]
    is_whole = np.abs(multiples - multiples.round()) < 0.02
    if is_whole.mean() <= 0.9:
        return 0.0, False
    counted, third = is_whole & (multiples > 0.5), len(gaps) // 3
    step = float(gaps[counted].sum() / multiples[counted].round().sum())
    return step, bool(multiples[third : len(gaps) - third].max() < 1.02)


def rough_step(values: Floats, noise: float) -> float:
    """That of a grid near which the values gather, as after a stretch or a flat-field correction.

    Gaussian noise leaves no ripple in a histogram that is as short as its own width. So look for a
    peak in the histogram's spectrum. `noise` is about the standard deviation.
    """
    size = _BINS * _PERIOD
    bins = (values / noise % _PERIOD * _BINS).astype(np.intp) % size
    spectrum = np.abs(np.fft.rfft(np.bincount(bins, minlength=size))) / len(values)
    first, last = round(_PERIOD / _COARSEST), round(_PERIOD / _FINEST)
    rise = (spectrum - np.minimum.accumulate(spectrum))[first:last]
    # Uneven steps also give lower peaks at longer periods.
    least = max(_LEAST_PEAK, 4.5 / math.sqrt(len(values)), 2 / 3 * rise.max())
    if not (peaks := rise > least).any():
        return 0.0
    start = first + int(peaks.argmax())
    return noise * _PERIOD / (start + int(spectrum[start : start * 3 // 2].argmax()))


def has_uniform_dither(line: Floats) -> bool:
    """Were whole numbers dithered uniformly, which leaves steps in their density?

    In Gaussian noise of a unit or so, a value's fraction says nothing of the value. Such dither
    makes the two correlate. `line` holds neighbouring pixels.
    """
    values = line[1:-1]
    detail = 2 * values - line[2:] - line[:-2]
    size = math.sqrt(detail.dot(detail))
    if len(values) < 100 or not size < 12 * math.sqrt(len(values)):
        return False
    # The dither may be centred on the number, or start from it.
    lead = max(detail.dot(values - np.rint(values)), detail.dot(values - np.floor(values) - 0.5))
    return bool(lead * math.sqrt(12) > _SAWTOOTH_ERRORS * size and np.median(np.abs(detail)) > 1)
