"""What a noise model does, and the simplest one. Arrays here are channels × space."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from roitest.arrays import Floats, Shape
from roitest.errors import NoiseError
from roitest.stats.descriptions import describe
from roitest.stats.patches import Patch


class NoiseModel(ABC):
    """Gaussian noise of mean zero and covariance Σ. Its repr is a stable description.

    Examples:
        A model of your own, in which each row of the image also has an offset of variance 0.25:

        >>> class Striped(roitest.NoiseModel):
        ...     def times(self, weights):
        ...         return weights + 0.25 * weights.sum(axis=-1, keepdims=True)
        ...
        ...     def draw(self, rng, shape):
        ...         return rng.standard_normal(shape) + 0.5 * rng.standard_normal((*shape[:-1], 1))
        >>> from roitest import demo
        >>> result = roitest.region_test(demo.NETWORK, demo.lesion_image(), covariance=Striped())
        >>> round(result.standard_error, 2)
        0.24
    """

    @abstractmethod
    def times(self, weights: Floats) -> Floats:
        """Σ · weights."""

    @abstractmethod
    def draw(self, rng: np.random.Generator, shape: Shape) -> Floats:
        """One sample of the noise, in a new array."""

    def describe(self) -> str:
        """For a result's `noise`."""
        return "a given covariance"

    def for_image(self, shape: Shape, channels_last: bool = False) -> NoiseModel:
        """The model to use on such an image, or an error that says why it does not fit."""
        return self

    def variance_of(self, patch: Patch, shape: Shape) -> float:
        """ηᵀΣη, for the patch's weights η in an image of this shape."""
        weights = patch.dense(shape)
        return float(np.vdot(weights, self.times(weights)))


@dataclass(frozen=True, eq=False, repr=False)
class IndependentNoise(NoiseModel):
    variance: Floats | float

    def __repr__(self) -> str:
        return describe(self, variance=self.variance)

    def describe(self) -> str:
        return f"independent, {sigma_in_words(self.variance)}"

    def times(self, weights: Floats) -> Floats:
        return weights * self.variance

    def draw(self, rng: np.random.Generator, shape: Shape) -> Floats:
        sample = rng.standard_normal(shape)
        sample *= np.sqrt(self.variance)
        return sample

    def variance_of(self, patch: Patch, shape: Shape) -> float:
        if isinstance(self.variance, float) and patch.channels is not None:
            channels, values = patch.channels, patch.values
            return self.variance * float(np.vdot(channels, channels) * np.vdot(values, values))
        squares = np.square(patch.values)
        return float((squares * self.variance_in(patch.box, patch.channels, shape)).sum())

    def variance_in(self, box: tuple[slice, ...], channels: Floats | None, shape: Shape) -> Floats:
        """Of each value in the box or, given `channels`, of each pixel's weighted sum of them.

        The result broadcasts against channels × box.
        """
        variance = np.array(self.variance, np.float64, copy=None, ndmin=len(shape))
        sides = zip(box, variance.shape[1:], strict=True)
        variance = variance[:, *(side if length > 1 else slice(None) for side, length in sides)]
        if channels is None:
            return variance
        if len(variance) == 1:
            return variance * float(channels @ channels)
        return np.tensordot(np.square(channels), variance, 1)[None]


def sigma_in_words(variance: Floats | float) -> str:
    low, high = (
        (variance, variance) if isinstance(variance, float) else (variance.min(), variance.max())
    )
    return f"sigma {low**0.5:.4g}" + (f" to {high**0.5:.4g}" if high > low else "")


def checked_sigma(sigma: ArrayLike, may_be_zero: bool = False) -> Floats:
    values = np.asarray(sigma)
    if values.dtype.kind not in "iuf":
        raise NoiseError(f"`sigma` must be a number or an array of numbers, not {sigma!r}.")
    # Beyond these, the variance is not a float64.
    counted = values[values != 0] if may_be_zero else values
    if not (counted.size and float(counted.min()) > 1e-150 and float(counted.max()) < 1e150):
        found = (
            f"it is {values}"
            if values.size <= 1
            else f"it runs from {values.min()} to {values.max()}"
        )
        raise NoiseError(
            f"`sigma`, the noise's standard deviation, must be positive and finite; {found}."
        )
    return values.astype(np.float64)


def finite_numbers(values: ArrayLike, what: str) -> Floats:
    """A read-only float64 copy."""
    try:
        array = np.asarray(values)
    except ValueError:
        raise NoiseError(f"{what} is not a rectangular array of numbers.") from None
    if array.dtype.kind not in "iuf" or not array.size or not np.isfinite(array).all():
        raise NoiseError(f"{what} must be an array of finite real numbers.")
    array = array.astype(np.float64)
    array.setflags(write=False)
    return array


def not_positive_definite(what: str) -> NoiseError:
    return NoiseError(
        f"{what} is not positive definite, so it is no covariance of noise. If it was estimated "
        "or cut short, add a little variance to every pixel, or fit one with `roitest noise`."
    )
