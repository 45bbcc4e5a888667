"""The truncation set and the p-value against the paper's algorithm, written naively."""

from functools import partial

import mpmath
import numpy as np
import pytest
from networks import Net, blob_detector, gated_network, noise, random_network, runtime, small_unet
from oracles import (
    assert_matches_grid,
    background_line,
    exact_pvalue,
    region_piece,
    walk_breakpoints,
)
from simulation import exact_test

import roitest
from roitest.stats.pvalues import ALTERNATIVES


def split_point(proto, image):
    """A threshold that gives a region, and lies on no pixel's score."""
    levels = np.unique(runtime(proto)(image).round(3))
    top = int(0.8 * len(levels))
    return float(levels[top - 1] + levels[top]) / 2


def take_only_steps(monkeypatch):
    monkeypatch.setattr("roitest.engine.frontier.Frontier.is_stepping", True)


@pytest.mark.parametrize("seed", range(32))
def test_same_set_as_walking_every_breakpoint(seed, monkeypatch):
    if seed >= 24:
        take_only_steps(monkeypatch)
    proto, image = random_network(seed), noise(seed, (4, 6))
    threshold, alternative = split_point(proto, image), ALTERNATIVES[seed % 4]
    options = {"sigma": 1.0, "select": roitest.Threshold(threshold), "alternative": alternative}
    result = exact_test(proto, image, rtol=1e-9, **options)
    t, s = result.statistic, result.standard_error
    a, b = background_line(image, result.region)
    reach = abs(t) + 8 * s
    expected = walk_breakpoints(proto, a, b, result.region, threshold, -reach, reach)

    def length(intervals, low, high):
        return sum(max(min(y, high) - max(x, low), 0) for x, y in intervals)

    for low, high in result.truncation:
        assert length(expected, low, high) == pytest.approx(
            length([(-reach, reach)], low, high), abs=1e-7
        )
    possible = [*result.truncation, *result.undecided]
    for low, high in expected:
        assert length(possible, low, high) == pytest.approx(high - low, abs=1e-7)
    truth = exact_pvalue(np.array(expected) / s, t / s, alternative)
    assert result.status == "ok"
    assert result.pvalue == pytest.approx(float(truth), rel=1e-5)

    over = roitest.region_test(proto, image, method="over", **options)
    assert over.truncation[0] == pytest.approx(
        region_piece(proto, a, b, t, threshold)[1:], rel=1e-6
    )
    expected = exact_pvalue(over.truncation / s, t / s, alternative)
    assert over.pvalue == pytest.approx(float(expected), rel=1e-6)


@pytest.mark.parametrize("seed", range(3))
def test_mask_and_sigma_map_against_a_grid(seed):
    proto, image = small_unet(seed), noise(seed, (16, 16))
    image[4:9, 5:10] += 3
    sigma, mask = 0.5 + np.linspace(0, 1, 256).reshape(16, 16), noise(seed + 9, (16, 16)) > -0.5
    threshold, run = split_point(proto, image), runtime(proto)
    result = exact_test(proto, image, sigma=sigma, mask=mask, select=roitest.Threshold(threshold))

    def region_of(x):
        return (run(x)[0, 0] > threshold) & mask

    region = region_of(image)
    rest = mask & ~region
    assert np.array_equal(result.region, region)
    assert result.statistic == pytest.approx(image[region].mean() - image[rest].mean())
    variance = (sigma[region] ** 2).mean() / region.sum() + (sigma[rest] ** 2).mean() / rest.sum()
    assert result.standard_error == pytest.approx(variance**0.5)
    a, b = background_line(image, region, sigma**2, mask)
    assert_matches_grid(result, a, b, lambda x: np.array_equal(region_of(x), region))


def against_a_grid(proto, image, **options):
    threshold, run = split_point(proto, image), runtime(proto)
    result = exact_test(proto, image, sigma=1, select=roitest.Threshold(threshold), **options)
    a, b = background_line(image, result.region)
    assert_matches_grid(
        result, a, b, lambda x: np.array_equal(run(x)[0, 0] > threshold, result.region)
    )
    return result


def test_a_gated_network_too_deep_for_bands_gets_an_answer(monkeypatch):
    monkeypatch.setattr("roitest.engine.pacing.PATIENCE", 1e7)
    assert against_a_grid(gated_network(12), noise(0, (4, 4))).status == "ok"


def test_a_piecewise_linear_network_never_gives_up(monkeypatch):
    """Not even without terms, when its bands are useless at any stride, nor for lack of time."""
    monkeypatch.setattr("roitest.engine.workspace.MOST_ENTRIES", 0)
    monkeypatch.setattr("roitest.engine.pacing.PATIENCE", 1e6)
    monkeypatch.setattr("roitest.inference.proofs.PATIENCE", 0.0)
    net = Net((1, 1, 4, 4), seed=1)
    x = net.conv("image", 1, 4)
    for _ in range(30):
        x = net.op("Sub", net.conv(net.op("Relu", x), 4, 4), x)
    assert against_a_grid(net.model(net.conv(x, 4, 1)), noise(0, (4, 4))).status == "ok"


def test_a_hopeless_search_stops_early_and_says_what_to_do(monkeypatch):
    proto, image = gated_network(12), noise(0, (4, 4))
    monkeypatch.setattr("roitest.engine.pacing.PATIENCE", 1e6)
    monkeypatch.setattr("roitest.engine.search.WORK_PER_SECOND", 1e4)
    result = against_a_grid(proto, image)
    assert result.status == "incomplete"
    assert result.passes < 200
    assert all(words in result.notes[-1] for words in ("stopped early", "lattice", "time_limit"))
    assert against_a_grid(proto, image, time_limit=1e9, atol=0.5).status == "ok"


def test_a_nan_guard_on_a_value_that_is_nan_proves_nothing_there():
    net, image = Net((1, 4)), np.array([9.0, 1.0, 1.5, 2.0])
    guarded = net.op("Where", net.op("IsNaN", net.op("Sqrt", "image")), 5.0, "image")
    proto = net.model(guarded)
    result = exact_test(proto, image, sigma=3.0, select=roitest.Threshold(4.0))
    a, b = background_line(image, result.region)
    run = runtime(proto)
    # The second pixel turns negative at z = 11.5, and the guard then marks it.
    assert run(a + b * 11.6)[0, 1] == 5
    assert result.truncation[-1, 1] == pytest.approx(11.5, abs=0.01)
    assert_matches_grid(result, a, b, lambda x: np.array_equal(run(x)[0] > 4, result.region))


def test_a_set_of_two_pieces():
    net, image = Net((1, 8)), 2.5 * np.eye(8)[0]
    result = exact_test(
        net.model(net.op("Abs", "image")), image, sigma=9.0, select=roitest.Threshold(2.0)
    )
    # The marked pixel is 5/16 + 7z/8, and the others 5/16 − z/8.
    assert result.truncation == pytest.approx(np.array([[-13.5, -37 / 14], [27 / 14, 18.5]]))


@pytest.mark.parametrize("method", ["exact", "over"])
def test_a_last_sigmoid_moves_the_threshold(method):
    run = partial(roitest.region_test, image=noise(3, (12, 12)), sigma=1, method=method)
    for level, select in ((0.5, None), (0.48, roitest.Threshold(0.48))):
        sigmoid = run(blob_detector("Sigmoid"), select=select)
        logit = run(blob_detector(), select=roitest.Threshold(np.log(level / (1 - level))))
        assert sigmoid.status == logit.status == "ok"
        assert sigmoid.truncation == pytest.approx(logit.truncation, rel=1e-9)
        assert sigmoid.pvalue == pytest.approx(logit.pvalue, rel=1e-9)


def test_a_statistic_of_a_thousand_standard_errors():
    net, image = Net((1, 1, 4, 4)), np.zeros((4, 4))
    image[:2] = 500.0
    result = exact_test(
        net.model(net.op("Relu", "image")), image, sigma=1, select=roitest.Threshold(400)
    )
    # The region is 250 + z/2, so Z is z > 300, with a standard error of ½.
    expected = exact_pvalue([(600, np.inf)], 1000, "two-sided")
    assert result.status == "ok"
    assert result.log_pvalue == pytest.approx(float(mpmath.log(expected)), abs=2e-3)
    assert result.pvalue == 0


@pytest.mark.parametrize("method", ["exact", "over"])
@pytest.mark.parametrize("seed", range(6))
def test_ties_and_flat_images_end(seed, method):
    flat, spot = np.zeros((8, 8)), np.zeros((8, 8))
    spot[2:5, 2:5] = 1
    for proto, threshold in (
        (small_unet(seed), None),
        (blob_detector(), -0.35),
        (random_network(seed), 0),
    ):
        for image in (flat, spot, noise(seed).round()):
            level = (
                np.median(roitest.load_model(proto)(image))
                if threshold is None
                else np.float32(threshold)
            )
            result = roitest.region_test(
                proto, image, sigma=1, select=roitest.Threshold(level), method=method
            )
            assert result.status == "no_region" or 0 < result.pvalue <= 1
            assert result.status != "incomplete"


def test_a_rectified_map_at_zero_is_decided():
    net = Net(seed=1)
    proto = net.model(
        net.upsample(net.op("Relu", net.conv(net.pool("image", "AveragePool"), 1, 1)), "linear")
    )
    image, run = noise(2), runtime(proto)
    result = exact_test(proto, image, sigma=1, select=roitest.Threshold(0.0))
    assert result.status == "ok"
    a, b = background_line(image, result.region)
    assert_matches_grid(result, a, b, lambda x: np.array_equal(run(x)[0, 0] > 0, result.region))


def test_an_image_on_the_edge_of_its_selection_is_not_called_significant():
    net, image = Net((1, 4)), np.array([3.0, 1.0, 0.0, 0.0])
    model, select = net.model(net.op("Identity", "image")), roitest.Threshold(1.0)
    result = exact_test(model, image, sigma=1, select=select, alternative="equal-tailed")
    assert result.pvalue == 1
    assert "edge" in result.notes[0]


def test_time_limit_gives_valid_bounds(monkeypatch):
    model, image = roitest.load_model(small_unet(1)), noise(1, (16, 16))
    options = {"sigma": 1, "select": roitest.Threshold(split_point(small_unet(1), image))}
    full = exact_test(model, image, rtol=1e-8, **options)
    statuses = set()
    for ticks in range(0, 3 * full.passes, 2):
        clock = iter(range(10**6))
        monkeypatch.setattr("roitest.inference.watch.monotonic", lambda clock=clock: next(clock))
        cut = exact_test(model, image, time_limit=ticks, progress=False, **options)
        assert cut.pvalue_bounds[0] - 1e-7 <= full.pvalue <= cut.pvalue_bounds[1] + 1e-7
        assert cut.pvalue == cut.pvalue_bounds[1]
        statuses.add(cut.status)
    assert statuses == {"incomplete", "ok"}


def test_a_stretch_on_which_two_ranks_tie_is_crossed_in_long_strides():
    result = exact_test(blob_detector(), noise(512), sigma=1, select=roitest.TopK(6))
    assert result.status == "ok"
    assert result.passes < 200


def test_a_ceiling_after_bands_far_too_wide_does_not_lose_the_set(monkeypatch):
    monkeypatch.setattr("roitest.engine.pacing.PATIENCE", 1e7)
    net = Net((1, 1, 4, 4), seed=0)
    x = net.conv("image", 1, 16)
    for _ in range(32):
        x = net.conv(net.op("Relu", x), 16, 16)
    proto = net.model(net.conv(net.op("Clip", x, 0.0, 6.0), 16, 1))
    result = against_a_grid(proto, noise(0, (4, 4)), atol=0.02)
    assert result.status == "ok"
    assert not result.notes


def test_a_tie_that_only_rounding_breaks_is_not_called_significant():
    """The first two scores are the same sum, added up in another order."""
    net = Net((1, 5))
    first, second, third, *_ = (net.op("Gather", "image", [i], axis=1) for i in range(5))
    one = net.op("Add", net.op("Add", first, second), third)
    other = net.op("Add", first, net.op("Add", second, third))
    proto = net.model(
        net.op("Concat", one, other, net.op("Gather", "image", [2, 3, 4], axis=1), axis=1)
    )
    image = np.array([4.1, 0.1, 0.1, 0.5, -0.7])
    assert (image[0] + image[1]) + image[2] != image[0] + (image[1] + image[2])
    result = exact_test(proto, image, sigma=1, select=roitest.TopK(1))
    assert result.pvalue == 1
    assert "edge" in result.notes[0]


def test_scores_that_the_model_masks_with_a_huge_constant_are_no_tie():
    def test(fill):
        net, is_kept = Net((1, 1, 8, 8), seed=1), np.arange(64).reshape(8, 8) < 20
        scores = net.conv(net.op("Relu", net.conv("image", 1, 3)), 3, 1)
        proto = net.model(net.op("Where", is_kept, scores, fill))
        return exact_test(proto, noise(0), sigma=1, select=roitest.Threshold(0.0))

    plain, huge = test(-100.0), test(-1e30)
    assert plain.pvalue < 1
    assert huge.pvalue == pytest.approx(plain.pvalue, rel=1e-3)


def test_bands_that_are_swamped_at_any_useful_stride_are_given_up_at_once(monkeypatch):
    monkeypatch.setattr("roitest.engine.pacing.PATIENCE", 1e6)
    monkeypatch.setattr("roitest.engine.search.WORK_PER_SECOND", 1e4)
    result = exact_test(gated_network(40), noise(0, (4, 4)), sigma=1, select=roitest.TopK(3))
    assert "stopped early" in result.notes[-1]
    assert result.passes <= 5
