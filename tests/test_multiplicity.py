"""Adjusted p-values against their definitions."""

import itertools

import numpy as np
import pytest
from scipy.stats import false_discovery_control

from roitest.stats.multiplicity import Parts, benjamini_hochberg_in_parts, holm_in_parts

PVALUES = np.array([0.04, 0.001, 0.3, 0.04, 0.011, 0.9])


def holm(pvalues):
    return holm_in_parts([Parts(p, np.inf) for p in pvalues], scans=20)


def benjamini_hochberg(pvalues):
    return benjamini_hochberg_in_parts([Parts(p, np.inf) for p in pvalues], scans=20)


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


@pytest.mark.parametrize("scans", [None, 6, 40])
def test_holm_in_parts_is_closed_testing_on_both(scans):
    """Scans with nothing to test are in every family, since they are never rejected."""
    parts = np.random.default_rng(0).random((6, 2)) ** 4 / 3
    parts[0, 0] = parts[1, 1] = np.inf

    def local(family):
        conditional, unconditional = parts[list(family)].min(axis=0)
        count = 1 if scans is None else scans - 6 + len(family)
        return min(conditional * len(family), unconditional * count, 1)

    families = [f for n in range(1, 7) for f in itertools.combinations(range(6), n)]
    expected = [max(local(f) for f in families if i in f) for i in range(6)]
    assert holm_in_parts(list(map(Parts._make, parts)), scans) == pytest.approx(expected)


def test_an_unconditional_part_counts_the_scans_without_a_region():
    parts = [Parts(np.inf, p) for p in PVALUES]
    expected = false_discovery_control([*PVALUES, *[1.0] * 14])[:6]
    assert benjamini_hochberg_in_parts(parts, scans=20) == pytest.approx(expected)
