"""Adjusted p-values against their definitions."""

import itertools

import numpy as np
import pytest

import roitest
from roitest.stats.multiplicity import benjamini_hochberg, holm

PVALUES = np.array([0.04, 0.001, 0.3, 0.04, 0.011, 0.9])


def test_holm_is_closed_testing_with_bonferroni():
    families = [f for n in range(1, 7) for f in itertools.combinations(range(6), n)]
    expected = [
        min(max(len(f) * PVALUES[list(f)].min() for f in families if i in f), 1) for i in range(6)
    ]
    assert holm(PVALUES) == pytest.approx(expected)


def test_benjamini_hochberg_is_the_least_level_that_rejects():
    levels = {p: len(PVALUES) * p / np.sum(p >= PVALUES) for p in PVALUES}
    expected = [min(level for other, level in levels.items() if other >= p) for p in PVALUES]
    assert benjamini_hochberg(PVALUES) == pytest.approx(expected)


@pytest.mark.parametrize("adjust", [holm, benjamini_hochberg])
def test_nan_does_not_count(adjust):
    adjusted = adjust(np.insert(PVALUES, 2, np.nan))
    assert np.isnan(adjusted[2])
    assert np.array_equal(np.delete(adjusted, 2), adjust(PVALUES))
    assert adjust([]).shape == (0,)
    with pytest.raises(roitest.OptionError, match="between 0 and 1"):
        adjust([0.5, 1.5])
