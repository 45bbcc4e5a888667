"""The test against controls, in Python."""

import json
import pickle
from fractions import Fraction
from pathlib import Path

import numpy as np
import pandas
import pytest
from scipy import ndimage

import roitest
from roitest import OptionError, Prediction, Threshold, demo
from roitest.controls import appearance
from roitest.controls.ranking import why_too_few

pytestmark = pytest.mark.filterwarnings("ignore:.*control patient")
MODEL = demo.load_network()
ABOVE = Threshold(1.0)
CLEAR = [demo.anatomy_image(patient) for patient in range(24)]
STORED = Path(__file__).parent / "data" / "controls-version-1.json"


def smooth(image):
    return ndimage.uniform_filter(image, 3)


def patients(rng, count):
    """Each has 1 to 60 slices, alike in their heavy-tailed spots. More slices, brighter spots."""
    scans, owners = [], []
    for patient in range(count):
        slices = int(rng.choice([1, 1, 2, 5, 60], p=[0.3, 0.3, 0.2, 0.17, 0.03]))
        brightness = rng.lognormal(0, 0.7) * slices**0.3
        spots = (rng.random((slices, 12, 12)) < 0.02) * rng.pareto(3, (slices, 12, 12))
        scans += list(brightness * (20 * spots + rng.exponential(0.3, spots.shape)))
        owners += [patient] * slices
    return scans, np.array(owners)


def strength(image):
    """The peak and its lesion's size, or None."""
    scores = smooth(image)
    labels, count = ndimage.label(scores > 1, np.ones((3, 3)))
    lesions = (scores[labels == number] for number in range(1, count + 1))
    return max(((each.max(), each.size) for each in lesions), default=None)


def test_the_pvalues_are_the_patients_votes():
    scans, owners = patients(np.random.default_rng(1), 30)
    controls = roitest.fit_controls(smooth, scans, groups=owners, select=ABOVE)
    strengths = list(map(strength, scans))
    tested = [(x, k) for x, k in zip(scans, owners, strict=True) if strength(x)][::5]
    assert len(tested) > 5
    for image, owner in tested:
        image, stronger, marked = image * 1.01, 1, 1
        for other in set(owners) - {owner}:
            own = [strengths[index] for index in np.flatnonzero(owners == other)]
            stronger += Fraction(sum(bool(s and s >= strength(image)) for s in own), len(own))
            marked += Fraction(sum(map(bool, own)), len(own))
        result = roitest.region_test(smooth, image, controls=controls, select=ABOVE, patient=owner)
        assert (result.method, result.control_patients) == ("controls", 29)
        assert result.score == pytest.approx(strength(image)[0])
        assert result.pvalue == pytest.approx(float(stronger / 30))
        assert result.pvalue_given_region == pytest.approx(float(stronger / marked))


@pytest.mark.parametrize("level", [0.05, 0.2])
def test_the_level_holds_for_scans_and_lesions_of_new_patients(level):
    rng, scan_rates, lesion_rates, found = np.random.default_rng(2), [], [], []
    for _ in range(12):
        scans, owners = patients(rng, 39)
        keywords = {"select": ABOVE, "controls": None}
        keywords["controls"] = roitest.fit_controls(smooth, scans, groups=owners, select=ABOVE)
        for _ in range(60):
            image = patients(rng, 1)[0][0]
            result = roitest.region_test(smooth, image, **keywords)
            scan_rates.append(result.pvalue <= level)
            found += [result.pvalue_given_region <= level] if result.status == "ok" else []
            lesions = roitest.lesion_tests(smooth, image, **keywords)
            lesion_rates.append((lesions.adjusted_pvalues <= level).any())
    assert scan_rates == lesion_rates
    assert level / 4 < np.mean(scan_rates) < 1.3 * level
    assert np.mean(found) < 1.3 * level


def test_a_test_runs_the_pipeline_once():
    calls = []

    def counted(image):
        calls.append(1)
        return smooth(image)

    controls = roitest.fit_controls(counted, CLEAR, select=ABOVE)
    roitest.lesion_tests(counted, demo.patient_image(), controls=controls, select=ABOVE)
    assert len(calls) == len(CLEAR) + 1


def test_a_control_is_known_by_its_pixels_and_its_patient_left_out():
    controls = roitest.fit_controls(MODEL, CLEAR, groups=np.arange(24) // 3)
    for image, patient, expected in [(CLEAR[4], None, 7), (CLEAR[4] + 0.1, None, 8)] + [
        (CLEAR[4] + 0.1, name, 7) for name in (1, "1", 1.0, np.int8(1))
    ]:
        result = roitest.region_test(MODEL, image, controls=controls, patient=patient)
        assert result.control_patients == expected


def bars(length):
    region = np.zeros((32, 32), int)
    region[0, :length], region[5, :2] = 1, 9
    return Prediction(region)


def test_bare_masks_are_ranked_by_their_largest_lesion_whatever_its_label():
    controls = roitest.fit_controls([bars(n) for n in range(3, 27)], CLEAR)
    results = roitest.lesion_tests(bars(25), demo.patient_image(), controls=controls)
    assert results.adjusted_pvalues.tolist() == pytest.approx([3 / 25, 1])


def test_a_mask_is_as_strong_whether_it_was_saved_with_1_or_255():
    masks, half = [(bars(n).values != 0) * 1 for n in range(3, 27)], Threshold(0.5)
    controls = roitest.fit_controls(Prediction(masks), CLEAR, select=half)
    tested = Prediction(255 * masks[0])
    assert (
        roitest.region_test(tested, demo.patient_image(), controls=controls, select=half).pvalue
        == 1
    )


def test_an_own_score_ranks_whole_regions_and_lesions_each_among_their_like():
    def area(image, region, scores):
        return region.sum()

    controls = roitest.fit_controls([bars(n) for n in range(3, 27)], CLEAR, score=area)
    arguments, keywords = (bars(25), demo.patient_image()), {"controls": controls, "score": area}
    whole = roitest.region_test(*arguments, **keywords)
    lesion = roitest.lesion_tests(*arguments, **keywords).lesions[0]
    assert (whole.score, lesion.score) == (27, 25)
    assert whole.pvalue == lesion.pvalue == pytest.approx(3 / 25)


@pytest.mark.parametrize(
    "select", [roitest.TopK(9), roitest.MinMaxThreshold(0.8), Threshold(1, roitest.Output().box(1))]
)
def test_every_rule_ranks_the_maps_own_peak(select):
    controls = roitest.fit_controls(smooth, CLEAR, select=select)
    result = roitest.region_test(smooth, demo.patient_image(), controls=controls, select=select)
    assert result.score == pytest.approx(smooth(demo.patient_image()).max())


def test_a_scan_is_ranked_within_its_stratum():
    scans, sites = CLEAR[:10] + [3 * x for x in CLEAR[10:]], ["dim"] * 10 + ["bright"] * 14
    keywords = {"select": ABOVE}
    keywords["controls"] = roitest.fit_controls(smooth, scans, strata=sites, select=ABOVE)
    image = 2.5 * demo.anatomy_image(100)
    assert roitest.region_test(smooth, image, stratum="dim", **keywords).pvalue == 1 / 11
    assert roitest.region_test(smooth, image, stratum="bright", **keywords).pvalue > 0.4
    for stratum, message in [(None, "are in strata"), ("other", "None of the controls")]:
        with pytest.raises(OptionError, match=message):
            roitest.region_test(smooth, image, stratum=stratum, **keywords)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model": lambda x: smooth(x) + 1}, "another model"),
        ({"model": Prediction(np.ones((32, 32)))}, "another model"),
        ({"select": Threshold(1.5)}, r"Threshold\(value=1\), not Threshold\(value=1.5\)"),
        ({"select": Threshold(1, roitest.Output().gaussian(2))}, "another selection"),
        ({"select": None}, "another selection|is no region"),
        ({"score": lambda *_: 1.0}, "another `score`"),
        ({"image": np.stack(CLEAR[:12])}, "another kind of image"),
        ({"sigma": 1}, "takes no `sigma`"),
        ({"contrast": roitest.Ring(2)}, "takes no `contrast`"),
        ({"method": "exact"}, "takes no `method`"),
        ({"stratum": "a"}, "without strata"),
        ({"controls": CLEAR}, "must come from `fit_controls`"),
        ({"controls": None, "sigma": 1, "patient": 3}, "goes with `controls`"),
        ({"controls": None, "method": "controls"}, "needs `controls`"),
    ],
)
def test_what_does_not_go_with_the_controls_is_refused(changes, message):
    controls = roitest.fit_controls(smooth, CLEAR, select=Threshold(1))
    given = {"model": smooth, "image": demo.patient_image(), "controls": controls, "select": ABOVE}
    assert roitest.region_test(**given).pvalue == 1 / 25
    with pytest.raises(roitest.RoitestError, match=message):
        roitest.region_test(**given | changes)


def test_controls_within_masks_refuse_a_scan_without_one():
    masks = [demo.disc((16, 16), 9)] * len(CLEAR)
    controls = roitest.fit_controls(MODEL, CLEAR, per_scan={"mask": masks})
    assert repr(controls) == repr(roitest.fit_controls(MODEL, CLEAR, mask=masks))
    image = demo.patient_image()
    assert roitest.region_test(MODEL, image, controls=controls, mask=masks[0]).pvalue == 1 / 25
    with pytest.raises(OptionError, match="needs its `mask`"):
        roitest.region_test(MODEL, image, controls=controls)


@pytest.mark.parametrize(
    ("scans", "keywords", "message"),
    [
        ([], {}, "no scans"),
        (CLEAR, {"groups": [1, 2]}, "24 scans, but 2 `groups`"),
        (CLEAR[:2], {"groups": [1, float("nan")]}, "none may be missing"),
        (CLEAR[:2], {"groups": pandas.array([1, None], "Int64")}, "none may be missing"),
        (CLEAR[:2], {"groups": "ab"}, "must be a list"),
        (CLEAR[:2], {"groups": {0: "a", 1: "a"}}, "must be a list"),
        (CLEAR[:3] * 2, {}, "scan 1 and scan 4 are the same images"),
        ([CLEAR[0], np.full((32, 32), np.nan)], {}, "Scan 2"),
        (CLEAR, {"score": lambda *_: float("nan")}, "returned NaN"),
        (CLEAR, {"score": lambda image: 1}, "`score` function raised TypeError"),
        (CLEAR, {"slices": 0}, "for files only"),
    ],
)
def test_bad_controls_are_refused(scans, keywords, message):
    with pytest.raises(roitest.RoitestError, match=message):
        roitest.fit_controls(MODEL, scans, **keywords)


def test_too_few_patients_are_named_before_and_after():
    with pytest.warns(UserWarning, match="level 0.05 needs 19 patients"):
        controls = roitest.fit_controls(MODEL, CLEAR[:18])
    assert (
        "needs 19" in roitest.region_test(MODEL, demo.patient_image(), controls=controls).notes[0]
    )
    assert why_too_few(19, 0.05) is why_too_few(199, 0.05, scans=10) is None
    assert "needs 199 patients" in why_too_few(39, 0.05, scans=10)
    assert "at least 5 tests" in why_too_few(39, 0.05, scans=10)


def test_a_scan_that_is_plainly_unlike_the_controls_gets_a_note():
    controls, image = roitest.fit_controls(MODEL, CLEAR), demo.anatomy_image(100)

    def notes(image):
        return roitest.region_test(MODEL, image, controls=controls).notes

    assert notes(np.tile(image, (2, 1))) == (appearance.OTHER_SIZE,)
    for other in (3 * image, image / 255, image + 50):
        assert notes(other) == (appearance.OTHER_INTENSITY,)
    assert not any(notes(demo.anatomy_image(patient)) for patient in range(30, 130))


def test_a_saved_file_gives_the_same_results_and_holds_no_names(tmp_path):
    names = [f"Zebedee{index // 2}" for index in range(24)]
    scans = [*CLEAR[:-1], np.zeros((32, 32))]
    controls = roitest.fit_controls(MODEL, scans, groups=names, strata=["Quuxville"] * 24)
    roitest.save_controls(controls, path := tmp_path / "controls")
    assert "Zebedee" not in path.read_text()
    assert "Quuxville" not in path.read_text()
    results = [
        roitest.region_test(
            MODEL, CLEAR[0] * 1.2, controls=c, patient=names[5], stratum="Quuxville"
        )
        for c in (controls, roitest.load_controls(path), pickle.loads(pickle.dumps(controls)))
    ]
    assert results[0].control_patients == 11
    assert results[0].to_dict() == results[1].to_dict() == results[2].to_dict()
    with pytest.raises(OptionError, match="exists"):
        roitest.save_controls(controls, path)


def test_the_stored_sample_of_version_1_still_serves():
    controls = roitest.load_controls(STORED)  # of CLEAR, two to a patient, named "p0" to "p11"
    peaks = [roitest.region_test(MODEL, image, controls=controls).score for image in CLEAR]
    result = roitest.region_test(MODEL, demo.anatomy_image(100), controls=controls, patient="p0")
    assert result.pvalue == pytest.approx((1 + sum(p >= result.score for p in peaks[2:]) / 2) / 12)
    assert (controls.scans, result.control_patients) == (24, 11)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[:-40], "not a whole file"),
        (lambda text: "[]", "not a whole file"),
        (lambda text: text.replace('version": 1', 'version": 2'), "format version 2"),
        (lambda text: text.replace('"whole": [', '"whole": ["1 1",'), "not a whole file"),
        (lambda text: json.dumps(json.loads(text) | {"pipeline": {}}), "not a whole file"),
    ],
)
def test_a_damaged_file_is_refused(tmp_path, damage, message):
    (path := tmp_path / "controls.json").write_text(damage(STORED.read_text()))
    with pytest.raises(OptionError, match=message):
        roitest.load_controls(path)


def test_calibration_leaves_each_patient_out_and_counts_all_scans():
    scans = CLEAR[:20] + [np.zeros((32, 32))] * 20
    groups = list(range(40))
    controls = roitest.fit_controls(MODEL, scans, groups=groups)
    found = roitest.calibrate(MODEL, scans, groups=groups, controls=controls, heights=[6], radius=6)
    assert (found.false_positive_rate.count, found.false_positive_rate.total) == (2, 40)
    assert found.power[0].overall.value > 0.9
    assert not found.naive_false_positive_rate.total
