"""Masses of the standard normal distribution, in log space and right far into the tails."""

import math

_LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)
_ROOT_HALF = math.sqrt(0.5)
# Three-point Gauss-Legendre quadrature on [0, 1]: nodes and weights.
_QUADRATURE = ((0.5 - math.sqrt(0.15), 5 / 18), (0.5, 8 / 18), (0.5 + math.sqrt(0.15), 5 / 18))


def log_add(a: float, b: float) -> float:
    """log(exp(a) + exp(b))."""
    if a < b:
        a, b = b, a
    return a if b == -math.inf else a + math.log1p(math.exp(b - a))


def _mills_ratio(z: float) -> float:
    """The upper tail's mass over the density, for z ≥ 0."""
    if z < 20:
        return 0.5 * math.erfc(z * _ROOT_HALF) * math.exp(z * z / 2 + _LOG_ROOT_TWO_PI)
    # erfc underflows further out; here the asymptotic series has converged to 1e-16.
    step, series = 1 / (z * z), 1.0
    for odd in (17, 15, 13, 11, 9, 7, 5, 3, 1):
        series = 1 - odd * step * series
    return series / z


def log_mass(low: float, high: float, pivot: float = 0.0) -> float:
    """log P(low < Z < high) + pivot² / 2.

    At 1,000 standard errors the log mass is −500,000 and has lost six digits. Ratios of masses
    keep them if all are taken with the same pivot, near the intervals that matter.
    """
    if not low < high:
        return -math.inf
    if high <= 0:
        low, high = -high, -low
    pivot = abs(pivot)
    if low < 0:
        # The two halves add, so nothing cancels.
        mass = (math.erf(high * _ROOT_HALF) + math.erf(-low * _ROOT_HALF)) / 2
        return math.log(mass) + pivot * pivot / 2
    width = high - low
    if width * (high + 1) < 0.05:
        # The two tails would cancel, but the density is nearly a polynomial here.
        relative = 0.0
        for x, weight in _QUADRATURE:
            relative += weight * math.exp(-x * width * (low + x * width / 2))
        relative *= width
    elif high == math.inf:
        relative = _mills_ratio(low)
    else:
        relative = _mills_ratio(low) - math.exp(-width * (low + high) / 2) * _mills_ratio(high)
    return math.log(relative) - (low - pivot) * (low + pivot) / 2 - _LOG_ROOT_TWO_PI
