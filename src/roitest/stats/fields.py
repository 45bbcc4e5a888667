"""Covariances with a structure in space. None of them forms an n × n matrix."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Sequence
from functools import partial
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from roitest.arrays import Floats, Shape
from roitest.errors import NoiseError
from roitest.limits import require_values
from roitest.stats import lanczos
from roitest.stats.descriptions import describe
from roitest.stats.matrices import ASYMMETRY, cholesky, symmetric_matrix
from roitest.stats.noise import (
    NoiseModel,
    checked_sigma,
    finite_numbers,
    not_positive_definite,
    sigma_in_words,
)
from roitest.stats.patches import Patch


class _Field(NoiseModel):
    """A covariance in space, times a factor for each pixel and a covariance between channels."""

    def __init__(self, scale: ArrayLike | None, channels: ArrayLike | None) -> None:
        self.scale = None if scale is None else checked_sigma(scale)
        self.channels: Floats | None = None
        if channels is not None:
            what = "The covariance between channels"
            self.channels = symmetric_matrix(channels, what)
            values, vectors = np.linalg.eigh(self.channels)
            # It may be singular: a grey image saved as RGB has three copies of one noise.
            if values[0] < -1e-12 * values[-1] or self.channels.diagonal().min() <= 0:
                raise not_positive_definite(what)
            self._channel_root = vectors * np.sqrt(values.clip(0))

    @abstractmethod
    def _require_space(self, space: Shape) -> None: ...

    @abstractmethod
    def _spatial_times(self, weights: Floats) -> Floats: ...

    @abstractmethod
    def _spatial_draw(self, rng: np.random.Generator, shape: Shape) -> Floats: ...

    @abstractmethod
    def _times_within(self, box: tuple[slice, ...], weights: Floats) -> Floats:
        """`_spatial_times` with the covariance of the box's pixels alone."""

    def for_image(self, shape: Shape, channels_last: bool = False) -> NoiseModel:
        if self.scale is not None and self.scale.shape not in ((), shape[1:]):
            raise NoiseError(
                f"The noise model's scale has shape {self.scale.shape}, "
                f"but the image has {shape[1:]}."
            )
        if self.channels is not None and len(self.channels) != shape[0]:
            raise NoiseError(
                f"The noise model has {len(self.channels)} channels, but the image has {shape[0]}."
            )
        self._require_space(shape[1:])
        return self

    def times(self, weights: Floats) -> Floats:
        return self._mixed(self._spatial_times(self._mixed(weights, None)), self.channels)

    def draw(self, rng: np.random.Generator, shape: Shape) -> Floats:
        root = None if self.channels is None else self._channel_root
        return self._mixed(self._spatial_draw(rng, shape), root)

    def variance_of(self, patch: Patch, shape: Shape) -> float:
        weights = patch.values * self.scale_in(patch.box)
        product = self._times_within(patch.box, weights)
        if patch.channels is not None:
            return float(np.vdot(weights, product)) * self.variance_across(patch.channels)
        if self.channels is not None:
            product = np.tensordot(self.channels, product, 1)
        return float(np.vdot(weights, product))

    def scale_in(self, box: tuple[slice, ...]) -> Floats | float:
        if self.scale is None:
            return 1.0
        return self.scale[box] if self.scale.ndim else float(self.scale)

    def variance_across(self, channels: Floats) -> float:
        """The factor by which a weighted sum of the channels multiplies the covariance in space."""
        mixed = channels if self.channels is None else self.channels @ channels
        return max(float(channels @ mixed), 0.0)

    def _mixed(self, values: Floats, channels: Floats | None) -> Floats:
        values = values if self.scale is None else values * self.scale
        return values if channels is None else np.tensordot(channels, values, 1)


class Separable(_Field):
    """The Kronecker product of one covariance matrix for each spatial axis, in the image's order.

    `scale` multiplies each pixel's noise; `channels` is a covariance between the channels, which
    are independent without it.
    """

    def __init__(
        self,
        factors: Sequence[ArrayLike],
        *,
        scale: ArrayLike | None = None,
        channels: ArrayLike | None = None,
    ) -> None:
        super().__init__(scale, channels)
        self.factors = tuple(symmetric_matrix(f, f"Factor {i}") for i, f in enumerate(factors))
        self._roots = tuple(cholesky(f, f"Factor {i}") for i, f in enumerate(self.factors))

    def __repr__(self) -> str:
        return describe(self, factors=self.factors, scale=self.scale, channels=self.channels)

    def _require_space(self, space: Shape) -> None:
        if (sizes := tuple(map(len, self.factors))) != space:
            raise NoiseError(f"The factors have sizes {sizes}, but the image has {space}.")

    def _spatial_times(self, weights: Floats) -> Floats:
        return _along_axes(self.factors, weights)

    def _spatial_draw(self, rng: np.random.Generator, shape: Shape) -> Floats:
        return _along_axes(self._roots, rng.standard_normal(shape))

    def _times_within(self, box: tuple[slice, ...], weights: Floats) -> Floats:
        blocks = [factor[side, side] for factor, side in zip(self.factors, box, strict=True)]
        return _along_axes(blocks, weights)


def _along_axes(matrices: Sequence[Floats], values: Floats) -> Floats:
    for matrix in matrices:  # each turn moves the axis that it has done to the end
        values = np.tensordot(values, matrix, (1, 1))
    return values


class Embedding(NamedTuple):
    """A kernel on a periodic grid, so much larger than the image that nothing wraps around."""

    space: Shape
    grid: Shape
    spectrum: Floats
    root: Floats | None
    """None if the grid's covariance is not valid, though the image's may be."""


class Stationary(_Field):
    """Noise whose covariance depends only on the offset between two pixels.

    `kernel` holds that covariance, with an odd length along each axis and the variance at its
    centre; beyond it the covariance is zero. The image's edges do not wrap around. `scale` and
    `channels` are as in `Separable`.
    """

    def __init__(
        self,
        kernel: ArrayLike,
        *,
        scale: ArrayLike | None = None,
        channels: ArrayLike | None = None,
    ) -> None:
        super().__init__(scale, channels)
        self.kernel = kernel = finite_numbers(kernel, "The kernel")
        if not kernel.ndim or not all(length % 2 for length in kernel.shape):
            raise NoiseError(
                f"The kernel needs an odd length along each axis, not the shape {kernel.shape}: "
                "its centre is the variance."
            )
        largest = np.abs(kernel).max()
        if np.abs(kernel - np.flip(kernel)).max() > ASYMMETRY * largest:
            raise NoiseError("The kernel is not symmetric about its centre.")
        if not self.variance >= largest > 0:
            raise not_positive_definite("The kernel")
        self._embedding: Embedding | None = None

    @classmethod
    def smoothed(cls, sigma: float, width: float | Sequence[float], rank: int = 2) -> Stationary:
        """White noise blurred by a Gaussian of `width` pixels, with standard deviation `sigma`."""
        widths = [width] * rank if isinstance(width, Real | float) else list(width)
        kernel = checked_sigma(sigma) ** 2
        for each in widths:
            if not 0 < each <= 1000:
                raise NoiseError(f"The width must be a positive number of pixels, not {each}.")
            radius = math.ceil(4 * each)
            require_values(kernel.size * (4 * radius + 1))
            taps = np.exp(-0.5 * (np.arange(-radius, radius + 1) / each) ** 2)
            kernel = np.multiply.outer(kernel, np.correlate(taps, taps, "full") / (taps @ taps))
        return cls(kernel)

    def scaled(self, factor: float) -> Stationary:
        """With its covariance times this factor."""
        return Stationary(factor * self.kernel, scale=self.scale, channels=self.channels)

    def describe(self) -> str:
        level = self.variance * (1 if self.channels is None else self.channels.diagonal())
        text = sigma_in_words(level if self.scale is None else np.mean(level) * self.scale**2)
        if self.kernel.size == 1:
            return f"independent, {text}"
        return f"{text}, neighbours correlate by {max(self.neighbour_correlations()):.2f}"

    def neighbour_correlations(self) -> list[float]:
        """Along each axis."""
        padded, centre = (
            np.pad(self.kernel / self.variance, 1),
            np.array(self.kernel.shape) // 2 + 1,
        )
        return [float(padded[tuple(centre + step)]) for step in np.eye(padded.ndim, dtype=int)]

    @property
    def variance(self) -> float:
        """Before `scale` and `channels`."""
        return float(self.kernel.flat[self.kernel.size // 2])

    def __repr__(self) -> str:
        return describe(self, kernel=self.kernel, scale=self.scale, channels=self.channels)

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_embedding": None}

    def _require_space(self, space: Shape) -> None:
        if self.kernel.ndim != len(space):
            raise NoiseError(
                f"The kernel has {self.kernel.ndim} axes, but the image has shape {space}."
            )
        if self.kernel.size > 1:
            self._embedded(space)

    def _spatial_times(self, weights: Floats) -> Floats:
        if self.kernel.size == 1:
            return weights * self.variance
        return _toeplitz_times(self._embedded(weights.shape[1:]), weights)

    def _spatial_draw(self, rng: np.random.Generator, shape: Shape) -> Floats:
        if self.kernel.size == 1:
            return rng.standard_normal(shape) * math.sqrt(self.variance)
        embedding = self._embedded(shape[1:])
        if embedding.root is None:
            return lanczos.root_times(self._spatial_times, rng.standard_normal(shape))
        white = rng.standard_normal((shape[0], *embedding.grid))
        return filtered(embedding, embedding.root, white)

    def _times_within(self, box: tuple[slice, ...], weights: Floats) -> Floats:
        space, known = weights.shape[1:], self._embedding
        if self.kernel.size == 1 or (known is not None and known.space == space):
            return self._spatial_times(weights)
        return _toeplitz_times(embed(_lags_within(self.kernel, space), space), weights)

    def _embedded(self, space: Shape) -> Embedding:
        embedding = self._embedding
        if embedding is None or embedding.space != space:
            embedding = embed(self.kernel, space)
            if embedding.root is None:
                times = partial(_toeplitz_times, embedding)
                lanczos.require_positive_definite(times, (1, *space), "The kernel")
            self._embedding = embedding
        return embedding


def _lags_within(kernel: Floats, space: Shape) -> Floats:
    """The kernel without the offsets that no two pixels of such an image have."""
    spare = [max(length // 2 - (n - 1), 0) for length, n in zip(kernel.shape, space, strict=True)]
    return kernel[*(slice(cut, -cut or None) for cut in spare)]


def embed(kernel: Floats, space: Shape) -> Embedding:
    from scipy import fft

    radii = [length // 2 for length in kernel.shape]
    grid = tuple(
        fft.next_fast_len(max(n, r + 1) + r, real=True) for n, r in zip(space, radii, strict=True)
    )
    periodic = np.zeros(grid)
    periodic[np.ix_(*(np.arange(-r, r + 1) for r in radii))] = kernel
    spectrum = fft.rfftn(periodic).real.copy()
    is_valid = spectrum.min() > -1e-12 * spectrum.max()
    return Embedding(space, grid, spectrum, np.sqrt(spectrum.clip(0)) if is_valid else None)


def _toeplitz_times(embedding: Embedding, weights: Floats) -> Floats:
    return filtered(embedding, embedding.spectrum, weights)


def filtered(embedding: Embedding, gains: Floats, values: Floats) -> Floats:
    from scipy import fft

    periodic = fft.irfftn(fft.rfftn(values, embedding.grid) * gains, embedding.grid)
    return np.ascontiguousarray(periodic[(..., *map(slice, embedding.space))])
