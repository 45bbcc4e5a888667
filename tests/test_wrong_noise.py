"""An image that contradicts its noise model gets a valid p-value or a refusal."""

import numpy as np
import pytest
from scipy import ndimage
from wrong_noise import BLOBS, BOX, COLOUR, HEAD, TRIALS, anatomy, blurred, outcomes, white

import roitest
from roitest import Threshold, demo
from roitest.inference import adjustments

REFUSED_BY_SPLIT = ("estimated", "correlated", "overstated", "tinted")
UNEVEN = ("rounded, then stretched", "flat-fielded", "half precision", "uniformly")


@pytest.mark.parametrize("method", ["hybrid", "split"])
@pytest.mark.parametrize("name", TRIALS)
def test_false_positives(name, method):
    count = 300 if name.startswith(("estimated", "correlated")) else 600
    results, refusals = outcomes(TRIALS[name], method, count)
    assert sum(result.pvalue <= 0.05 for result in results) <= 0.07 * count
    if method == "split" and any(word in name for word in REFUSED_BY_SPLIT + UNEVEN):
        assert refusals >= 0.98 * count
    elif method == "hybrid" or "out of line" not in name:
        assert refusals <= 0.01 * count


def right_models(rng):
    smooth, mean = roitest.Stationary.smoothed(1, 1.0), anatomy(rng)
    reference = roitest.Reference(mean + white(rng))
    yield white(rng) + 3 * demo.disc((9, 9), 5), {"sigma": 1}
    yield (100 + 12 * white(rng)).round(), {"sigma": 12}
    yield rng.standard_normal((3, 32, 32)), {"sigma": 1}
    yield blurred(rng, 1.0), {"covariance": smooth}
    yield mean + white(rng), {"sigma": 1, "contrast": reference}


def test_a_right_model_is_left_alone():
    rng, drawn = np.random.default_rng(0), roitest.Prediction(demo.disc((9, 9), 5))
    cases = (case for _ in range(400) for case in right_models(rng))
    assert sum(bool(roitest.region_test(drawn, x, **given).notes) for x, given in cases) <= 1


@pytest.mark.parametrize("sigma", [1, 1.5, "estimate"])
@pytest.mark.parametrize("width", [0, 1.0])
def test_an_obvious_lesion_does_not_hide_itself_in_the_fitted_noise(sigma, width):
    rng = np.random.default_rng(0)
    image = (blurred(rng, width) if width else white(rng)) + 10 * demo.disc((15, 15), 5)
    assert roitest.region_test(BOX, image, sigma=sigma, select=Threshold(5)).pvalue < 1e-4


@pytest.mark.parametrize("method", ["exact", "connected", "over"])
def test_the_papers_methods_keep_the_given_noise_and_say_so(method):
    image, model = blurred(np.random.default_rng(0), 1.0), demo.NETWORK
    result = roitest.region_test(model, image + demo.disc((9, 9), 5), sigma=1, method=method)
    size = result.region_size
    assert result.standard_error**2 == pytest.approx(1 / size + 1 / (image.size - size))
    assert adjustments.UNCHECKED.format(adjustments.TOO_SMOOTH) in result.notes


def test_a_blank_background_is_as_if_masked():
    image = (100 + 10 * white(np.random.default_rng(0)) + 20 * demo.disc((15, 15), 4)) * HEAD
    plain, masked = (
        roitest.region_test(BOX, image, sigma=10, select=Threshold(110), mask=mask)
        for mask in (None, HEAD)
    )
    assert plain.statistic == pytest.approx(masked.statistic)
    assert plain.standard_error == pytest.approx(masked.standard_error)
    assert plain.noise.endswith(adjustments.BLANK.label)


@pytest.mark.parametrize("keywords", [{"sigma": 10}, {"sigma": 10 * HEAD, "mask": HEAD}])
def test_split_adds_no_noise_to_a_blank_background(keywords):
    def over_nonzero(image):
        tissue = image[image != 0]
        return (image - tissue.mean()) / tissue.std() > 2.5

    image = (100 + 10 * white(np.random.default_rng(0)) + 90 * demo.disc((15, 15), 3)) * HEAD
    assert roitest.region_test(over_nonzero, image, method="split", **keywords).dice > 0.9


@pytest.mark.parametrize("method", ["hybrid", "exact", "split"])
def test_grey_for_a_colour_model_has_one_noise(method):
    grey, keywords = white(np.random.default_rng(1)), {"sigma": 1, "select": Threshold(0.6)}
    results = [
        roitest.region_test(model, image, method=method, **keywords)
        for model, image in [(BOX, grey), (COLOUR, grey), (COLOUR, np.stack([grey] * 3))]
    ]
    for result in results:
        size, factor = result.region_size, 5 if method == "split" else 1
        assert result.standard_error**2 == pytest.approx(factor * (1 / size + 1 / (1024 - size)))


def test_the_table_and_the_methods_paragraph_record_the_noise_that_was_used(tmp_path):
    np.save(tmp_path / "a.npy", blurred(np.random.default_rng(0), 1.0))
    cohort = roitest.cohort_test(BLOBS, tmp_path / "a.npy", sigma=1, out=tmp_path / "out")
    assert cohort.rows[0]["approximate"]
    assert "neighbours correlate by 0.7" in (tmp_path / "out" / "results.csv").read_text()
    assert adjustments.FITTED.account in (tmp_path / "out" / "report.html").read_text("utf-8")


def test_a_slightly_overstated_sigma_does_not_turn_all_the_anatomy_into_noise():
    rng, lesion = np.random.default_rng(0), np.kron(demo.disc((15, 15), 3), np.ones((4, 4))) > 0
    waves = 10 * np.sin(np.arange(128) / 4)
    image = waves + rng.standard_normal((128, 128))
    errors = [
        roitest.region_test(roitest.Prediction(lesion), image, sigma=sigma).standard_error
        for sigma in (1, 1.03, 1.2)
    ]
    assert errors[1] == pytest.approx(1.03 * errors[0])
    # At worst, all that the white noise leaves of the variance is shared by the whole lesion.
    assert 1.2 * errors[0] < errors[2] < np.sqrt(1.2**2 - 1) / 2


def large_disc(centre, radius):
    return np.hypot(*(np.indices((64, 64)) - centre)) <= radius


@pytest.mark.parametrize("method", ["hybrid", "split"])
def test_a_lesion_that_went_does_not_hide_one_that_came(method):
    rng, mean = np.random.default_rng(0), ndimage.zoom(anatomy(np.random.default_rng(1)), 2)
    image = mean + 25 * large_disc(16, 6) + rng.normal(0, 5, mean.shape)
    reference = roitest.Reference(mean + 25 * large_disc(44, 10) + rng.normal(0, 5, mean.shape))

    def risen(image):
        return ndimage.uniform_filter(image - mean, 3) > 14

    result = roitest.region_test(risen, image, sigma=5, contrast=reference, method=method)
    assert (result.pvalue < 1e-20, result.notes) == (True, ())


@pytest.mark.parametrize(("level", "height", "row"), [(60, -100, 16), (200, 100, 3)])
def test_a_clipped_lesion_is_not_taken_for_padding(level, height, row):
    noise = 10 * white(np.random.default_rng(0))
    image = (level + noise + height * demo.disc((row, 16), 7)).round().clip(0, 255)
    assert roitest.region_test(lambda x: abs(x - level) > 45, image, sigma=10).pvalue < 1e-20


@pytest.mark.parametrize("sigma", [1.2, "estimate"])
@pytest.mark.parametrize("hole", [-1, 14])
def test_a_large_or_hollow_lesion_in_white_noise_is_found(sigma, hole):
    lesion = large_disc(32, 20) & ~large_disc(32, hole)
    image = np.random.default_rng(0).standard_normal((64, 64)) + 3 * lesion
    assert roitest.region_test(BOX, image, sigma=sigma, select=Threshold(1.5)).pvalue < 1e-20
