"""Covariances given as a matrix over all the pixels: dense, sparse or a linear operator."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from roitest.arrays import Floats, Shape
from roitest.errors import NoiseError
from roitest.limits import require_memory
from roitest.stats import lanczos
from roitest.stats.descriptions import describe
from roitest.stats.noise import NoiseModel, finite_numbers, not_positive_definite

# Relative to the largest entry. It lets through a matrix that was computed in float32.
ASYMMETRY = 1e-6
_WHAT = "The covariance"


class Covariance(NoiseModel):
    """An n × n matrix, checked once: an array, a SciPy sparse matrix or a `LinearOperator`.

    Its rows follow `image.ravel()`. With one row for each pixel of an image of several channels,
    the channels are independent and share it.
    """

    def __init__(self, matrix: Any) -> None:
        self._root: Floats | None = None
        if hasattr(matrix, "tocsr") or hasattr(matrix, "matvec"):
            _require_square(tuple(getattr(matrix, "shape", ())), _WHAT)
            self.matrix = matrix.tocsr(copy=True) if hasattr(matrix, "tocsr") else matrix
            lanczos.require_positive_definite(self._product, matrix.shape[:1], _WHAT)
        else:
            require_memory(16 * getattr(matrix, "size", 0), "A dense covariance (try `Stationary`)")
            self.matrix = symmetric_matrix(matrix, _WHAT)
            self._root = cholesky(self.matrix, _WHAT)

    def __repr__(self) -> str:
        if not hasattr(self.matrix, "matvec"):
            return describe(self, matrix=self.matrix)
        return describe(self, probe=self._product(np.cos(np.arange(self.matrix.shape[0]))))

    def for_image(self, shape: Shape, channels_last: bool = False) -> NoiseModel:
        size, pixels = self.matrix.shape[0], math.prod(shape[1:])
        if size not in (pixels, math.prod(shape)):
            raise NoiseError(
                f"The covariance is {size} × {size}, but the image has {math.prod(shape)} values "
                "and needs a row for each. For a kernel over lags use `Stationary`; for a map of "
                "standard deviations, `sigma`."
            )
        return _ChannelsLast(self) if channels_last and size != pixels else self

    def times(self, weights: Floats) -> Floats:
        rows = weights.reshape(-1, self.matrix.shape[0])
        return np.stack([self._product(row) for row in rows]).reshape(weights.shape)

    def draw(self, rng: np.random.Generator, shape: Shape) -> Floats:
        white = rng.standard_normal(shape)
        if self._root is None:
            return lanczos.root_times(self.times, white)
        return (white.reshape(-1, len(self._root)) @ self._root.T).reshape(shape)

    def _product(self, vector: Floats) -> Floats:
        matrix = self.matrix
        product = np.ravel(matrix.matvec(vector) if hasattr(matrix, "matvec") else matrix @ vector)
        if product.dtype.kind not in "iuf":
            raise NoiseError(f"The covariance must be real, not {product.dtype}.")
        return product.astype(np.float64, copy=False)


@dataclass(frozen=True)
class _ChannelsLast(NoiseModel):
    source: NoiseModel

    def times(self, weights: Floats) -> Floats:
        return np.moveaxis(self.source.times(np.moveaxis(weights, 0, -1)), -1, 0)

    def draw(self, rng: np.random.Generator, shape: Shape) -> Floats:
        return np.moveaxis(self.source.draw(rng, (*shape[1:], shape[0])), -1, 0)


def symmetric_matrix(values: ArrayLike, what: str) -> Floats:
    matrix = finite_numbers(values, what)
    _require_square(matrix.shape, what)
    allowed = ASYMMETRY * max(matrix.max(), -matrix.min())
    for start in range(0, len(matrix), 64):  # in strips, to spare memory and the cache
        strip = slice(start, start + 64)
        if np.abs(matrix[strip, start:] - matrix[start:, strip].T).max() > allowed:
            raise NoiseError(f"{what} is not symmetric.")
    return matrix


def cholesky(matrix: Floats, what: str) -> Floats:
    try:
        root: Floats = np.linalg.cholesky(matrix).astype(np.float64, copy=False)
    except np.linalg.LinAlgError:
        raise not_positive_definite(what) from None
    # Rounding can leave a singular matrix a pivot just above zero.
    if (root.diagonal() ** 2 < 1e-14 * matrix.diagonal()).any():
        raise not_positive_definite(what)
    return root


def _require_square(shape: Shape, what: str) -> None:
    if len(shape) != 2 or shape[0] != shape[1]:
        raise NoiseError(
            f"{what} must be a square matrix, not of shape {shape}. For independent pixels, "
            "give their standard deviation as `sigma`."
        )
