"""The default method: its formula, its level, its intervals and its corrections."""

import math
import pickle
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from networks import Net, blob_detector, noise, runtime
from scipy import ndimage
from simulation import BUMP, SHAPE, assert_valid, simulate

import roitest
from roitest import demo
from roitest.cohort.table import add_corrections

MODEL = demo.load_network()
SMALL = roitest.load_model(blob_detector("Sigmoid"))
DISC = demo.disc((14, 18), 5)


def disc_image(height, seed=0):
    return height * DISC + noise(seed, DISC.shape)


@pytest.mark.parametrize("alternative", ["two-sided", "greater", "less", "equal-tailed"])
@pytest.mark.parametrize("height", [0.8, 1.1, 1.4, 3])
def test_it_is_the_lesser_of_its_two_parts(height, alternative):
    hybrid, connected, simultaneous = (
        roitest.region_test(MODEL, disc_image(height), sigma=1, method=m, alternative=alternative)
        for m in ("hybrid", "connected", "simultaneous")
    )
    assert np.array_equal(hybrid.region, connected.region)
    assert hybrid.simultaneous_pvalue == simultaneous.pvalue
    if simultaneous.pvalue < 1e-8:
        assert (hybrid.connected_pvalue, hybrid.passes) == (None, 0)
        assert hybrid.pvalue == pytest.approx(simultaneous.pvalue / 0.01, rel=1e-9, abs=0)
    else:
        expected = min(1, connected.pvalue / 0.99, simultaneous.pvalue / 0.01)
        assert hybrid.pvalue == pytest.approx(expected, rel=2e-3)
    assert hybrid.pvalue_bounds[0] <= hybrid.pvalue == hybrid.pvalue_bounds[1]
    assert math.exp(hybrid.log_pvalue) == hybrid.pvalue
    assert alternative != "less" or simultaneous.pvalue == 1


def test_an_obvious_lesion_is_found_in_one_forward_pass():
    run, calls = runtime(blob_detector()), []

    def counted(image):
        calls.append(image)
        return run(image) > 0.5

    assert roitest.region_test(counted, disc_image(3), sigma=1).pvalue < 1e-20
    assert len(calls) == 1


def test_an_early_stop_decides_as_the_full_test_does():
    decisions = set()
    for seed in range(20):
        full, early = (
            roitest.region_test(MODEL, disc_image(1.15, seed), sigma=1, alpha=alpha).pvalue
            for alpha in (None, 0.05)
        )
        assert (full < 0.05) == (early < 0.05)
        decisions.add(full < 0.05)
    assert decisions == {True, False}


def structure_elsewhere(rng):
    image = rng.standard_normal((16, 16))
    image[:, 12:] += 50 * (np.arange(16) % 3)[:, None]
    return image, {"mask": np.indices((16, 16))[1] < 9}


NULLS = {
    "white": lambda rng: (rng.standard_normal(SHAPE), {}),
    "structure elsewhere": structure_elsewhere,
    "references with an offset": lambda rng: (
        BUMP + rng.standard_normal(SHAPE),
        {
            "contrast": roitest.Reference(
                5 + BUMP + rng.standard_normal((2, *SHAPE)), contrast=roitest.Background()
            )
        },
    ),
}


@pytest.mark.parametrize("name", NULLS)
def test_it_holds_its_level(name):
    def trial(rng):
        image, keywords = NULLS[name](rng)
        return image, keywords | {"sigma": 1, "alpha": 0.05}

    assert_valid([result.pvalue for result in simulate(SMALL, 400, trial)])


def best_level_set(difference, allowed):
    """Of smoothed copies at many thresholds, the region of most excess for its outline."""
    smoothed = (ndimage.gaussian_filter(difference, width) for width in (0, 1, 2))
    regions = [
        allowed & (s > np.quantile(s[allowed], q)) for s in smoothed for q in (0.5, 0.9, 0.99)
    ]

    def merit(region):
        outline = sum(np.diff(region, axis=axis).sum() for axis in (0, 1))
        return difference[region].sum() / (outline + 2 * math.sqrt(region.sum()))

    return max(regions, key=merit)


@pytest.mark.parametrize("name", ["reference", "correlated", "structure elsewhere"])
def test_the_simultaneous_part_allows_for_any_choice(name):
    rng, everywhere, rows = np.random.default_rng(0), np.ones(DISC.shape, bool), []
    for _ in range(100):
        first, second = rng.standard_normal((2, *DISC.shape))
        if name == "reference":
            reference = roitest.Reference(9 * DISC + 3 * second, sigma=3)
            region = best_level_set(first - 3 * second, everywhere)
            image, options = 9 * DISC + first, {"sigma": 1, "contrast": reference}
        elif name == "correlated":
            image = ndimage.gaussian_filter(rng.standard_normal((48, 48)), 1.5)[8:-8, 8:-8]
            model = roitest.Stationary.smoothed(1 / (3 * math.sqrt(math.pi)), 1.5)
            region, options = best_level_set(image, everywhere), {"covariance": model}
        else:
            image, region = first + 100 * DISC, best_level_set(first, ~DISC)
            options = {"sigma": 1, "mask": ~DISC}
        result = roitest.region_test(roitest.Prediction(region), image, **options)
        rows.append((result.pvalue, result.naive_pvalue))
    ours, naive = np.mean(np.less(rows, 0.05), axis=0)
    assert ours <= 0.03
    assert naive > 0.8


@pytest.mark.parametrize("height", [0.7, 3])
@pytest.mark.parametrize("search", ["engine", "lattice"])
def test_intervals_are_finite_and_cover(search, height):
    mean, options = height * BUMP, {"sigma": 1, "search": search, "alpha": 0.05}
    covered = []
    for result in simulate(SMALL, 40, lambda rng: (mean + rng.standard_normal(SHAPE), options)):
        low, high = result.confidence_interval(0.7)
        assert -math.inf < low < high < math.inf
        covered.append(low <= mean[result.region].mean() - mean[~result.region].mean() <= high)
    assert np.mean(covered) > 0.55


@pytest.mark.parametrize("height", [0.8, 1.1, 1.2])
def test_the_interval_is_what_both_parts_allow(height):
    hybrid, connected, simultaneous = (
        roitest.region_test(MODEL, disc_image(height), sigma=1, method=method)
        for method in ("hybrid", "connected", "simultaneous")
    )
    first = connected.confidence_interval(1 - 0.99 * 0.05)
    second = simultaneous.confidence_interval(1 - 0.01 * 0.05)
    both = max(first[0], second[0]), min(first[1], second[1])
    expected = both if both[0] < both[1] else second
    assert hybrid.confidence_interval() == pytest.approx(expected, rel=1e-3)
    assert hybrid.estimate() == pytest.approx(np.clip(connected.estimate(), *expected), rel=1e-3)
    assert pickle.loads(pickle.dumps(hybrid)).confidence_interval() == pytest.approx(expected, 1e-3)


def test_a_lesion_in_8_bit_data_gets_a_useful_interval():
    image = (100 + 10 * disc_image(4)).round().astype(np.uint8)
    result = roitest.region_test(lambda x: ndimage.uniform_filter(x, 3) > 120, image, sigma=10)
    low, high = result.confidence_interval()
    assert 20 < low < 40 < high < 60


@pytest.mark.parametrize(
    ("scaling", "select", "mask", "search"),
    [
        (roitest.ZScoreScaling(), roitest.Threshold(0.1), None, "engine"),
        (roitest.MinMaxScaling(), roitest.Threshold(0.1), None, "engine"),
        (None, roitest.Threshold(0.1, roitest.Output().gaussian(1)), None, "engine"),
        (None, roitest.MinMaxThreshold(0.7, roitest.Output().gaussian(5)), None, "lattice"),
        (None, roitest.MinMaxThreshold(0.7), None, "engine"),
        (None, roitest.MinMaxThreshold(0.7), np.tri(8, k=5, dtype=bool), "lattice"),
        (None, roitest.TopK(5), None, "lattice"),
    ],
)
def test_scalings_and_light_rules_leave_the_search_to_the_engine(scaling, select, mask, search):
    model, image = roitest.load_model(blob_detector(), scaling=scaling), noise(0) + 2 * BUMP
    options = {"sigma": 1, "select": select, "mask": mask, "method": "connected"}
    result = roitest.region_test(model, image, **options)
    assert (result.status, result.search) == ("ok", search)


def test_the_engine_is_chosen_by_the_model_and_never_by_the_values():
    net = Net()
    unbounded = net.model(net.op("Sin", net.op("Floor", net.conv("image", 1, 1))))
    for model, search in ((blob_detector(), "engine"), (unbounded, "lattice")):
        for seed in range(3):
            result = roitest.region_test(
                model, noise(seed) + 2 * BUMP, sigma=1, select=roitest.Threshold(0.1)
            )
            assert (result.status, result.search) == ("ok", search)
    with pytest.raises(roitest.UnsupportedModelError, match="Floor"):
        roitest.region_test(
            unbounded, noise(0), sigma=1, select=roitest.Threshold(0.1), search="engine"
        )


def test_only_the_conditional_part_is_corrected_across_lesions():
    image = disc_image(2.5) + 1.3 * demo.disc((26, 6), 3) + 1.3 * demo.disc((5, 5), 3)
    found = roitest.lesion_tests(MODEL, image, sigma=1)
    obvious, *faint = found.lesions
    assert len(faint) == 2
    assert found.adjusted_pvalues[0] == pytest.approx(
        obvious.simultaneous_pvalue / 0.01, rel=1e-9, abs=0
    )
    least = min(each.connected_pvalue for each in faint)
    assert found.adjusted_pvalues[1:].min() == pytest.approx(min(2 * least / 0.99, 1))


@pytest.mark.parametrize("lesions", [False, True])
def test_in_a_cohort_the_simultaneous_part_counts_every_scan(tmp_path, lesions):
    for index, image in enumerate([disc_image(1.8), *[np.zeros(DISC.shape)] * 3]):
        np.save(tmp_path / f"{index}.npy", image)
    (tmp_path / "4.npy").write_bytes(b"")
    cohort = roitest.cohort_test(MODEL, tmp_path, sigma=1, lesions=lesions, workers=0)
    assert cohort.counts == {"ok": 1, "no_region": 3, "incomplete": 0, "failed": 1}
    for row in (cohort.rows[0], *cohort.lesion_rows()[:1]):
        expected = pytest.approx(5 * row["simultaneous_pvalue"] / 0.01, rel=1e-9, abs=0)
        assert (row["holm_pvalue"], row["bh_pvalue"]) == (expected, expected)


def test_corrections_hold_when_a_region_is_found_only_if_the_bound_is_broken():
    """Both parts at their worst: uniform, with each rare region one that the bound lets pass."""
    rng, errors = np.random.default_rng(0), []
    for _ in range(600):
        draws = rng.random((30, 2))
        rows = [
            {
                "status": "ok" if bound < 0.1 else "no_region",
                "pvalue": min(2 * given, 2 * bound, 1) if bound < 0.1 else None,
                "connected_pvalue": given,
                "simultaneous_pvalue": bound,
                "unconditional_share": 0.5,
            }
            for given, bound in draws
        ]
        add_corrections(rows)
        errors.append([any((r[k] or 1) <= 0.2 for r in rows) for k in ("holm_pvalue", "bh_pvalue")])
    assert np.mean(errors, axis=0) == pytest.approx([0.18, 0.19], abs=0.05)


def test_lesions_cost_their_own_size():
    labels = np.zeros((256, 256), np.int32)
    labels.reshape(16, 16, 16, 16)[:, 4:10, :, 4:10] = np.arange(1, 257).reshape(16, 1, 16, 1)
    image = 4 * (labels > 0) + noise(0, labels.shape)
    for source in (roitest.Prediction(labels), lambda x: ndimage.median_filter(x, 3) > 2):
        roitest.region_test(source, image, sigma=1, method="simultaneous")  # for the table
        tracemalloc.start()
        found = roitest.lesion_tests(source, image, sigma=1)
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert np.sum(found.adjusted_pvalues < 0.05) == 256
        assert peak < 20 * image.nbytes


def test_it_imports_no_engine_unless_it_searches_with_it():
    code = """
import sys, roitest
from roitest import demo
model = demo.load_network()
bright = demo.noise_image() + 4 * demo.disc((14, 18), 5)
assert roitest.region_test(model, bright, sigma=1).search is None
assert roitest.region_test(model, demo.noise_image(), sigma=1, search="lattice").search == "lattice"
assert not [name for name in sys.modules if name.startswith("roitest.engine")]
assert roitest.region_test(model, demo.noise_image(), sigma=1).search == "engine"
assert "roitest.engine.kernels" in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True)
