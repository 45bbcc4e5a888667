"""The chance that noise passes the allowance by a given number of standard errors."""

import functools
import math

import numpy as np

from roitest.arrays import Floats

DRAWS = 20
"""A table is as good as the highest of this many noise images, or better."""

# The trapezoid rule is exact to rounding for a smooth bell, in steps well under its width.
_STEP = 0.125
_NODES = np.arange(-40, 73) * _STEP


def log_pvalue(excess: float) -> float:
    """The two-sided p-value's logarithm, for a statistic so many standard errors too large."""
    if not excess > 0:
        return 0.0
    if excess > 1e150:
        return -math.inf
    # The first is right on average over seeds, but ours is fixed. In case its draws were low, the
    # second asks for a full standard error at 0.05. It plays no part below 0.0005.
    return max(_log_tail(excess), float(_log_normal_cdf(np.array(0.55 - 2.2 * excess))))


def _log_tail(excess: float) -> float:
    """log P(Z₀ − max(Z₁ … Z_DRAWS) > excess), for independent standard normals."""
    # The integral of φ(z + excess) Φ(z)^DRAWS, about the place where the far tail has its peak.
    z = _NODES - excess / (DRAWS + 1)
    terms = DRAWS * _log_normal_cdf(z) - (z + excess) ** 2 / 2
    peak = float(terms.max())
    return peak + math.log(np.exp(terms - peak).sum() * _STEP / math.sqrt(2 * math.pi))


@functools.lru_cache(maxsize=64)
def margin(tail: float) -> float:
    """The least excess beyond which the p-value is at most `tail`."""
    if tail >= math.exp(log_pvalue(math.ulp(0))):
        return 0.0
    if tail <= 0:
        return math.inf
    low, high = 0.0, 64.0  # further out, the p-value is below every float
    for _ in range(52):  # bisection, since scipy.optimize is slow to import
        middle = (low + high) / 2
        low, high = (middle, high) if log_pvalue(middle) > math.log(tail) else (low, middle)
    return high


def _log_normal_cdf(z: Floats) -> Floats:
    from scipy.special import log_ndtr

    return np.asarray(log_ndtr(z))
