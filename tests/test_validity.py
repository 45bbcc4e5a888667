"""Each method, contrast and form of noise gives uniform null p-values, and intervals cover.

The noise is drawn here, from dense matrices, and not by roitest.
"""

import numpy as np
import pytest
from networks import Net, blob_detector
from scipy import sparse
from scipy.ndimage import binary_dilation
from scipy.sparse.linalg import aslinearoperator
from simulation import BUMP, SHAPE, assert_uniform, exponential, simulate, toeplitz

import roitest

MODEL = roitest.load_model(blob_detector("Sigmoid"))
TRIALS = 500
SIGMAS = np.linspace(0.6, 1.6, 64).reshape(SHAPE)
KERNEL = np.array([[0.05, 0.2, 0.0], [0.22, 1.0, 0.22], [0.0, 0.2, 0.05]])
FACTORS = exponential(8, 0.7), exponential(8, 1.5)
BANDED, KRONECKER = toeplitz(KERNEL, SHAPE), np.kron(*FACTORS)


def white(rng, *count):
    return rng.standard_normal((*count, *SHAPE))


def top_heavy(region):
    weights = region * np.linspace(2, 1, 8)[:, None]
    return weights / weights.sum() - ~region / np.sum(~region)


HYPOTHESES = {
    "background": lambda rng: (white(rng), {}),
    "ring": lambda rng: (white(rng), {"contrast": roitest.Ring(1.5), "mask": SIGMAS > 0.7}),
    "own contrast": lambda rng: (white(rng), {"contrast": top_heavy, "alternative": "greater"}),
    "template": lambda rng: (BUMP + white(rng), {"template": BUMP}),
    "null value": lambda rng: (
        0.3 + white(rng),
        {"contrast": roitest.RegionMean(), "null_value": 0.3},
    ),
    "reference": lambda rng: (
        BUMP + white(rng),
        {"contrast": roitest.Reference(BUMP + white(rng))},
    ),
    "noisier references": lambda rng: (
        BUMP + white(rng),
        {
            "contrast": roitest.Reference(
                5 + BUMP + 2 * white(rng, 3), contrast=roitest.Background(), sigma=2
            )
        },
    ),
}
NOISES = {
    "map": (np.diag(SIGMAS.ravel() ** 2), {"sigma": SIGMAS}),
    "dense": (KRONECKER, {"covariance": KRONECKER}),
    "sparse": (BANDED, {"covariance": roitest.Covariance(sparse.csr_array(BANDED))}),
    "operator": (BANDED, {"covariance": aslinearoperator(BANDED)}),
    "stationary": (BANDED, {"covariance": roitest.Stationary(KERNEL)}),
    "separable": (KRONECKER, {"covariance": roitest.Separable(FACTORS)}),
}


def pvalues(trial, count=TRIALS, model=MODEL, **shared):
    def with_shared(rng):
        image, keywords = trial(rng)
        return image, shared | keywords

    return [result.pvalue for result in simulate(model, count, with_shared)]


@pytest.mark.parametrize("method", ["exact", "split"])
@pytest.mark.parametrize("name", HYPOTHESES)
def test_hypotheses(name, method):
    assert_uniform(pvalues(HYPOTHESES[name], sigma=1, method=method))


@pytest.mark.parametrize("method", ["connected", "over"])
def test_other_methods(method):
    assert_uniform(pvalues(HYPOTHESES["reference"], sigma=1, method=method))


@pytest.mark.parametrize("method", ["exact", "split"])
@pytest.mark.parametrize("name", NOISES)
def test_noise_forms(name, method):
    matrix, keywords = NOISES[name]
    root = np.linalg.cholesky(matrix)

    def trial(rng):
        return (root @ rng.standard_normal(64)).reshape(SHAPE), keywords

    assert_uniform(pvalues(trial, method=method))


def test_the_simulation_notices_a_wrong_noise_model():
    root = np.linalg.cholesky(KRONECKER)
    found = pvalues(
        lambda rng: ((root @ rng.standard_normal(64)).reshape(SHAPE), {}), sigma=1, method="exact"
    )
    with pytest.raises(AssertionError):
        assert_uniform(found)


def test_split_with_a_function_and_one_seed_for_all_images():
    def bright(image):
        return image > np.quantile(image, 0.9)

    assert_uniform(pvalues(HYPOTHESES["background"], 1000, bright, sigma=1, method="split", rng=0))


@pytest.mark.parametrize("method", ["exact", "split"])
def test_one_class_against_another(method):
    net = Net()
    box = np.full((1, 1, 3, 3), 1 / 9) * np.reshape([0, 1, -1], (3, 1, 1, 1))
    model = roitest.load_model(net.model(net.op("Conv", "image", box, [0.3, 0, 0], pads=[1] * 4)))
    options = {"select": roitest.Argmax(1), "contrast": roitest.OtherClass(2), "method": method}
    assert_uniform(pvalues(HYPOTHESES["background"], model=model, sigma=1, **options))


@pytest.mark.parametrize(
    "options",
    [
        {"method": "exact"},
        {"method": "split"},
        {"method": "exact", "condition_on": "lesion", "correction": "none"},
    ],
)
def test_lesions(options):
    rng, select = np.random.default_rng(0), roitest.Threshold(0.53)
    images = [
        roitest.lesion_tests(
            MODEL, rng.standard_normal((16, 16)), sigma=1, select=select, **options
        )
        for _ in range(300)
    ]
    images = [results for results in images if results.lesions]
    assert np.mean([len(results.lesions) for results in images]) > 1.5
    assert_uniform([lesion.pvalue for results in images for lesion in results.lesions])
    if "correction" not in options:
        assert np.mean([results.adjusted_pvalues.min() < 0.05 for results in images]) < 0.08


@pytest.mark.parametrize("method", ["exact", "connected", "over", "split"])
def test_intervals_cover_and_estimates_are_median_unbiased(method):
    mean = 1.2 * BUMP
    options = {"sigma": 1, "method": method, "alpha": 0.05}
    results = simulate(MODEL, 1000, lambda rng: (mean + white(rng), options))
    truths = np.array([mean[r.region].mean() - mean[~r.region].mean() for r in results])
    low, high = np.transpose([result.confidence_interval() for result in results])
    assert 0.93 <= np.mean((low <= truths) & (truths <= high)) <= 0.97
    above = [
        result.estimate() > truth for result, truth in zip(results[:400], truths, strict=False)
    ]
    assert 0.42 < np.mean(above) < 0.58


def test_intervals_cover_with_a_reference_a_ring_and_correlated_noise():
    root, anatomy = np.linalg.cholesky(BANDED), SIGMAS - 1

    def trial(rng):
        first, second = anatomy + (rng.standard_normal((2, 64)) @ root.T).reshape(2, *SHAPE)
        contrast = roitest.Reference(second, contrast=roitest.Ring(1))
        return first + BUMP, {
            "contrast": contrast,
            "method": "exact",
            "alpha": 0.05,
            **NOISES["stationary"][1],
        }

    covered = []
    for result in simulate(MODEL, 1000, trial):
        ring = binary_dilation(result.region) & ~result.region
        low, high = result.confidence_interval()
        covered.append(low <= BUMP[result.region].mean() - BUMP[ring].mean() <= high)
    assert 0.93 <= np.mean(covered) <= 0.97
