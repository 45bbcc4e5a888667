"""`calibrate` passes a right set-up and fails a wrong one; rates have honest intervals."""

import json

import numpy as np
import pytest
from matplotlib.figure import Figure
from networks import blob_detector, noise
from scipy.stats import binomtest, kstest
from simulation import BUMP

import roitest
from roitest import demo
from roitest.calibration.figure import plot_calibration
from roitest.stats.rates import rate_of

MODEL = roitest.load_model(blob_detector("Sigmoid"))
QUICK = {"sigma": 1, "method": "split"}


@pytest.mark.parametrize(("count", "total"), [(0, 20), (3, 40), (7, 7)])
def test_the_interval_of_a_rate_is_scipys(count, total):
    rate = rate_of([index < count for index in range(total)])
    assert (rate.low, rate.high) == pytest.approx(binomtest(count, total).proportion_ci())


def test_an_interval_by_patient_covers_where_one_by_scan_does_not():
    rng, groups, covered = np.random.default_rng(0), np.repeat(np.arange(25), 12), []
    for _ in range(400):
        hits = rng.random(300) < rng.beta(0.3, 1.2, 25)[groups]  # a mean of 0.2
        rates = rate_of(hits, groups), rate_of(hits)
        covered.append([rate.low <= 0.2 <= rate.high for rate in rates])
    by_patient, by_scan = np.mean(covered, axis=0)
    assert by_scan < 0.8 < 0.92 < by_patient


def test_a_right_set_up_holds_its_level():
    found = roitest.calibrate(MODEL, shape=(8, 8), trials=700, sigma=1)
    rate = found.false_positive_rate
    assert rate.low < 0.05 < rate.high < found.naive_false_positive_rate.low
    assert (rate.count, rate.total) == (np.sum(found.pvalues <= 0.05), len(found.pvalues))
    assert rate.total < found.images == 700
    assert found.uniformity_pvalue == pytest.approx(
        kstest(found.pvalues, "uniform").pvalue, abs=0.02
    )
    assert "consistent" in found.verdict


def test_a_wrong_noise_model_is_exposed():
    true = roitest.Stationary.smoothed(1, 1.0)
    found = roitest.calibrate(MODEL, shape=(8, 8), trials=300, noise=true, sigma=1, method="exact")
    assert "do not trust" in found.verdict


def test_references_are_simulated_afresh():
    reference = roitest.Reference(BUMP + noise(0), sigma=3)
    found = roitest.calibrate(MODEL, shape=(8, 8), trials=500, contrast=reference, **QUICK)
    assert found.uniformity_pvalue > 0.01


def test_clear_scans_with_their_own_masks_and_patients():
    scans, masks = noise(0, (30, 12, 12)), noise(1, (30, 12, 12)) > -1
    found = roitest.calibrate(
        MODEL, scans, per_scan={"mask": masks}, groups=list("abc") * 10, **QUICK
    )
    each = [
        roitest.region_test(MODEL, x, mask=m, **QUICK) for x, m in zip(scans, masks, strict=True)
    ]
    assert found.pvalues.tolist() == [r.pvalue for r in each if r.status == "ok"]
    assert (found.groups, found.uniformity_pvalue) == (3, None)
    assert "Too few" in found.verdict
    scans[4, 0, 0] = np.nan
    with pytest.raises(roitest.ImageError, match="Scan 5"):
        roitest.calibrate(MODEL, scans, **QUICK)


@pytest.mark.parametrize("lesions", [False, {"min_size": 3}])
def test_power_grows_with_height_whatever_the_number_of_workers(lesions):
    options = {"shape": (16, 16), "trials": 40, "heights": [0.3, 4], "lesions": lesions} | QUICK
    found = roitest.calibrate(MODEL, **options)
    faint, bright = found.power
    assert faint.overall.high < 0.4 < 0.8 < bright.overall.low
    assert faint.found.count == faint.power.total < 40
    assert roitest.calibrate(MODEL, workers=2, **options).to_dict() == found.to_dict()
    assert json.loads(json.dumps(found.to_dict(), allow_nan=False))["power"][1]["height"] == 4
    assert len(plot_calibration(found, Figure()).axes) == 2


def test_a_region_elsewhere_is_no_detection():
    corner = np.zeros((16, 16), bool)
    corner[0, 0] = True
    found = roitest.calibrate(lambda x: corner, shape=(16, 16), trials=9, heights=[99], **QUICK)
    assert (found.power[0].found.count, found.power[0].overall.count) == (0, 0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shape": None}, "shape"),
        ({"shape": 8}, "each axis"),
        ({"shape": (2**20, 2**20)}, "limit"),
        ({"trials": 0}, "trials"),
        ({"level": 5}, "level"),
        ({"heights": 1.0}, "heights"),
        ({"groups": [1]}, "clear scans"),
        ({"null_value": 1}, "background"),
        ({"sigma": "estimate"}, "simulate"),
        ({"scans": [noise(0)]}, "simulated images only"),
    ],
)
def test_bad_set_ups(options, message):
    with pytest.raises(roitest.RoitestError, match=message):
        roitest.calibrate(MODEL, **{"shape": (8, 8), "sigma": 1} | options)


def test_uncorrected_lesions_are_counted_one_by_one():
    options = {"shape": (24, 24), "trials": 30, "level": 0.3} | QUICK
    each = roitest.calibrate(MODEL, lesions={"correction": "none"}, **options)
    rate = each.false_positive_rate
    assert (rate.count, rate.total) == (np.sum(each.pvalues <= 0.3), len(each.pvalues))
    assert (
        roitest.calibrate(MODEL, lesions=True, **options).false_positive_rate.total
        <= 30
        < rate.total
    )


def test_refused_images_are_counted_unless_all_are():
    scans, keywords = (
        [demo.lesion_image(seed) for seed in range(3)],
        {"sigma": 1, "method": "split"},
    )
    found = roitest.calibrate(demo.NETWORK, [scans[0] / 2, *scans[1:]], **keywords)
    assert (len(found.pvalues), found.notes[0][:26]) == (2, "1 null images were refused")
    with pytest.raises(roitest.NoiseError, match="overstates"):
        roitest.calibrate(demo.NETWORK, [scan / 2 for scan in scans], **keywords)
