"""Tail arithmetic against mpmath."""

import itertools
import math

import mpmath
import numpy as np
import pytest
from oracles import exact_mass, exact_pvalue

from roitest.stats.normal import log_mass
from roitest.stats.pvalues import ALTERNATIVES, Question

POSITIONS = [0.0, 1e-9, 0.3, 1.0, 5.0, 19.99, 20.01, 37.0, 100.0, 1000.0]
WIDTHS = [1e-12, 1e-8, 4e-5, 6e-5, 1e-3, 0.02, 0.05, 1.0, 30.0, math.inf]


@pytest.mark.parametrize("low", POSITIONS)
def test_masses(low):
    for width in WIDTHS:
        for a, b in ((low, low + width), (-low - width, -low), (-width, low)):
            with mpmath.workdps(60):
                expected = mpmath.log(exact_mass(a, b)) + mpmath.mpf(low) ** 2 / 2
            assert log_mass(a, b, pivot=low) == pytest.approx(float(expected), abs=1e-10, rel=1e-15)


@pytest.mark.parametrize("alternative", ALTERNATIVES)
@pytest.mark.parametrize("t", [0.4, -3.0, 40.0, 1000.0, -1000.0])
def test_pvalues(t, alternative):
    for width in (1e-12, 1e-7, 1e-3, 0.3):
        piece = (t - width, t + 2 * width)
        for intervals in ([piece], [piece, (-t - width, -t + width)], [piece, (-0.01, 0.02)]):
            lower, upper = Question(t, alternative).log_pvalue_bounds(intervals)
            expected = float(mpmath.log(exact_pvalue(intervals, t, alternative)))
            assert lower == pytest.approx(expected, abs=1e-9)
            assert upper == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("alternative", ALTERNATIVES)
def test_bounds_hold_however_the_undecided_part_turns_out(alternative):
    rng = np.random.default_rng(0)
    for _ in range(30):
        cuts = np.sort(rng.normal(0, 2, 12))
        pieces = list(itertools.pairwise(cuts))
        t = float(np.mean(pieces[5]))
        inside, undecided = [pieces[5], pieces[0]], [pieces[i] for i in (2, 4, 6, 9)]
        lower, upper = np.exp(Question(t, alternative).log_pvalue_bounds(inside, undecided))
        truth = inside + [piece for piece in undecided if rng.random() < 0.5]
        assert lower - 1e-12 <= exact_pvalue(truth, t, alternative) <= upper + 1e-12


def test_naive_pvalue():
    assert Question(1.959963984540054).naive_pvalue() == pytest.approx(0.05)
    assert Question(-1.0, "less").naive_pvalue() == pytest.approx(0.15865525393145707)
    assert Question(0.0).naive_pvalue() == 1
