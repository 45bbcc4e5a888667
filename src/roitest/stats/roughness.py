"""Does an image contradict its noise model?

Structure can only add to the differences between neighbours. So if those are clearly smaller than
the model says, the model is wrong whatever the image shows: it overstates the noise, or leaves out
a correlation. The same goes for differences between channels.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from roitest.arrays import Bools, Floats, Shape
from roitest.stats.fields import Stationary
from roitest.stats.noise import IndependentNoise, NoiseModel

# One check in 10,000 of a right model goes this far.
SIGNIFICANCE = 3.7
# However significant, a variance within this share of the model's does no harm.
TOLERANCE = 0.05
# Squares are cut off here, so that a few edges count for little; a normal's then has this mean.
_CAP, _CAPPED_MEAN = 6.25, 0.97755
MOST_VALUES = 2**18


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
        variances, kernels, has_free_channels = list[Any](), list[Floats | None](), True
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
        return [np.broadcast_to(v, shape)[:, *box] if np.ndim(v) else v for v in self.variances]


def box_around(marks: Bools | None, space: Shape, most: int) -> tuple[slice, ...]:
    """At most this many pixels, about the middle of the marked ones."""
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


def is_too_smooth(image: Floats, usable: Bools | None, expected: Expected) -> bool:
    box = box_around(usable, image.shape[1:], MOST_VALUES // len(image))
    variances, image = expected.variance(image.shape, box), image[:, *box]
    for axis in range(1, image.ndim):
        if image.shape[axis] == 1:
            continue
        ahead, behind = ((*[slice(None)] * axis, part) for part in (slice(1, None), slice(-1)))
        spread: Any = 0.0
        overlap = 1.5  # neighbouring differences share a pixel
        for variance, kernel in zip(variances, expected.kernels, strict=True):
            a, b = (
                (variance[ahead], variance[behind]) if np.ndim(variance) else (variance, variance)
            )
            spread = spread + a + b
            if kernel is not None:
                correlation, overlap_of_part = _differenced(kernel, axis - 1)
                spread, overlap = (
                    spread - 2 * correlation * (a * b) ** 0.5,
                    max(overlap, overlap_of_part),
                )
        steps = image[ahead] - image[behind]
        if usable is not None:
            pairs = usable[box][ahead[1:]] & usable[box][behind[1:]]
            steps, spread = steps[:, pairs], spread[:, pairs] if np.ndim(spread) else spread
        shared = 1 if expected.has_free_channels else len(image)
        if _standard_errors_off(steps, spread, overlap * shared) < -SIGNIFICANCE:
            return True
        if (
            len(image) > 1
            and expected.has_free_channels
            and image.shape[axis] == max(image.shape[1:])
        ):
            for one, other in itertools.pairwise(steps / np.sqrt(spread)):
                if _standard_errors_off(one - other, 2.0, overlap) < -SIGNIFICANCE:
                    return True
    return False


def is_too_large(noise: Floats, usable: Bools | None, expected: Expected) -> bool:
    """For an image that should hold nothing but the noise and a constant."""
    whole = tuple(slice(None) for _ in noise.shape[1:])
    spread: Any = sum(expected.variance(noise.shape, whole))
    if usable is not None:
        noise, spread = noise[:, usable], spread[:, usable] if np.ndim(spread) else spread
    overlap = max(1.0 if kernel is None else np.vdot(kernel, kernel) for kernel in expected.kernels)
    overlap *= 1 if expected.has_free_channels else len(noise)
    if not noise.size:
        return False
    centred = noise - noise.mean(axis=tuple(range(1, noise.ndim)), keepdims=True)
    return _standard_errors_off(centred, spread, float(overlap)) > SIGNIFICANCE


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
    return 0.0 if abs(ratio - 1) < TOLERANCE else (ratio ** (1 / 3) - 1 + spread) / spread**0.5
