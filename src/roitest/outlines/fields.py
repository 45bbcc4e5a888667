"""The noise as a table sees it: about unit variance, with its level moved into the weights.

If the noise is scale × field, then ηᵀ(noise) = (scale × η)ᵀ(field). A field's covariance may be
larger than the truth, and its grid larger than the image: both only add to the allowance.
"""

from __future__ import annotations

import hashlib
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import TypeAlias

import numpy as np

from roitest.arrays import Array, Floats, Shape
from roitest.caching import RecentItems
from roitest.outlines.sampling import checked_draw, require_faithful_draws
from roitest.stats.fields import Separable, Stationary, embed, filtered
from roitest.stats.noise import IndependentNoise, NoiseModel

Parts: TypeAlias = Sequence[tuple[NoiseModel, float]]
Box: TypeAlias = tuple[slice, ...]

# Models whose variance we can read pixel by pixel, and which never change. Subclasses may differ.
_STRUCTURED = (IndependentNoise, Stationary, Separable)
_NAMES = RecentItems(8)


class Field(ABC):
    grid: Shape
    """The table's size. The image lies in its first corner."""
    is_standardised = True
    """Whether `scale` is the noise's standard deviation."""

    def __init__(self, parts: Parts, channels: Floats | None, shape: Shape) -> None:
        self.parts, self.channels, self.shape = parts, channels, shape
        self.layers = shape[0] if channels is None else 1
        self.grid = bucket(shape[1:])

    @abstractmethod
    def draws(self, rng: np.random.Generator) -> Iterator[Floats]:
        """Independent samples without end, each as layers × grid."""

    @abstractmethod
    def name(self) -> str:
        """Fields of one name, grid and number of layers give the same draws."""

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
    def draws(self, rng: np.random.Generator) -> Iterator[Floats]:
        while True:
            yield rng.standard_normal((self.layers, *self.grid))

    def name(self) -> str:
        return "white"


class KernelField(Field):
    """Stationary parts that keep the same proportions everywhere, so that their kernels add."""

    def draws(self, rng: np.random.Generator) -> Iterator[Floats]:
        kernel = self._correlation().astype(np.float64)
        embedding = embed(kernel, self.grid)
        # Raising a spectrum only adds noise. The second term makes up for the kernel's rounding.
        gains = np.sqrt(embedding.spectrum.clip(0) + 2**-23 * np.abs(kernel).sum())
        while True:
            yield filtered(embedding, gains, rng.standard_normal((self.layers, *embedding.grid)))

    def name(self) -> str:
        return _remembered_name(self, self._correlation)

    def _correlation(self) -> Array:
        """Rounded to float32, so that the noise's level leaves no trace in the name."""
        corner = tuple(slice(0, 1) for _ in self.grid)
        kernels = [_correlation_of(model, self.grid) for model, _ in self.parts]
        total = np.zeros(np.max([kernel.shape for kernel in kernels], axis=0))
        for (model, factor), kernel in zip(self.parts, kernels, strict=True):
            gaps = np.subtract(total.shape, kernel.shape) // 2
            share = factor * np.sum(self._variance(model, corner))
            total += share * np.pad(kernel, gaps[:, None])
        return (total / (total.max() or 1.0)).astype(np.float32)


class DrawnField(Field):
    """Any noise at all, known by its own draws and at the image's own size."""

    def __init__(self, parts: Parts, channels: Floats | None, shape: Shape) -> None:
        super().__init__(parts, channels, shape)
        self.grid = shape[1:]
        self.is_standardised = all(type(model) in _STRUCTURED for model, _ in parts)

    def scale(self, box: Box) -> Floats | float:
        return super().scale(box) if self.is_standardised else 1.0

    def draws(self, rng: np.random.Generator) -> Iterator[Floats]:
        for model, _ in self.parts:
            require_faithful_draws(model, self.shape)
        while True:
            yield self._draw(rng)

    def name(self) -> str:
        # A draw is a linear map of random numbers, so two maps that differ give different draws.
        # With the product, a model whose `times` has changed gets its draws checked again.
        def behaviour() -> Array:
            products = [_product(model, self.shape) for model, _ in self.parts]
            return np.concatenate([self._draw(np.random.default_rng(0)), *products])

        return _remembered_name(self, behaviour)

    def _draw(self, rng: np.random.Generator) -> Floats:
        total = np.zeros((self.layers, *self.grid))
        for model, factor in self.parts:
            sample = checked_draw(model, rng, self.shape)
            if self.channels is not None:
                sample = np.tensordot(self.channels, sample, 1)
            total += math.sqrt(factor) * sample
        scale = self.scale(tuple(slice(0, length) for length in self.grid))
        return total / np.where(scale > 0, scale, 1.0)


def field_of(noises: Parts, channels: Floats | None, shape: Shape) -> Field:
    """The kind of field whose table serves the most other noise."""
    parts = [(model, float(factor)) for model, factor in noises if factor != 0]
    models = [model for model, _ in parts]
    if all(_is_kernel_times_scale(model, channels) for model in models):
        if not any(isinstance(model, Stationary) and model.kernel.size > 1 for model in models):
            return WhiteField(parts, channels, shape)
        if all(_map_of(model) is _map_of(models[0]) for model in models):
            return KernelField(parts, channels, shape)
    return DrawnField(parts, channels, shape)


def bucket(space: Shape) -> Shape:
    """A grid that serves images of similar sizes, where a table takes long enough to matter."""
    if math.prod(space) <= 2**16:
        return space
    # Four sizes to each doubling. Padding a short axis would give a contrast a large new face.
    steps = [1 if length <= 32 else 2 ** (length.bit_length() - 3) for length in space]
    return tuple(-(-length // step) * step for length, step in zip(space, steps, strict=True))


def _is_kernel_times_scale(model: NoiseModel, channels: Floats | None) -> bool:
    """Whether that describes each layer, and the layers are independent."""
    if type(model) is Stationary:
        return channels is not None or model.channels is None or len(model.channels) == 1
    return type(model) is IndependentNoise


def _map_of(model: NoiseModel) -> Floats | None:
    """The array by which the model's level differs between pixels or channels, if it does."""
    assert isinstance(model, Stationary | IndependentNoise)
    level = model.scale if isinstance(model, Stationary) else model.variance
    return level if isinstance(level, np.ndarray) and level.size > 1 else None


def _correlation_of(model: NoiseModel, grid: Shape) -> Floats:
    if isinstance(model, Stationary):
        return model.kernel / model.variance
    return np.ones([1] * len(grid))


def _remembered_name(field: Field, behaviour: Callable[[], Array]) -> str:
    """A digest of the behaviour, which is not worked out again for the models met last."""
    models = tuple((_identity(model, field.shape), factor) for model, factor in field.parts)
    key = (models, None if field.channels is None else tuple(field.channels), field.shape)
    # The models are kept with it, so that no others can take their ids.
    return _NAMES.get(key, lambda: (_digest(behaviour()), field.parts))[0]


def _identity(model: NoiseModel, shape: Shape) -> Hashable:
    if type(model) is IndependentNoise and isinstance(model.variance, float):
        return "variance", model.variance
    if type(model) in _STRUCTURED:
        return id(model)
    return id(model), _digest(_product(model, shape))  # it may have changed since the last call


def _product(model: NoiseModel, shape: Shape) -> Floats:
    return model.times(np.random.default_rng(1).standard_normal(shape))


def _digest(values: Array) -> str:
    return f"{values.shape} {hashlib.sha256(np.ascontiguousarray(values).data).hexdigest()}"
