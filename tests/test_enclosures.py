"""Bands contain the true values, are exact without a switch, and shrink quadratically."""

import numpy as np
import pytest
from networks import Net, noise, random_network, small_unet

import roitest
from roitest.engine.evaluator import Evaluator
from roitest.engine.program import Program

SMOOTH = ["Sigmoid", "Tanh", "Erf", "Softplus", "Exp", "Elu", "Selu", "HardSwish", "Softsign"]
POWERS = ["Log", "Sqrt", "Pow", "Cube", "Reciprocal"]
OF_SEVERAL = ["Div", "Mul", "MatMul", "Softmax", "Norm", "Min", "ReduceMax"]


def evaluator_for(proto, seed):
    model, image = roitest.load_model(proto), noise(seed)[None]
    network = model.network(image.shape)
    (output,) = model.trace(network, image, tuple(network.outputs)).tensors.values()
    evaluator = Evaluator(Program(output), image.ravel())
    evaluator.line[1] = noise(seed + 100).ravel()
    return evaluator


def one_layer(kind, seed):
    net = Net(seed=seed, opset=18)
    x = net.conv(net.op("Relu", net.conv("image", 1, 3)), 3, 3)
    positive = net.op("Add", net.op("Abs", x), 0.3)
    forms = {
        "Log": lambda: net.op("Log", positive),
        "Sqrt": lambda: net.op("Sqrt", positive),
        "Pow": lambda: net.op("Pow", positive, 1.7),
        "Cube": lambda: net.op("Pow", x, 3.0),
        "Reciprocal": lambda: net.op("Reciprocal", x),
        "Div": lambda: net.op("Div", "image", net.op("Neg", positive)),
        "Mul": lambda: net.op("Mul", x, "image"),
        "MatMul": lambda: net.op("MatMul", x, positive),
        "Softmax": lambda: net.op("Softmax", x, axis=1),
        "Norm": lambda: net.op("InstanceNormalization", x, [1.0, 2.0, -1.0], [0.0, 1.0, 0.0]),
        "Min": lambda: net.op("Min", x, "image", 0.2),
        "ReduceMax": lambda: net.op("ReduceMax", x, [2]),
    }
    return net.model(forms[kind]() if kind in forms else net.op(kind, x))


def assert_encloses(evaluator, half_widths=(1e-4, 1e-3, 0.01, 0.05, 0.2, 3.0)):
    for half_width in half_widths:
        centre, slope, radius = evaluator.bands(0.3, half_width)
        known = np.isfinite(centre + slope + radius)
        assert known.mean() > 0.9 or half_width > 1e-3
        for tau in np.linspace(-1, 1, 21):
            truth = evaluator.values(0.3 + half_width * tau)
            slack = 1e-11 * (1 + np.abs(truth) + np.abs(centre))
            assert (np.abs(truth - centre - slope * tau) <= radius + slack)[known].all()


@pytest.mark.parametrize("seed", range(25))
def test_piecewise_linear_networks(seed):
    assert_encloses(evaluator_for(random_network(seed), seed))


@pytest.mark.parametrize("kind", [*SMOOTH, *POWERS, *OF_SEVERAL])
def test_each_rule(kind):
    for seed in range(3):
        assert_encloses(evaluator_for(one_layer(kind, seed), seed))


def test_no_gap_without_a_switch():
    assert not evaluator_for(small_unet(), 0).bands(0.0, 1e-9)[2].any()


@pytest.mark.parametrize("activation", ["Sigmoid", "Tanh", "Softplus"])
def test_smooth_gaps_shrink_with_the_square_of_the_width(activation):
    evaluator = evaluator_for(small_unet(activation=activation), 0)
    wide, narrow = (np.median(evaluator.bands(0.0, width)[2]) for width in (1e-5, 1e-6))
    assert wide / narrow == pytest.approx(100, rel=0.05)


def deep_network(depth, width=8):
    net = Net(seed=depth)
    x = net.conv("image", 1, width)
    for level in range(depth):
        y = net.conv(net.op("LeakyRelu" if level % 2 else "Relu", x), width, width)
        x = net.op("Sub", y, x) if level % 3 else net.op("Max", y, net.upsample(net.pool(x)))
    return net.model(x)


@pytest.mark.parametrize("width", [3, 8, 11])
def test_terms_enclose_and_keep_deep_bands_narrow(width):
    evaluator = evaluator_for(deep_network(12, width), 0)
    assert_encloses(evaluator, half_widths=np.geomspace(1e-4, 0.1, 12))
    centre, _, radius = evaluator.bands(0.3, 1e-3)
    # Through the weights' magnitudes alone, twelve layers would widen a band a billion times.
    assert 0 < radius.max() < 0.01 * np.abs(centre).max()


def test_running_out_of_room_for_terms_only_widens_bands(monkeypatch):
    monkeypatch.setattr("roitest.engine.workspace.MOST_TERM_VALUES", 400)
    assert_encloses(evaluator_for(deep_network(4), 0))
    monkeypatch.undo()
    monkeypatch.setattr("roitest.engine.workspace.MOST_ENTRIES", 20)
    assert_encloses(evaluator_for(deep_network(4), 0))


def test_threads_change_nothing(monkeypatch):
    expected = evaluator_for(deep_network(6), 0).bands(0.3, 2e-3)
    monkeypatch.setattr("roitest.engine.evaluator.SHARE_COST", 100)
    monkeypatch.setattr("roitest.engine.evaluator._allowed_threads", lambda: 3)
    with evaluator_for(deep_network(6), 0) as evaluator:
        assert np.array_equal(evaluator.bands(0.3, 2e-3), expected)


@pytest.mark.parametrize("seed", range(8))
def test_a_cone_gives_what_the_whole_pass_gives(seed):
    evaluator = evaluator_for(random_network(seed), seed)
    program, expected = evaluator.program, evaluator.bands(0.1, 0.05)
    for chosen in ([0], [27, 63], list(range(0, 64, 5))):
        evaluator.bands(-4.0, 1.0)  # leaves other values wherever the cone forgets a row
        cone = evaluator.cone(program.outputs[chosen])
        evaluator.run(cone, 0.1, 0.05)
        found = evaluator.memory.reshape(3, -1)[:, program.outputs[chosen]]
        assert np.array_equal(found, expected[:, chosen])
        assert cone.cost < program.everything.cost
