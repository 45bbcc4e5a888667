"""Confidence intervals against mpmath on the whole truncation set."""

import dataclasses
import gc
import math
import pickle

import mpmath
import numpy as np
import onnx
import pytest
from networks import Net, blob_detector, noise, random_network, small_unet
from oracles import background_line, exact_mass, walk_breakpoints
from simulation import exact_test
from test_truncation import split_point

import roitest
from roitest.engine.evaluator import Evaluator
from roitest.engine.program import Program


def share_above(intervals, result, mean):
    """P(T > t | T in the intervals), if T has this mean."""
    shifted = (np.array(intervals) - mean) / result.standard_error
    t = (result.statistic - mean) / result.standard_error
    above = mpmath.fsum(exact_mass(max(low, t), high) for low, high in shifted)
    return float(above / mpmath.fsum(exact_mass(low, high) for low, high in shifted))


def unet_case(seed=1):
    proto, image = small_unet(seed), noise(seed, (16, 16))
    return proto, image, {"sigma": 1, "select": roitest.Threshold(split_point(proto, image))}


@pytest.mark.parametrize("seed", range(8))
def test_limits_have_the_right_tails_on_the_whole_set(seed):
    proto, image = random_network(seed), noise(seed, (4, 6))
    threshold = split_point(proto, image)
    options = {"sigma": 0.5, "select": roitest.Threshold(threshold), "alpha": 0.05}
    result = exact_test(proto, image, **options)
    (low, high), median = result.confidence_interval(0.9), result.estimate()
    reach = max(abs(low), abs(high), abs(result.statistic)) + 10 * result.standard_error
    a, b = background_line(image, result.region)
    whole = walk_breakpoints(proto, a, b, result.region, threshold, -reach, reach)
    shares = [share_above(whole, result, mean) for mean in (low, median, high)]
    assert shares == pytest.approx([0.05, 0.5, 0.95], abs=1e-4)


def test_a_far_piece_that_the_pvalue_never_needed():
    net, image = Net((1, 8)), 2.003 * np.eye(8)[0]
    model = net.model(net.op("Abs", "image"))
    result = exact_test(model, image, sigma=0.1, select=roitest.Threshold(2.0))
    # The marked pixel is 2.003/8 + 7z/8, and the others 2.003/8 − z/8.
    whole = [(2.003 - 16, (-16 - 2.003) / 7), ((16 - 2.003) / 7, 2.003 + 16)]
    assert len(result.truncation) == 1
    low, high = result.confidence_interval()
    assert [share_above(whole, result, m) for m in (low, high)] == pytest.approx(
        [0.025, 0.975], abs=1e-4
    )
    assert low > -1  # the near piece alone would put it below −9


@pytest.mark.parametrize("method", ["exact", "connected", "over"])
def test_a_change_of_sign_mirrors_everything(method):
    proto, image, options = unet_case()
    flipped = onnx.ModelProto.FromString(proto.SerializeToString())
    first = flipped.graph.initializer[0]
    first.CopyFrom(onnx.numpy_helper.from_array(-onnx.numpy_helper.to_array(first), first.name))
    up = roitest.region_test(proto, image, method=method, null_value=0.1, **options)
    down = roitest.region_test(flipped, -image, method=method, null_value=-0.1, **options)
    assert down.pvalue == pytest.approx(up.pvalue, rel=1e-3)
    low, high = up.confidence_interval()
    assert down.confidence_interval() == pytest.approx((-high, -low), rel=1e-3)
    assert down.estimate() == pytest.approx(-up.estimate(), rel=1e-3)


def test_the_test_at_a_limit_has_the_intervals_level():
    proto, image, options = unet_case()
    model = roitest.load_model(proto)
    for limit in exact_test(model, image, **options).confidence_interval(0.8):
        again = exact_test(model, image, null_value=limit, alternative="equal-tailed", **options)
        assert again.pvalue == pytest.approx(0.2, rel=2e-3)


@pytest.mark.filterwarnings("ignore:The interval is valid")
def test_a_time_limit_only_ever_widens_it(monkeypatch):
    proto, image, options = unet_case()
    model = roitest.load_model(proto)
    full = exact_test(model, image, **options)
    (low, high), median, widths = full.confidence_interval(), full.estimate(), []
    clock = iter(range(10**6))
    monkeypatch.setattr("roitest.inference.watch.monotonic", lambda: next(clock))
    for ticks in (0, 1, 2, 3, 5, 8, 13, 21, 34, 55, 89, 144, 10**4):
        cut = exact_test(model, image, time_limit=ticks, progress=False, **options)
        cut_low, cut_high = cut.confidence_interval()
        assert cut_low <= low + 1e-3 * abs(low)
        assert cut_high >= high - 1e-3 * abs(high)
        assert math.isnan(estimate := cut.estimate()) or estimate == pytest.approx(median, rel=1e-3)
        widths.append(cut_high - cut_low)
    assert widths[0] == math.inf
    assert widths[-1] == pytest.approx(high - low, rel=1e-3)


def test_a_result_pickles_stays_frozen_and_owns_its_image():
    proto, image, options = unet_case()
    expected = exact_test(proto, image, **options).confidence_interval()
    result = exact_test(proto, image, alpha=0.05, **options)
    image[:] = 0
    copy = pickle.loads(pickle.dumps(result))
    assert copy.to_dict() == result.to_dict()
    assert copy.confidence_interval() == pytest.approx(expected, rel=1e-3)
    assert result.confidence_interval() == copy.confidence_interval()
    with pytest.raises(dataclasses.FrozenInstanceError):
        copy.pvalue = 0
    with pytest.raises(ValueError, match="read-only"):
        copy.region[0] = True


def test_a_changed_model_file_is_not_searched(tmp_path):
    proto, image, options = unet_case()
    onnx.save(proto, path := tmp_path / "model.onnx")
    low, high = exact_test(path, image, **options).confidence_interval()
    result = exact_test(path, image, alpha=0.05, **options)
    onnx.save(small_unet(2), path)
    with pytest.warns(UserWarning, match="wider"):
        wide_low, wide_high = result.confidence_interval()
    assert wide_low <= low + 1e-3 < high - 1e-3 <= wide_high


def test_a_result_keeps_no_working_memory():
    def alive():
        gc.collect()
        return sum(type(item) in (Evaluator, Program) for item in gc.get_objects())

    proto, image, options = unet_case()
    before = alive()
    result = exact_test(proto, image, **options)
    result.confidence_interval()
    assert alive() <= before


def test_results_without_an_interval():
    empty = exact_test(blob_detector("Sigmoid"), np.zeros((8, 8)), sigma=1)
    assert np.isnan([*empty.confidence_interval(), empty.estimate()]).all()
    net, image = Net((1, 4)), np.array([3.0, 1.0, 0.0, 0.0])
    model = net.model(net.op("Identity", "image"))
    tied = exact_test(model, image, sigma=1, select=roitest.Threshold(1.0))
    assert tied.confidence_interval() == (-math.inf, math.inf)
    for level in (0, 1, 95, math.nan, "0.9"):
        with pytest.raises(roitest.OptionError, match="between 0 and 1"):
            tied.confidence_interval(level)
