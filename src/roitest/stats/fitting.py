"""`fit_noise`: a stationary noise model from other images than the one to be tested."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import fft, ndimage

from roitest.arrays import Array, Bools, Floats, Indices, Shape
from roitest.errors import NoiseError, OptionError
from roitest.limits import require_memory
from roitest.stats.fields import Stationary
from roitest.stats.residuals import Residuals

FEWEST_PIXELS = 200
# A correlation is taken for real beyond this many standard errors.
SIGNIFICANCE = 4.0
# Once there is a real one, less will do to follow its tail: cutting that off shrinks variances.
TAIL_SIGNIFICANCE = 2.0
# By default, correlations count in full within a box of this many offsets: 32 × 32, or 10³.
SEARCHED_LAGS = 1024
# The map is smoothed until each variance rests on about this many values: a 7% error.
VALUES_PER_VARIANCE = 400


class _Levels(NamedTuple):
    channels: Floats
    """The covariance between the channels."""
    smallest: Shape
    """The least length of each axis among the scans."""


class _Lags(NamedTuple):
    """Arrays over offsets, with zero at the centre."""

    covariance: Floats
    pairs: Floats
    all_pairs: float
    """At any offset, within each scan."""


def fit_noise(
    scans: Iterable[ArrayLike],
    *,
    repeats: Iterable[ArrayLike] | None = None,
    mask: Any = None,
    aligned: bool = False,
    max_lag: int | None = None,
    sigma_map: bool = False,
    channel_axis: int | None = None,
    names: Sequence[str] = (),
) -> Stationary:
    """Fit a model to pass as `covariance`. Each scan's own mean and blank background are ignored.

    Args:
        scans: Images with nothing in them, or a stack of them. Their anatomy counts as noise,
            unless `repeats` or `aligned` removes it.
        repeats: A second acquisition of each scan. Only the differences are used.
        mask: The pixels to use: one mask for all, or a list or stack with one for each scan.
        aligned: The scans are registered to each other; subtract their mean image.
        max_lag: Correlations count in full up to this offset, and fade out by twice it. 0 fits
            independent pixels. By default, as far as they are significant.
        sigma_map: Let the noise level vary over the image. The scans must share one shape.
        channel_axis: The axis of each scan that holds its channels, if it has several.
        names: What to call each scan in an error's message.

    Returns:
        A `Stationary` model, whose `kernel` holds the covariance at each offset.

    Examples:
        >>> scans = 3 * np.random.default_rng(0).standard_normal((8, 32, 32))
        >>> roitest.save_noise(roitest.fit_noise(scans), "noise.npz")
        >>> round(roitest.load_noise("noise.npz").variance ** 0.5, 1)
        3.0
    """
    if max_lag is not None and not (isinstance(max_lag, int | np.integer) and max_lag >= 0):
        raise OptionError(f"`max_lag` must be a whole number from 0 up, not {max_lag!r}.")
    listed = _indexed(scans)
    others = None if repeats is None else _indexed(repeats)
    masks = _masks(mask, listed, channel_axis)
    residuals = Residuals(listed, others, masks, aligned, channel_axis, names)
    levels = _levels(residuals)
    spreads = np.sqrt(levels.channels.diagonal()).reshape(-1, *[1] * len(levels.smallest))
    scale = _scale(residuals, spreads, levels.smallest) if sigma_map else None
    # Offsets beyond half the image have too few pairs, and cannot be told from the scan's mean.
    limit = round(SEARCHED_LAGS ** (1 / len(levels.smallest))) if max_lag is None else max_lag
    widest = [min(n // 4, limit) for n in levels.smallest]
    lags = _lags(residuals, spreads if scale is None else spreads * scale, _reach(widest))
    widths = (
        widest
        if max_lag is not None
        else np.minimum(_significant_widths(lags, _independent_channels(levels.channels)), widest)
    )
    kernel = _positive_definite(_tapered(lags, list(widths)))
    if len(spreads) == 1:
        return Stationary(kernel * levels.channels.item(), scale=scale)
    return Stationary(kernel, scale=scale, channels=levels.channels)


def _indexed(items: Any) -> Any:
    return items if isinstance(items, Sequence | np.ndarray) else list(items)


def _masks(mask: Any, scans: Sequence[Any], channel_axis: int | None) -> Any:
    if not isinstance(mask, np.ndarray) or not len(scans):
        return mask
    rank = np.squeeze(scans[0]).ndim
    if channel_axis is not None and np.shape(scans[0])[channel_axis:][:1] != (1,):
        rank -= 1
    return mask if mask.squeeze().ndim > rank else [mask] * len(scans)


def _levels(residuals: Residuals) -> _Levels:
    products, pixels, shapes = [], 0, set()
    for noise, usable in residuals:
        rows = noise.reshape(len(noise), -1)
        products.append(rows @ rows.T)
        pixels += int(np.count_nonzero(usable))
        shapes.add(noise.shape)
    if len({(len(shape), shape[0]) for shape in shapes}) > 1:
        raise NoiseError(f"The scans differ in their axes or channels: {sorted(shapes)}.")
    if pixels < FEWEST_PIXELS:
        raise NoiseError(
            f"Only {pixels} pixels lie in the mask and are not blank: too few to fit the noise."
        )
    channels = np.sum(products, axis=0) / pixels
    if not channels.diagonal().min() > 0:
        raise NoiseError("A channel has no noise: it is constant, or the same in every scan.")
    return _Levels(channels, tuple(np.min(list(shapes), axis=0)[1:].tolist()))


def _scale(residuals: Residuals, spreads: Floats, space: Shape) -> Floats:
    """Each pixel's standard deviation, relative to that of all."""
    squares, counts = np.zeros(space), np.zeros(space)
    for noise, usable in residuals:
        if usable.shape != space:
            raise NoiseError(f"A sigma map needs scans of one shape, not {usable.shape}, {space}.")
        squares += np.mean((noise / spreads) ** 2, axis=0)
        counts += usable
    width = (VALUES_PER_VARIANCE / counts.max()) ** (1 / len(space)) / math.sqrt(4 * math.pi)
    squares, counts = (ndimage.gaussian_filter(each, width) for each in (squares, counts))
    prior = 1e-3  # where no scan has a pixel, the overall level holds
    return np.asarray(np.sqrt((squares + prior) / (counts + prior)))


def _reach(widths: Sequence[int]) -> list[int]:
    return [max(2 * width - 1, 0) for width in widths]


def _around_zero(reach: Sequence[int]) -> tuple[Array, ...]:
    """Indexes a periodic grid, so that offset zero comes out at the centre."""
    return np.ix_(*(np.arange(-r, r + 1) for r in reach))


def _lag_sums(values: Floats | Bools, reach: Sequence[int]) -> Floats:
    """The sum of products at each offset, averaged over the first axis."""
    grid = [
        fft.next_fast_len(n + r, real=True) for n, r in zip(values.shape[1:], reach, strict=True)
    ]
    require_memory(32 * len(values) * math.prod(grid), "Fitting the noise")
    power = np.mean(np.abs(fft.rfftn(values, grid)) ** 2, axis=0)
    return np.asarray(fft.irfftn(power, grid)[_around_zero(reach)])


def _lags(residuals: Residuals, spreads: Floats, reach: Sequence[int]) -> _Lags:
    products, pairs = np.zeros((2, *(2 * r + 1 for r in reach)))
    all_pairs = 0.0
    for noise, usable in residuals:
        products += _lag_sums(noise / spreads, reach)
        pairs += _lag_sums(usable[None], reach)
        all_pairs += float(np.count_nonzero(usable)) ** 2
    pairs = pairs.round()
    return _Lags(products / pairs.clip(1), pairs, all_pairs)


def _independent_channels(covariance: Floats) -> float:
    """How many independent channels these are worth: one, if they are copies."""
    variances = covariance.diagonal()
    return float(len(covariance) ** 2 / np.sum(covariance**2 / np.outer(variances, variances)))


def _significant_widths(lags: _Lags, channels: float) -> list[int]:
    """Along each axis, one more than the reach of the real correlations around offset zero.

    A box grows from offset zero. Each step asks whether the correlation could end with the box,
    so only what lies inside it adds to the standard errors. Counting the rest too would let a
    long correlation hide itself.
    """
    limits = np.array(lags.pairs.shape) // 2
    correlation, pairs = lags.covariance / lags.covariance[tuple(limits)], lags.pairs * channels
    reach = np.minimum(limits, int(_are_correlated_together(correlation, pairs)))
    while True:
        grown = np.maximum(
            _reach_of_peaks(correlation, pairs, reach), _reach_of_tails(correlation, pairs, reach)
        )
        if (grown == reach).all():
            return [int(offset) + 1 if offset else 0 for offset in reach]
        reach = grown


def _central(values: Floats, reach: Iterable[int]) -> Floats:
    """The offsets up to `reach` along each axis, as far as there are any."""
    box = zip(values.shape, reach, strict=True)
    return values[tuple(slice(max(n // 2 - r, 0), n // 2 + r + 1) for n, r in box)]


def _are_correlated_together(correlation: Floats, pairs: Floats) -> bool:
    """Weak correlations at many offsets can double a region's variance, with none standing out."""
    nearby = [2] * correlation.ndim
    counts = _central(pairs, nearby).ravel()
    sums = _central(correlation, nearby).ravel() * counts
    half = slice(len(counts) // 2)  # the other half mirrors it
    return bool(sums[half].sum() > SIGNIFICANCE * math.sqrt(counts[half].sum()))


def _reach_of_peaks(correlation: Floats, pairs: Floats, reach: Indices) -> Indices:
    """Single offsets that stand out, up to two beyond the box, which bridges a change of sign."""
    # Bartlett's variance of a correlation, times its number of pairs.
    spread = np.sum(_central(correlation, reach) ** 2)
    scores = _central(correlation, reach + 2) ** 2 * _central(pairs, reach + 2)
    offsets = np.argwhere(scores > SIGNIFICANCE**2 * spread) - np.array(scores.shape) // 2
    return np.asarray(np.maximum(np.abs(offsets).max(axis=0, initial=0), reach))


def _reach_of_tails(correlation: Floats, pairs: Floats, reach: Indices) -> Indices:
    """One step more along each axis where the next face of the box adds to a region's variance."""
    grown = reach.copy()
    for axis, step in enumerate(np.eye(len(reach), dtype=int)):
        faces = np.moveaxis(_central(correlation, reach + step), axis, 0)
        if not reach.any() or len(faces) < 2 * reach[axis] + 3:
            continue
        sums = faces.reshape(len(faces), -1).sum(axis=1)
        count = np.take(_central(pairs, reach + step), -1, axis).mean()
        # Bartlett's formula again, for sums over the other axes.
        spread = faces[0].size * np.sum(sums[1:-1] ** 2)
        grown[axis] += sums[-1] * math.sqrt(count) > TAIL_SIGNIFICANCE * math.sqrt(spread)
    return grown


def _tapered(lags: _Lags, widths: Sequence[int]) -> Floats:
    """The window is flat on top: one that fell from the centre would shrink a region's variance."""
    reach = _reach(widths)
    window = reduce(
        np.multiply.outer,
        (
            np.clip(2 - np.abs(np.arange(-r, r + 1)) / max(width, 1), 0, 1)
            for r, width in zip(reach, widths, strict=True)
        ),
    )
    covariance = _central(lags.covariance, reach)
    # Subtracting each scan's mean took that mean's variance from every offset. Put it back.
    shares = window * _central(lags.pairs, reach) / lags.all_pairs
    lost = np.sum(shares * covariance) / max(1 - shares.sum(), 0.25)
    return np.asarray(window * (covariance + max(lost, 0.0)))


def _positive_definite(kernel: Floats) -> Floats:
    """The kernel of white noise through a filter that fits this one, so it is valid at any size."""
    reach = [n // 2 for n in kernel.shape]
    grid = [fft.next_fast_len(4 * r + 1, real=True) for r in reach]
    periodic = np.zeros(grid)
    periodic[_around_zero(reach)] = kernel
    spectrum = fft.rfftn(periodic).real
    taps = fft.irfftn(np.sqrt(spectrum.clip(0)), grid)[_around_zero(reach)]
    return _lag_sums(taps[None], [2 * r for r in reach])
