"""Does an image contradict its noise model?

Structure can only add to the differences between neighbours. So if those are clearly smaller than
the model says, the model is wrong whatever the image shows: it overstates the noise, or leaves out
a correlation. The same goes for differences between channels.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from roitest.arrays import Bools, Floats, Shape, channel_means
from roitest.stats.fields import Stationary
from roitest.stats.noise import IndependentNoise, NoiseModel

# One check in 10,000 of a right model goes this far.
SIGNIFICANCE = 3.7
# However significant, a variance within these shares below and above the model's does little harm.
TOLERANCES = 0.1, 0.05
# Squares are cut off here, so that a few edges count for little; a normal's then has this mean.
_CAP, _CAPPED_MEAN = 6.25, 0.97755
MOST_VALUES = 2**18
# Neighbouring differences share a pixel, and so correlate by a half.
_OVERLAP = 1.5


class Expected(NamedTuple):
    """What a sum of noise models says of single pixels and their neighbours."""

    variances: list[Any]
    """Of each part: a number, or an array that broadcasts against channels × space."""
    kernels: list[Floats | None]
    """Each part's correlations, unless its pixels are independent."""
    has_free_channels: bool

    @classmethod
    def of(cls, parts: Sequence[tuple[NoiseModel, float]]) -> Expected | None:
        """None for a model that is known only by its products."""
        variances: list[Any] = []
        kernels: list[Floats | None] = []
        has_free_channels = True
        for model, factor in parts:
            if isinstance(model, IndependentNoise):
                variances.append(factor * model.variance)
                kernels.append(None)
            elif isinstance(model, Stationary):
                variance: Any = factor * model.variance
                if model.channels is not None:
                    variance *= model.channels.diagonal().reshape(-1, *[1] * model.kernel.ndim)
                    has_free_channels = False
                variances.append(variance if model.scale is None else variance * model.scale**2)
                kernels.append(model.kernel / model.variance if model.kernel.size > 1 else None)
            else:
                return None
        return cls(variances, kernels, has_free_channels)

    def variance(self, shape: Shape, box: tuple[slice, ...]) -> list[Any]:
        return [np.broadcast_to(v, shape)[:, *box] if _is_map(v) else v for v in self.variances]


def _is_map(variance: Any) -> bool:
    return isinstance(variance, np.ndarray) and variance.ndim > 0


def box_around(marks: Bools | None, space: Shape, most: int) -> tuple[slice, ...]:
    """At most this many pixels, about the middle of the marked ones."""
    if math.prod(space) <= most:
        return tuple(map(slice, (0,) * len(space), space))
    sides = list(space)
    while math.prod(sides) > most:
        sides[sides.index(max(sides))] = max(sides) * 7 // 8
    box = []
    for axis, (side, length) in enumerate(zip(sides, space, strict=True)):
        middle = length // 2
        if side < length and marks is not None:
            counts = np.count_nonzero(np.moveaxis(marks, axis, 0).reshape(length, -1), 1).cumsum()
            middle = int(np.searchsorted(counts, counts[-1] / 2))
        start = min(max(middle - side // 2, 0), length - side)
        box.append(slice(start, start + side))
    return tuple(box)


class _Steps(NamedTuple):
    """Differences between neighbours, as channels × any shape."""

    values: Floats
    variance: Any
    overlap: float
    """So many of them are worth one independent value."""


def is_too_smooth(image: Floats, usable: Bools | None, expected: Expected) -> bool:
    box = box_around(usable, image.shape[1:], MOST_VALUES // len(image))
    variances, image = expected.variance(image.shape, box), image[:, *box]
    usable = None if usable is None else usable[None, *box]
    axes = [axis for axis in range(1, image.ndim) if image.shape[axis] > 1]
    if all(kernel is None for kernel in expected.kernels):
        checks = [_steps_of_independent(image, usable, sum(variances), axes)]
    else:
        checks = [_steps_along(image, usable, variances, expected.kernels, a) for a in axes]
    shared = 1 if expected.has_free_channels else len(image)
    for values, variance, overlap in checks:
        if _standard_errors_off(values, variance, overlap * shared) < -SIGNIFICANCE:
            return True
    if len(image) == 1 or not expected.has_free_channels or not checks:
        return False
    steps = checks[0]
    return any(
        _standard_errors_off(one - other, 2.0, steps.overlap) < -SIGNIFICANCE
        for one, other in itertools.pairwise(steps.values / np.sqrt(steps.variance))
    )


def _neighbours(values: Any, axis: int) -> tuple[Any, Any]:
    """Each value but the first along this axis, and the one before it. A number serves for all."""
    if not _is_map(values):
        return values, values
    before = (slice(None),) * axis
    return values[*before, 1:], values[*before, :-1]


def _steps_of_independent(
    image: Floats, usable: Bools | None, variance: Any, axes: list[int]
) -> _Steps:
    """Taken along all the axes in turn, which shows a correlation best, and anatomy least."""
    for axis in axes:
        image = operator.sub(*_neighbours(image, axis))
        variance = operator.add(*_neighbours(variance, axis))
        usable = None if usable is None else operator.and_(*_neighbours(usable, axis))
    return _within(usable, _Steps(image, variance, _OVERLAP ** len(axes)))


def _steps_along(
    image: Floats,
    usable: Bools | None,
    variances: list[Any],
    kernels: list[Floats | None],
    axis: int,
) -> _Steps:
    spread, overlap = 0.0, _OVERLAP
    for variance, kernel in zip(variances, kernels, strict=True):
        correlation, own_overlap = (0, 0) if kernel is None else _differenced(kernel, axis - 1)
        ahead, behind = _neighbours(variance, axis)
        spread = spread + ahead + behind - 2 * correlation * (ahead * behind) ** 0.5
        overlap = max(overlap, own_overlap)
    usable = None if usable is None else operator.and_(*_neighbours(usable, axis))
    return _within(usable, _Steps(operator.sub(*_neighbours(image, axis)), spread, overlap))


def _within(usable: Bools | None, steps: _Steps) -> _Steps:
    if usable is None:
        return steps
    variance = steps.variance[:, usable[0]] if _is_map(steps.variance) else steps.variance
    return _Steps(steps.values[:, usable[0]], variance, steps.overlap)


def is_too_large(
    noise: Floats, usable: Bools | None, expected: Expected, errors: float = SIGNIFICANCE
) -> bool:
    """For an image that should hold nothing but the noise and a constant."""
    whole = tuple(slice(None) for _ in noise.shape[1:])
    spread: Any = sum(expected.variance(noise.shape, whole))
    if usable is not None:
        noise, spread = noise[:, usable], spread[:, usable] if _is_map(spread) else spread
    overlap = max(1.0 if kernel is None else np.vdot(kernel, kernel) for kernel in expected.kernels)
    overlap *= 1 if expected.has_free_channels else len(noise)
    if not noise.size:
        return False
    centred = noise - channel_means(noise)
    return _standard_errors_off(centred, spread, float(overlap)) > errors


def _differenced(kernel: Floats, axis: int) -> tuple[float, float]:
    """The neighbours' correlation, and the sum of the squared correlations of their differences."""
    lines = np.pad(np.moveaxis(kernel, axis, 0), [(2, 2)] + [(0, 0)] * (kernel.ndim - 1))
    covariances = -np.diff(lines, 2, axis=0)
    variance = float(covariances.flat[covariances.size // 2])
    return 1 - variance / 2, float(np.vdot(covariances, covariances)) / max(variance**2, 1e-30)


def _standard_errors_off(values: Floats, variance: Any, overlap: float) -> float:
    """How far the mean square is from the variance; 0 if too little to matter.

    `overlap` values are worth one independent one. The cube root of such a mean is nearly normal
    (Wilson and Hilferty).
    """
    if not values.size:
        return 0.0
    squares = values * values
    squares /= variance
    ratio = float(np.minimum(squares, _CAP, out=squares).sum()) / squares.size / _CAPPED_MEAN
    spread = 2 * overlap / (9 * squares.size)
    is_near = 1 - TOLERANCES[0] < ratio < 1 + TOLERANCES[1]
    return 0.0 if is_near else (ratio ** (1 / 3) - 1 + spread) / spread**0.5
