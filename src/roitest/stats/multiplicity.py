"""Adjusted p-values for a family of tests. NaN stays NaN, and does not count as a test."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from roitest.arrays import Floats
from roitest.errors import OptionError


def holm(pvalues: ArrayLike) -> Floats:
    """Controls the chance of any false rejection, however the tests depend on each other."""

    def step_down(ordered: Floats) -> Floats:
        return np.maximum.accumulate(ordered * np.arange(len(ordered), 0, -1))

    return _adjusted(pvalues, step_down)


def benjamini_hochberg(pvalues: ArrayLike) -> Floats:
    """Controls the false discovery rate, for independent or positively dependent tests."""
    from scipy.stats import false_discovery_control  # slow to import

    return _adjusted(pvalues, false_discovery_control)


def _adjusted(pvalues: ArrayLike, adjust_ordered: Callable[[Floats], Floats]) -> Floats:
    values = np.array(pvalues, np.float64, order="C")
    if ((values < 0) | (values > 1)).any():
        raise OptionError("P-values must lie between 0 and 1.")
    flat = values.reshape(-1)
    order = np.argsort(flat)[: np.count_nonzero(~np.isnan(flat))]  # NaN sorts last
    flat[order] = np.minimum(adjust_ordered(flat[order]), 1.0)
    return values
