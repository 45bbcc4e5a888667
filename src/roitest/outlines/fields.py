"""The noise as a table sees it: about unit variance, with its level moved into the weights.

If the noise is scale × field, then ηᵀ(noise) = (scale × η)ᵀ(field). A field's covariance may be
larger than the truth, and its grid larger than the image: both only add to the allowance.
"""

from __future__ import annotations

import functools
import hashlib
import math
from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from typing import TypeAlias

import numpy as np

from roitest.arrays import Array, Floats, Shape
from roitest.caching import RecentItems
from roitest.errors import NoiseError
from roitest.stats.fields import Embedding, Separable, Stationary, embed, filtered, lags_within
from roitest.stats.noise import IndependentNoise, NoiseModel

Parts: TypeAlias = Sequence[tuple[NoiseModel, float]]
Box: TypeAlias = tuple[slice, ...]

_FIELDS = RecentItems(4)


class Field(ABC):
    grid: Shape
    """The table's size. The image lies in its first corner."""
    is_standardised = True
    """Whether `scale` is the noise's standard deviation."""

    def __init__(self, parts: Parts, channels: Floats | None, shape: Shape) -> None:
        self.parts, self.channels, self.shape = parts, channels, shape
        self.layers = shape[0] if channels is None else 1
        self.grid = bucket(shape[1:])

    @property
    @abstractmethod
    def name(self) -> str:
        """Fields of one name, grid and number of layers give the same draws."""

    @abstractmethod
    def draw(self, rng: np.random.Generator) -> Floats:
        """One sample, as layers × grid."""

    def scale(self, box: Box) -> Floats | float:
        """It broadcasts against layers × box."""
        return np.sqrt(sum(factor * self._variance(model, box) for model, factor in self.parts))

    def _variance(self, model: NoiseModel, box: Box) -> Floats | float:
        if isinstance(model, IndependentNoise):
            return model.variance_in(box, self.channels, self.shape)
        assert isinstance(model, Stationary | Separable)
        variance: Floats | float = np.square(model.scale_in(box))
        if isinstance(model, Stationary):
            variance = variance * model.variance
        else:
            sides = zip(model.factors, box, strict=True)
            variance = variance * math.prod(np.ix_(*(f.diagonal()[side] for f, side in sides)))
        if self.channels is not None:
            return variance * model.variance_across(self.channels)
        if model.channels is None:
            return variance
        return variance * model.channels.diagonal().reshape(-1, *(1 for _ in box))


class WhiteField(Field):
    name = "white"

    def draw(self, rng: np.random.Generator) -> Floats:
        return rng.standard_normal((self.layers, *self.grid))


class KernelField(Field):
    """Stationary parts that keep the same proportions everywhere, so that their kernels add."""

    @functools.cached_property
    def _correlation(self) -> Array:
        """Rounded to float32, so that the noise's level leaves no trace in the name."""
        corner = tuple(slice(0, 1) for _ in self.grid)
        kernels = [_correlation(model, self.grid) for model, _ in self.parts]
        total = np.zeros(np.max([kernel.shape for kernel in kernels], axis=0))
        for (model, factor), kernel in zip(self.parts, kernels, strict=True):
            gaps = np.subtract(total.shape, kernel.shape) // 2
            share = factor * np.sum(self._variance(model, corner))
            total += share * np.pad(kernel, gaps[:, None])
        return (total / (total.max() or 1.0)).astype(np.float32)

    @functools.cached_property
    def name(self) -> str:
        return _digest(self._correlation)

    def draw(self, rng: np.random.Generator) -> Floats:
        kernel = self._correlation.astype(np.float64)
        embedding: Embedding = embed(kernel, self.grid)
        # Raising a spectrum only adds noise. The second term makes up for the rounding.
        gains = np.sqrt(embedding.spectrum.clip(0) + 2**-23 * np.abs(kernel).sum())
        return filtered(embedding, gains, rng.standard_normal((self.layers, *embedding.grid)))


class DrawnField(Field):
    """Any noise at all, known by its own draws and at the image's own size."""

    def __init__(self, parts: Parts, channels: Floats | None, shape: Shape) -> None:
        super().__init__(parts, channels, shape)
        self.grid = shape[1:]
        self.is_standardised = all(type(model) in _STRUCTURED for model, _ in parts)

    def scale(self, box: Box) -> Floats | float:
        return super().scale(box) if self.is_standardised else 1.0

    @functools.cached_property
    def name(self) -> str:
        # A draw is a linear map of random numbers, so two maps that differ give different draws.
        return _digest(self.draw(np.random.default_rng(0)))

    def draw(self, rng: np.random.Generator) -> Floats:
        total = np.zeros((self.layers, *self.grid))
        for model, factor in self.parts:
            sample = np.asarray(model.draw(rng, self.shape))
            if sample.shape != self.shape or not np.isfinite(sample).all():
                raise NoiseError(
                    f"{type(model).__name__}.draw must return finite numbers in the shape that it "
                    f"is given, {self.shape}."
                )
            if self.channels is not None:
                sample = np.tensordot(self.channels, sample, 1)
            total += math.sqrt(factor) * sample
        scale = self.scale(tuple(slice(0, length) for length in self.grid))
        return total / np.where(scale > 0, scale, 1.0)


_STRUCTURED = (IndependentNoise, Stationary, Separable)


def field_of(noises: Parts, channels: Floats | None, shape: Shape) -> Field:
    parts = [(model, float(factor)) for model, factor in noises if factor != 0]
    if all(_is_white(model, channels) for model, _ in parts):
        return WhiteField(parts, channels, shape)
    kind = KernelField if _kernels_add(parts, channels) else DrawnField
    if not all(type(model).__module__.startswith("roitest.stats.") for model, _ in parts):
        return kind(parts, channels, shape)  # a user's model may have changed since the last call
    # Keeping the field keeps its name, which is slow to find. It also keeps its models' ids taken.
    models = tuple((_identity(model), factor) for model, factor in parts)
    key = (models, None if channels is None else tuple(channels), shape)
    return _FIELDS.get(key, lambda: kind(parts, channels, shape))


def bucket(space: Shape) -> Shape:
    """A grid that serves images of similar sizes, where a table takes long enough to matter."""
    if math.prod(space) <= 2**16:
        return space
    steps = [1 if length <= 32 else 2 ** (length.bit_length() - 3) for length in space]
    return tuple(-(-length // step) * step for length, step in zip(space, steps, strict=True))


def _has_independent_layers(model: NoiseModel, channels: Floats | None) -> bool:
    if type(model) is Stationary:
        return channels is not None or model.channels is None or len(model.channels) == 1
    return type(model) is IndependentNoise


def _is_white(model: NoiseModel, channels: Floats | None) -> bool:
    has_lags = isinstance(model, Stationary) and model.kernel.size > 1
    return _has_independent_layers(model, channels) and not has_lags


def _kernels_add(parts: Parts, channels: Floats | None) -> bool:
    if not all(_has_independent_layers(model, channels) for model, _ in parts):
        return False
    maps = [_varying_level(model, channels) for model, _ in parts]
    if all(each is None for each in maps):
        return True
    # A map of variances is no map of scales, but then not every part has a kernel either.
    return all(each is maps[0] for each in maps)


def _varying_level(model: NoiseModel, channels: Floats | None) -> object | None:
    """The array by which the model's level differs between pixels or layers, if it does."""
    if isinstance(model, Stationary):
        return model.scale if np.size(model.scale) > 1 else None  # type: ignore[arg-type]
    assert isinstance(model, IndependentNoise)
    return model.variance if np.size(model.variance) > 1 else None


def _correlation(model: NoiseModel, grid: Shape) -> Floats:
    if isinstance(model, Stationary):
        return lags_within(model.kernel, grid) / model.variance
    return np.ones([1] * len(grid))


def _identity(model: NoiseModel) -> Hashable:
    if isinstance(model, IndependentNoise) and isinstance(model.variance, float):
        return model.variance
    return model


def _digest(values: Array) -> str:
    return f"{values.shape} {hashlib.sha256(np.ascontiguousarray(values).data).hexdigest()}"
