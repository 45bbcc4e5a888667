"""Each contrast's statistic by its definition, and its truncation set against a grid."""

import math
import pickle

import numpy as np
import pytest
from networks import Net, blob_detector, noise, runtime
from oracles import assert_matches_grid, background_line
from scipy import ndimage
from scipy.spatial.distance import cdist
from simulation import exact_lesion_tests, exact_test

import roitest

PROTO = blob_detector("Sigmoid")
MODEL, RUN = roitest.load_model(PROTO), runtime(PROTO)
SHAPE = (16, 20)
IMAGE = noise(5, SHAPE) - 0.3
IMAGE[2:7, 2:7] += 2.5
IMAGE[11:14, 13:16] += 2.5
REGION = RUN(IMAGE)[0, 0] > 0.5


def same_region(image):
    return np.array_equal(RUN(image)[0, 0] > 0.5, REGION)


def run(**options):
    return exact_test(MODEL, IMAGE, **{"sigma": 1} | options)


@pytest.mark.parametrize("width", [1, 2.5, 100])
def test_ring(width):
    mask = noise(1, SHAPE) > -1
    region = REGION & mask
    distance = cdist(np.argwhere(np.ones(SHAPE)), np.argwhere(region)).min(axis=1).reshape(SHAPE)
    ring = mask & (distance > 0) & (distance <= width)
    result = run(contrast=roitest.Ring(width), mask=mask)
    assert result.statistic == pytest.approx(IMAGE[region].mean() - IMAGE[ring].mean())
    assert result.standard_error == pytest.approx(math.sqrt(1 / region.sum() + 1 / ring.sum()))


@pytest.mark.parametrize("count", [1, 3])
def test_references_add_their_noise_and_slow_the_line(count):
    scans = noise(2, (count, *SHAPE))
    result = run(contrast=roitest.Reference(list(scans) if count > 1 else scans[0], sigma=2))
    variance = (1 + 4 / count) / REGION.sum()
    assert result.statistic == pytest.approx(IMAGE[REGION].mean() - scans[:, REGION].mean())
    assert result.standard_error == pytest.approx(math.sqrt(variance))
    b = REGION / REGION.sum() / variance
    assert_matches_grid(result, IMAGE - b * result.statistic, b, same_region)


@pytest.mark.parametrize("gain", [1, 1.2])
def test_an_offset_between_scans_is_not_taken_for_a_gain(gain):
    anatomy = 3 * REGION + 30 * np.linspace(0, 1, SHAPE[1])
    image, reference = anatomy + noise(1, SHAPE), gain * anatomy + noise(2, SHAPE)
    plain, shifted = (
        roitest.region_test(
            roitest.Prediction(REGION),
            image,
            sigma=1,
            contrast=roitest.Reference(reference + offset, contrast=roitest.Background()),
        )
        for offset in (0, 50)
    )
    assert shifted.statistic == pytest.approx(plain.statistic, abs=plain.standard_error / 4)
    assert abs(shifted.statistic) < 3 * shifted.standard_error
    assert shifted.approximate == (gain != 1)


def test_split_does_not_inflate_the_references_noise():
    result = run(contrast=roitest.Reference(noise(2, (2, *SHAPE))), method="split", gamma=0.5)
    assert result.standard_error**2 == pytest.approx((5 + 1 / 2) / result.region_size)


def test_a_template_is_a_null_value_for_each_region():
    template = np.linspace(0, 1, IMAGE.size).reshape(SHAPE) ** 3
    expected = template[REGION].mean() - template[~REGION].mean()
    shifted, plain = run(template=template), run(null_value=expected)
    assert shifted.statistic == pytest.approx(plain.statistic - expected)
    assert shifted.pvalue == pytest.approx(plain.pvalue, rel=1e-3)
    assert shifted.naive_pvalue == pytest.approx(plain.naive_pvalue)
    assert shifted.estimate() == pytest.approx(plain.estimate() - expected, rel=1e-3)


@pytest.mark.parametrize("form", [np.asarray, np.ravel, lambda w: -7 * w[None, None]])
def test_a_function_gives_what_the_same_built_in_contrast_does(form):
    ours = run(contrast=lambda r: form(r / r.sum() - ~r / (~r).sum()))
    assert ours.pvalue == pytest.approx(run().pvalue, rel=1e-3)


def test_nothing_to_compare_is_no_region():
    assert run(contrast=lambda region: 0 * region).status == "no_region"
    assert run(contrast=roitest.Ring(2), mask=REGION).status == "no_region"


def test_one_class_against_another_fixes_both():
    net = Net(seed=3)
    proto = net.model(net.conv(net.op("Relu", net.conv("image", 1, 4)), 4, 3))
    image, scores = noise(4), runtime(proto)
    classes = scores(image)[0].argmax(axis=0)
    first, second = classes == 1, classes == 2
    options = {"sigma": 1, "select": roitest.Argmax(1), "contrast": roitest.OtherClass(2)}
    result = exact_test(proto, image, **options)
    assert np.array_equal(result.region, first)
    assert result.statistic == pytest.approx(image[first].mean() - image[second].mean())
    a, b = background_line(image, first, mask=first | second)
    assert_matches_grid(result, a, b, lambda x: np.array_equal(scores(x)[0].argmax(0), classes))
    for select in (roitest.Argmax(), roitest.Argmax([1, 2]), roitest.Threshold(0.0)):
        with pytest.raises(roitest.OptionError, match="Argmax"):
            exact_test(proto, image, **options | {"select": select})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"contrast": roitest.Reference(IMAGE)}, "image itself"),
        ({"contrast": roitest.Reference(IMAGE.T)}, "reference has shape"),
        ({"contrast": roitest.Reference(np.ones((32, 20)))}, "reference has shape"),
        ({"contrast": roitest.Reference(IMAGE + 1), "template": IMAGE}, "template"),
        ({"contrast": roitest.Reference(IMAGE + 1, sigma=-1)}, "positive"),
        ({"contrast": roitest.Ring(1, channel=1)}, "no channel 1"),
        ({"contrast": lambda region: 1.0}, "each pixel"),
        ({"contrast": lambda region: region * np.nan}, "NaN"),
        ({"contrast": lambda region: region - 0.5, "mask": IMAGE > -1}, "outside the mask"),
        ({"template": np.ones((3, 3))}, "template has shape"),
    ],
)
def test_bad_hypotheses(options, message):
    with pytest.raises(roitest.RoitestError, match=message):
        run(**options)


def test_a_reference_pickles_and_its_description_follows_its_values():
    reference = roitest.Reference(IMAGE, contrast=roitest.Ring(2), sigma=2.0)
    assert repr(pickle.loads(pickle.dumps(reference))) == repr(reference)
    changed = IMAGE.copy()
    changed[8, 8] += 1e-9
    assert repr(roitest.Reference(changed)) != repr(roitest.Reference(IMAGE))


def test_lesions_are_tested_given_the_whole_region():
    labels, count = ndimage.label(REGION, np.ones((3, 3)))
    sizes = sorted(np.bincount(labels.ravel())[1:], reverse=True)
    results = exact_lesion_tests(MODEL, IMAGE, sigma=1)
    assert count > 1
    assert [lesion.region_size for lesion in results.lesions] == sizes
    for number, lesion in enumerate(results.lesions, start=1):
        assert np.array_equal(lesion.region, results.labels == number)
        assert lesion.statistic == pytest.approx(
            IMAGE[lesion.region].mean() - IMAGE[~REGION].mean()
        )
        a, b = background_line(IMAGE, lesion.region, mask=lesion.region | ~REGION)
        assert_matches_grid(lesion, a, b, same_region)
    least = min(lesion.pvalue for lesion in results.lesions)
    assert results.adjusted_pvalues.min() == pytest.approx(min(count * least, 1))

    largest = exact_lesion_tests(MODEL, IMAGE, sigma=1, min_size=sizes[0])
    assert largest.adjusted_pvalues.tolist() == [results.lesions[0].pvalue]
    assert largest.labels.max() == 1
    assert exact_lesion_tests(MODEL, IMAGE * 0, sigma=1).to_dict()["lesions"] == []


def test_a_lesion_alone_is_tested_given_its_own_outline():
    with pytest.raises(roitest.OptionError, match="no correction"):
        exact_lesion_tests(MODEL, IMAGE, sigma=1, condition_on="lesion")
    results = exact_lesion_tests(MODEL, IMAGE, sigma=1, condition_on="lesion", correction="none")
    for lesion in results.lesions:

        def is_a_lesion(image, pixels=lesion.region):
            labels, _ = ndimage.label(RUN(image)[0, 0] > 0.5, np.ones((3, 3)))
            return labels[pixels][0] > 0 and np.array_equal(labels == labels[pixels][0], pixels)

        assert_matches_grid(lesion, *background_line(IMAGE, lesion.region), is_a_lesion)


@pytest.mark.parametrize("condition_on", ["region", "lesion"])
def test_a_lesions_interval_inverts_its_own_test(condition_on):
    options = {"sigma": 1, "correction": "none", "condition_on": condition_on}
    results = exact_lesion_tests(PROTO, IMAGE, alpha=0.05, **options)
    _, high = pickle.loads(pickle.dumps(results)).lesions[1].confidence_interval()
    again = exact_lesion_tests(MODEL, IMAGE, null_value=high, alternative="less", **options)
    assert again.lesions[1].pvalue == pytest.approx(0.025, rel=2e-3)


def test_an_early_stop_keeps_holms_decisions():
    for seed in range(15):
        image = IMAGE + 0.3 * noise(seed, SHAPE)
        full, early = (
            exact_lesion_tests(MODEL, image, sigma=1, alpha=alpha).adjusted_pvalues
            for alpha in (None, 0.2)
        )
        assert np.array_equal(full < 0.2, early < 0.2)
