"""Seeded simulations of the whole test."""

from functools import partial

import numpy as np
from scipy.stats import binom, kstest

import roitest

SHAPE = (8, 8)
BUMP = np.zeros(SHAPE)
BUMP[2:5, 3:6] = 1.0

exact_test = partial(roitest.region_test, method="exact")
exact_lesion_tests = partial(roitest.lesion_tests, method="exact")


def simulate(model, count, trial, seed=0):
    """`count` results that have a region. `trial(rng)` gives an image and its keywords."""
    rng, results, refusals = np.random.default_rng(seed), [], 0
    while len(results) < count:
        image, keywords = trial(rng)
        try:
            result = roitest.region_test(model, image, **keywords)
        except roitest.NoiseError:  # one image in 10,000 contradicts a right model by chance
            refusals += 1
            assert refusals <= 2
        else:
            results += [result] * (result.status != "no_region")
    return results


def assert_uniform(pvalues):
    assert kstest(pvalues, "uniform").pvalue > 0.002
    assert abs(np.mean(np.less(pvalues, 0.05)) - 0.05) < 3.3 * (0.05 * 0.95 / len(pvalues)) ** 0.5


def assert_valid(pvalues, level=0.05):
    """At most the level's share is significant, and not far less."""
    count = np.sum(np.less_equal(pvalues, level))
    assert binom.sf(count - 1, len(pvalues), level) > 0.002
    assert binom.cdf(count, len(pvalues), level / 2) > 0.002


def exponential(length, reach):
    places = np.arange(length)
    return np.exp(-np.abs(places[:, None] - places) / reach)


def toeplitz(kernel, space):
    """The dense matrix of a stationary kernel, entry by entry."""
    places = np.argwhere(np.ones(space))
    index = places[:, None] - places + np.array(kernel.shape) // 2
    is_near = ((index >= 0) & (index < kernel.shape)).all(axis=-1)
    return np.where(is_near, kernel[tuple(np.moveaxis(index * is_near[..., None], -1, 0))], 0)
