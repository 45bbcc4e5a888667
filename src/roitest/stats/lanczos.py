"""Checks and samples a covariance that can only be multiplied by, in O(n) memory."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import islice

import numpy as np

from roitest.arrays import Floats, Shape
from roitest.errors import NoiseError
from roitest.stats.noise import not_positive_definite

Product = Callable[[Floats], Floats]

MOST_STEPS = 600
# A standard normal vector has less than this along a given eigenvector once in a million draws.
RESIDUAL = 1e-6


def require_positive_definite(times: Product, shape: Shape, what: str) -> None:
    """Conjugate gradients cannot shrink a residual along an eigenvalue of zero or less.

    So convergence from a random start shows that there is none. A covariance too ill-conditioned
    to converge passes if no step met such a direction.
    """
    first, second = np.random.default_rng(0).standard_normal((2, *shape))
    image = times(first)
    if not np.isfinite(image).all():
        raise NoiseError(f"{what} gives values that are not finite.")
    if abs(np.vdot(second, image) - np.vdot(first, times(second))) > 1e-5 * np.linalg.norm(image):
        raise NoiseError(f"{what} is not symmetric.")
    values, _ = _projection(times, first)
    if not values[0] > 1e-14 * values[-1]:
        raise not_positive_definite(what)


def root_times(times: Product, white: Floats) -> Floats:
    """Σ^½ · white. The basis is made twice rather than kept."""
    values, vectors = _projection(times, white)
    shares = vectors @ (np.sqrt(values.clip(0)) * vectors[0]) * np.linalg.norm(white)
    total = np.zeros(white.shape)
    for share, (basis, _, _) in zip(shares, _steps(times, white), strict=False):
        total += share * basis
    return total


def _steps(times: Product, start: Floats) -> Iterator[tuple[Floats, float, float]]:
    """Each basis vector, with its diagonal entry and the next off-diagonal one."""
    previous, basis, beside = np.zeros(start.shape), start / np.linalg.norm(start), 0.0
    while True:
        rest = times(basis) - beside * previous
        diagonal = float(np.vdot(rest, basis))
        rest -= diagonal * basis
        beside = float(np.linalg.norm(rest))
        yield basis, diagonal, beside
        previous, basis = basis, rest / beside


def _projection(times: Product, start: Floats) -> tuple[Floats, Floats]:
    """The eigenvalues and eigenvectors of Σ on the Krylov space of `start`."""
    from scipy.linalg import eigh_tridiagonal

    diagonals, besides = [], []
    residual, used = float(np.linalg.norm(start)), 0.0
    for _, diagonal, beside in islice(_steps(times, start), MOST_STEPS):
        diagonals.append(diagonal)
        besides.append(beside)
        pivot = diagonal - used
        if pivot <= 0 or (residual := residual * beside / pivot) < RESIDUAL:
            break
        used = beside / pivot * beside
    values, vectors = eigh_tridiagonal(diagonals, besides[:-1])
    return values, vectors
