"""Checks and samples a covariance that can only be multiplied by, in O(n) memory."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from roitest.arrays import Floats, Shape
from roitest.errors import NoiseError
from roitest.stats.noise import not_positive_definite

Product = Callable[[Floats], Floats]

CHECK_STEPS = 600
# A square root that has not settled within one of these numbers of steps gets the next.
ROOT_STEPS = (600, 1200, 2400)
# It has settled once the second half of its steps moved it by less than this share of its length.
ROOT_TOLERANCE = 1e-3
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
    diagonals, besides = [], []
    for step in islice(_steps(times, first), CHECK_STEPS):
        diagonals.append(step.diagonal)
        besides.append(step.beside)
        if step.pivot <= 0:
            break
    values, _ = _eigenpairs(diagonals, besides)
    if not values[0] > 1e-14 * values[-1]:
        raise not_positive_definite(what)


def root_times(times: Product, white: Floats) -> Floats:
    """Σ^½ · white. The basis is made twice rather than kept."""
    total = np.zeros(white.shape)
    for share, step in zip(_settled_shares(times, white), _steps(times, white), strict=False):
        total += share * step.basis
    return total * np.linalg.norm(white)


def _settled_shares(times: Product, white: Floats) -> Floats:
    """The root converges long before conjugate gradients do, if Σ is nearly singular."""
    steps = _steps(times, white)
    diagonals: list[float] = []
    besides: list[float] = []
    for count in ROOT_STEPS:
        for step in islice(steps, count - len(diagonals)):
            diagonals.append(step.diagonal)
            besides.append(step.beside)
            if step.is_last:
                return _root_shares(diagonals, besides)
        shares = _root_shares(diagonals, besides)
        earlier = _root_shares(diagonals[: count // 2], besides[: count // 2])
        change = np.linalg.norm(shares - np.pad(earlier, (0, count - len(earlier))))
        if change <= ROOT_TOLERANCE * np.linalg.norm(shares):
            return shares
    raise NoiseError(
        f"Noise cannot be drawn from the covariance: it is so nearly singular that its square root "
        f"does not settle in {ROOT_STEPS[-1]} Lanczos steps. Add a little to its diagonal, or give "
        "it as a dense matrix."
    )


def _root_shares(diagonals: list[float], besides: list[float]) -> Floats:
    """Σ^½ times the first basis vector, as a multiple of each."""
    values, vectors = _eigenpairs(diagonals, besides)
    if values[0] < -(ROOT_TOLERANCE**2) * values[-1]:
        raise not_positive_definite("The covariance")
    return np.asarray(vectors @ (np.sqrt(values.clip(0)) * vectors[0]))


class _Step(NamedTuple):
    basis: Floats
    diagonal: float
    """With `beside`, this step's entries of Σ in the basis, which is tridiagonal."""
    beside: float
    pivot: float
    """Of that matrix's Cholesky factorisation. All are positive if Σ is positive definite."""
    is_last: bool
    """Conjugate gradients have converged, so the basis holds all that Σ does to the start."""


def _steps(times: Product, start: Floats) -> Iterator[_Step]:
    residual = float(np.linalg.norm(start))
    previous, basis, beside, pivot = np.zeros(start.shape), start / residual, 0.0, 1.0
    while True:
        rest = times(basis) - beside * previous
        diagonal = float(np.vdot(rest, basis))
        rest -= diagonal * basis
        pivot = diagonal - beside / pivot * beside
        beside = float(np.linalg.norm(rest))
        pivot = pivot or -1e-16 * beside  # the next step divides by it
        residual = residual * beside / abs(pivot) if beside else 0.0
        yield _Step(basis, diagonal, beside, pivot, residual < RESIDUAL)
        if residual < RESIDUAL:
            return
        previous, basis = basis, rest / beside


def _eigenpairs(diagonals: list[float], besides: list[float]) -> tuple[Floats, Floats]:
    from scipy.linalg import eigh_tridiagonal

    values, vectors = eigh_tridiagonal(diagonals, besides[:-1])
    return values, vectors
