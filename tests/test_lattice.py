"""The lattice's p-value is valid for any set of kept values, and near that of the true piece."""

import math

import numpy as np
import pytest
from networks import blob_detector, noise, runtime, small_unet
from oracles import covers, exact_pvalue
from scipy import integrate, ndimage, stats
from simulation import BUMP, SHAPE, assert_valid, exponential, simulate

import roitest
from roitest.stats.lattice import Lattice, Run, Walk
from roitest.stats.pvalues import ALTERNATIVES, Question, Tolerance


def walked(keeps, t, alternative="two-sided", mean=0.0, batch_size=1):
    walk = Walk(Run(Lattice(t, mean)), lambda z: list(map(bool, keeps(z))), batch_size)
    walk.refine(Question(t, alternative, mean), Tolerance())
    return walk.known()


def pvalue(keeps, t, alternative="two-sided", mean=0.0):
    bounds = walked(keeps, t, alternative, mean).log_bounds(Question(t, alternative, mean))
    return math.exp(bounds[1])


SETS = {
    "a tail": lambda z: z > 2.2,
    "a short piece": lambda z: (z > 3) & (z < 3.2),
    "a piece about as long as a long run": lambda z: (z > 1.5) & (z < 2.42),
    "a comb": lambda z: (z > 1) & (np.sin(60 * z) > -0.9),
    "holes that coarse points may miss": lambda z: (z > 1) & (z * 7.3 % 1 > 0.08),
}


@pytest.mark.parametrize("alternative", ["two-sided", "less"])
@pytest.mark.parametrize("name", SETS)
def test_the_chance_of_a_small_pvalue_by_quadrature(name, alternative):
    z = np.linspace(1, 6, 200_001)
    mass = integrate.cumulative_trapezoid(stats.norm.pdf(z) * SETS[name](z), z, initial=0)
    quantiles = np.interp((np.arange(250) + 0.5) / 250, mass / mass[-1], z)
    pvalues = np.array([pvalue(SETS[name], t, alternative) for t in quantiles if SETS[name](t)])
    for level in (0.05, 0.2, 0.5):
        assert 0.3 * level - 0.02 < np.mean(pvalues <= level) <= level + 0.015


@pytest.mark.parametrize("name", SETS)
def test_every_point_of_a_short_run_leads_to_the_same_run(name):
    """That is what makes the run something to condition on."""
    checked = 0
    for t in filter(SETS[name], np.linspace(1.5, 3.19, 60)):
        if not (run := walked(SETS[name], t)).open_sides:
            positions = run.lattice.positions(run.points)
            for other in positions[:: len(positions) // 3 + 1]:
                again = walked(SETS[name], other)
                found = again.lattice.positions(again.points)
                assert np.isclose(found[:, None], positions, atol=1e-9).any(axis=1).all()
                assert again.open_sides or len(found) == len(positions)
                checked += 1
    assert checked or name == "a tail"


@pytest.mark.parametrize("alternative", ALTERNATIVES)
@pytest.mark.parametrize(
    ("low", "t", "high", "mean"),
    [(-np.inf, 1.9, np.inf, 0), (2, 3.1, np.inf, 0), (5, 5.3, 5.4, 0), (-4, -3.5, -1, -2)],
)
def test_it_is_near_the_truncated_normal(low, t, high, mean, alternative):
    found = pvalue(lambda z: (low < z) & (z < high), t, alternative, mean)
    truth = float(exact_pvalue([(low - mean, high - mean)], t - mean, alternative))
    assert 0.93 * truth < found < 1.2 * truth + 0.01


@pytest.mark.parametrize("name", SETS)
def test_batches_change_nothing(name):
    t = next(filter(SETS[name], (2.3, 3.1, 2.35)))
    assert walked(SETS[name], t, batch_size=7).points == walked(SETS[name], t).points


@pytest.mark.parametrize("seed", range(6))
def test_it_is_near_the_engine(seed):
    image = noise(seed, (16, 16)) + np.pad(np.full((6, 6), 1.5), 5)
    options = {"sigma": 1, "select": roitest.TopK(4), "method": "connected"}
    engine, lattice = (
        roitest.region_test(small_unet(seed), image, search=search, **options)
        for search in ("engine", "lattice")
    )
    points = 1 + 64 * np.ptp(engine.truncation) / engine.standard_error
    assert (engine.search, lattice.search) == ("engine", "lattice")
    assert all(covers([*engine.truncation, *engine.undecided], z) for z in lattice.truncation[0])
    # A point holds up to a sixth of the weight beyond it, and the statistic's own counts in full.
    assert 0.93 * engine.pvalue < lattice.pvalue < 1.2 * engine.pvalue + 8 / points


def largest_bright_patch(image):
    """Nothing in it is continuous: ranks, rounding and connected components."""
    clipped = np.clip(image, *np.percentile(image, [5, 95])).round(1)
    labels, _ = ndimage.label(ndimage.median_filter(clipped, 3) > 0.25)
    return labels == 1 + np.bincount(labels.ravel(), minlength=2)[1:].argmax()


def hides_weak_regions(image):
    """It marks a region only if a naive test would call it real."""
    region = ndimage.uniform_filter(image, 3) > 0.3
    return region & (image[region].sum() > 3 * math.sqrt(region.sum()))


ROOT = np.linalg.cholesky(np.kron(exponential(8, 0.7), exponential(8, 0.7)))
NULLS = {
    "discontinuous": (largest_bright_patch, lambda w, _: (w, {"sigma": 1})),
    "censored": (hides_weak_regions, lambda w, _: (w, {"sigma": 1})),
    "rounded": (lambda x: x > 107, lambda w, _: ((100 + 5 * w).round(), {"sigma": 5})),
    "reference": (
        lambda x: x > 1.5,
        lambda w, v: (BUMP + w, {"sigma": 1, "contrast": roitest.Reference(BUMP + v)}),
    ),
    "correlated": (
        lambda x: x > 1.5,
        lambda w, _: ((ROOT @ w.ravel()).reshape(SHAPE), {"covariance": ROOT @ ROOT.T}),
    ),
}


@pytest.mark.parametrize("name", NULLS)
def test_null_pvalues_of_a_function(name):
    function, make = NULLS[name]

    def trial(rng):
        image, keywords = make(*rng.standard_normal((2, *SHAPE)))
        return image, keywords | {"method": "connected", "alpha": 0.2}

    results = simulate(function, 120, trial)
    assert_valid([result.pvalue for result in results], level=0.2)
    assert np.mean([result.naive_pvalue < 0.2 for result in results]) > 0.6


def test_a_function_that_fails_near_the_image_leaves_valid_bounds():
    run, image = runtime(blob_detector()), 2 * BUMP + noise(3)

    def fragile(x):
        return run(x) * (1 if np.abs(x - image).max() < 1e-3 else np.nan)

    result = roitest.region_test(fragile, image, sigma=1, select=roitest.Threshold(0))
    assert (result.status, result.connected_pvalue) == ("incomplete", 1)
    assert "stopped at an image near this one" in result.notes[0]


def test_an_interval_is_not_searched_for_with_a_function_that_has_changed():
    level, image = [1.5], 2 * BUMP + noise(3)
    options = {"sigma": 1, "method": "connected", "alpha": 0.5}
    first, second = (roitest.region_test(lambda x: x > level[0], image, **options) for _ in "ab")
    low, high = first.confidence_interval()
    level[0] = 0.0
    with pytest.warns(UserWarning, match="wider"):
        wide_low, wide_high = second.confidence_interval()
    assert wide_low <= low < high <= wide_high
