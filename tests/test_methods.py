"""The methods "connected" and "split", the early stop, and the two baselines."""

import itertools
import math

import numpy as np
import pytest
from networks import Net, blob_detector, noise, random_network, runtime, small_unet
from oracles import background_line, exact_pvalue, walk_breakpoints
from scipy.stats import norm
from simulation import exact_test
from test_truncation import split_point

import roitest
from roitest.stats.pvalues import ALTERNATIVES

MODEL = roitest.load_model(blob_detector("Sigmoid"))


def lesion_image(seed=0, height=2.0):
    image = noise(seed, (16, 16))
    image[5:11, 4:10] += height
    return image


@pytest.mark.parametrize("seed", range(12))
def test_connected_is_the_piece_that_holds_the_statistic(seed):
    proto, image = random_network(seed), noise(seed, (4, 6))
    threshold, alternative = split_point(proto, image), ALTERNATIVES[seed % 4]
    options = {"select": roitest.Threshold(threshold), "alternative": alternative, "rtol": 1e-9}
    result = roitest.region_test(proto, image, sigma=2, method="connected", **options)
    t, s = result.statistic, result.standard_error
    a, b = background_line(image, result.region)
    whole = walk_breakpoints(proto, a, b, result.region, threshold, -abs(t) - 8 * s, abs(t) + 8 * s)
    piece = [(low / s, high / s) for low, high in whole if low <= t <= high]
    assert len(result.truncation) == 1
    assert result.pvalue == pytest.approx(float(exact_pvalue(piece, t / s, alternative)), rel=1e-5)


def test_connected_leaves_out_a_second_piece():
    net, image = Net((1, 8)), 2.5 * np.eye(8)[0]
    model, select = net.model(net.op("Abs", "image")), roitest.Threshold(2.0)
    result = roitest.region_test(model, image, sigma=9.0, select=select, method="connected")
    assert result.truncation == pytest.approx(np.array([[27 / 14, 18.5]]))
    assert result.undecided.size == 0


def test_an_early_stop_decides_as_the_full_search_does():
    model, saved = roitest.load_model(small_unet()), 0
    for seed, alpha in itertools.product(range(8), (0.05, 0.5)):
        image = lesion_image(seed)
        options = {"sigma": 1, "select": roitest.TopK(6)}
        full = exact_test(model, image, **options)
        early = exact_test(model, image, alpha=alpha, **options)
        low, high = early.pvalue_bounds
        assert early.status == "ok"
        assert low <= full.pvalue_bounds[1]
        assert full.pvalue_bounds[0] <= high == early.pvalue
        assert (high < alpha) == (low < alpha) == (full.pvalue < alpha)
        assert bool(early.notes) == (high > 1.001 * low)
        saved += full.passes - early.passes
    assert saved > 16


def test_split_selects_on_one_copy_and_tests_the_other():
    seen, image, gamma = [], 2 * lesion_image(), 0.7

    def bright(pixels):
        seen.append(pixels.copy())
        return pixels > 1.5

    result = roitest.region_test(bright, image, sigma=2, method="split", gamma=gamma)
    plain, perturbed = seen
    draw, region = (perturbed - image) / gamma, perturbed > 1.5
    other = image - draw / gamma
    t = other[region].mean() - other[~region].mean()
    s = 2 * math.sqrt((1 + gamma**-2) * (1 / region.sum() + 1 / (~region).sum()))
    assert np.array_equal(plain, image)
    assert np.array_equal(result.region, region)
    assert draw.std() == pytest.approx(2, rel=0.15)
    assert (result.statistic, result.standard_error) == pytest.approx((t, s))
    assert result.pvalue == pytest.approx(2 * norm.sf(abs(t) / s))
    assert result.confidence_interval(0.9) == pytest.approx(norm.interval(0.9, t, s))
    assert result.estimate() == pytest.approx(t)
    assert result.dice == 2 * np.sum(region & (image > 1.5)) / (region.sum() + np.sum(image > 1.5))


def test_the_default_seed_depends_on_the_values_alone():
    image = lesion_image().round()  # it holds −0 too
    forms = [image, image[None, None], image[..., None], image.T.copy().T, image.astype(np.int16)]
    results = [roitest.region_test(MODEL, form, sigma=1, method="split") for form in forms]
    assert len({(result.seed, result.pvalue) for result in results}) == 1
    for rng in (None, 3, np.random.default_rng(0)):
        first = roitest.region_test(MODEL, image, sigma=1, method="split", rng=rng)
        again = roitest.region_test(MODEL, image, sigma=1, method="split", rng=first.seed)
        assert again.pvalue == first.pvalue
        assert (first.pvalue == results[0].pvalue) == (rng is None)
    assert roitest.region_test(MODEL, image + 1e-3, sigma=1, method="split").seed != results[0].seed


def test_split_takes_a_model_that_the_engine_refuses():
    net = Net()
    proto = net.model(net.op("Sin", net.op("Floor", "image")))
    options = {"sigma": 1, "select": roitest.Threshold(0.5)}
    with pytest.raises(roitest.UnsupportedModelError, match="default method"):
        exact_test(proto, lesion_image(), **options)
    with pytest.raises(roitest.OptionError, match="default method"):
        exact_test(runtime(proto), lesion_image(), **options)
    ours, theirs = (
        roitest.region_test(model, lesion_image(), method="split", **options)
        for model in (proto, runtime(proto))
    )
    assert ours.status == "ok"
    assert ours.to_dict() == theirs.to_dict()


@pytest.mark.parametrize(
    "select",
    [None, roitest.TopShare(0.1), roitest.MinMaxThreshold(0.6, roitest.Attention("hidden"))],
)
def test_split_with_little_noise_selects_as_the_engine_does(select):
    options = {"sigma": 1, "select": select, "mask": noise(1, (16, 16)) > -1}
    split = roitest.region_test(MODEL, lesion_image(), method="split", gamma=1e-6, **options)
    assert np.array_equal(split.region, exact_test(MODEL, lesion_image(), **options).region)
    assert split.dice == 1


@pytest.mark.parametrize("axis", [0, -1])
def test_a_function_gets_channels_where_the_user_put_them(axis):
    image = np.stack([noise(1, (16, 16)), lesion_image()], axis)
    result = roitest.region_test(
        lambda x: x.take(1, axis) > 1, image, sigma=[9, 1e-4], method="split"
    )
    assert np.array_equal(result.image[1], lesion_image())
    assert result.dice == 1


@pytest.mark.parametrize(
    ("function", "message"),
    [(lambda x: x, "boolean"), (lambda x: x[:3] > 0, "each pixel"), (lambda x: None, "numbers")],
)
def test_a_function_that_returns_no_region(function, message):
    with pytest.raises(roitest.ImageError, match=message):
        roitest.region_test(function, noise(0), sigma=1, method="split")


def test_split_is_the_more_powerful():
    def power(method):
        images = (lesion_image(seed, 1.5) for seed in range(60))
        options = {"sigma": 1, "method": method, "alpha": 0.05}
        return np.mean([roitest.region_test(MODEL, x, **options).pvalue < 0.05 for x in images])

    assert power("split") > max(0.6, 2 * power("exact"))


@pytest.mark.parametrize(
    "options",
    [
        {"gamma": 0},
        {"alpha": 1},
        {"rng": -1},
        {"rng": 0.5},
        {"null_value": math.inf},
        {"permutations": -1},
        {"contrast": "ring"},
        {"contrast": roitest.Ring},
    ],
)
def test_bad_options(options):
    with pytest.raises(roitest.OptionError, match=next(iter(options))):
        roitest.region_test(MODEL, noise(0), sigma=1, **options)


def test_the_naive_test_is_a_z_test():
    image = lesion_image(height=0.3)
    naive = roitest.naive_test(MODEL, image, sigma=3)
    region = naive.region
    t = image[region].mean() - image[~region].mean()
    s = 3 * math.sqrt(1 / region.sum() + 1 / (~region).sum())
    assert naive.pvalue == pytest.approx(2 * norm.sf(abs(t) / s))
    assert naive.pvalue == exact_test(MODEL, image, sigma=3).naive_pvalue
    assert "comparison only" in naive.note


def test_the_permutation_test_against_all_permutations():
    image, mask = np.array([2.0, 1.4, -1.0, 0.3, 0.9, 50.0]), np.arange(6) < 5

    def bright_pairs(x):
        return (x + np.roll(x, 1) > 2.5) & (np.arange(6) > 0)

    def size(x):
        region = bright_pairs(x) & mask
        return abs(x[region].mean() - x[mask & ~region].mean()) if region.any() else -1

    sizes = np.array([size(np.array([*x, 50])) for x in itertools.permutations(image[:5])])
    found = roitest.permutation_test(bright_pairs, image, mask=mask, permutations=3000)
    is_extreme = sizes >= size(image) - 1e-9
    assert found.pvalue == pytest.approx(is_extreme.mean(), abs=0.03)
    assert found.pvalue_given_region == pytest.approx(is_extreme[sizes >= 0].mean(), abs=0.03)
    both = roitest.region_test(MODEL, lesion_image(), sigma=1, permutations=20)
    alone = roitest.permutation_test(MODEL, lesion_image(), permutations=20)
    assert both.permutation_pvalue == alone.pvalue


def test_split_says_when_the_added_noise_made_the_finding():
    def bright(image):
        return image > 1

    faint = 0.01 * noise(0, (32, 32))
    with pytest.raises(roitest.NoiseError, match="overstates"):
        roitest.region_test(bright, faint, sigma=1, method="split")
    # A matrix is not checked against the image.
    overstated = roitest.region_test(bright, faint, covariance=np.eye(1024), method="split")
    assert overstated.pvalue < 0.05
    assert "added noise" in overstated.notes[0]
    assert not roitest.region_test(bright, lesion_image(), sigma=1, method="split").notes
