"""Bands and curves contain the true values, and are as narrow as their rules promise."""

import numpy as np
import pytest
from enclosures import TAUS, WIDTHS, assert_encloses, evaluator_for
from networks import Net, gated_network, noise, random_network, small_unet
from onnx import TensorProto
from plain_numpy import forward

from roitest.engine.evaluator import Evaluator
from roitest.engine.program import Program
from roitest.engine.walker import Walker
from roitest.graph import primitives
from roitest.graph.nodes import Graph, Kind
from roitest.graph.tensor import new_input

SMOOTH = ["Sigmoid", "Tanh", "Erf", "Softplus", "Exp", "Elu", "Selu", "HardSwish", "Softsign"]
POWERS = ["Log", "Sqrt", "Pow", "Cube", "Reciprocal"]
OF_SEVERAL = ["Div", "Mul", "MatMul", "Softmax", "Norm", "LayerNorm", "Min", "ReduceMax"]
FUSED = ["Relu6", "GatedByClip", "GatedByOther", "ScaledProduct", "Pool", "Mean"]
STEPS = ["Step", "Where"]
# A wide band can reach a pole or a negative root, where nothing is known.
PARTIAL = {"Log", "Sqrt", "Pow", "Reciprocal", "Div", "Softsign", "Softmax", "Norm", "LayerNorm"}


def one_layer(kind, seed):
    net = Net(seed=seed, opset=18)
    x = net.conv(net.op("Relu", net.conv("image", 1, 3)), 3, 3)
    positive = net.op("Add", net.op("Abs", x), 0.3)
    scales = np.array([2.0, -1.0, 0.5]).reshape(3, 1, 1)

    def gate():
        return net.op("Clip", net.op("Add", x, 0.3), 0.0, 0.7)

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
        "LayerNorm": lambda: net.op("LayerNormalization", x, np.linspace(-1, 2, 8)),
        "Step": lambda: net.op("Cast", net.op("Greater", x, "image"), to=TensorProto.FLOAT),
        "Where": lambda: net.op("Where", net.op("Greater", x, 0.1), "image", positive),
        "Relu6": lambda: net.op("Clip", x, 0.0, 0.4),
        "GatedByClip": lambda: net.op("Mul", net.op("Mul", gate(), x), -0.7),
        "GatedByOther": lambda: net.op("Mul", gate(), positive),
        "ScaledProduct": lambda: net.op("Relu", net.op("Mul", net.op("Mul", x, x), scales)),
        "Pool": lambda: net.op("Add", net.pool(x, "AveragePool"), 0.1),
        "Mean": lambda: net.op("GlobalAveragePool", net.op("Abs", net.conv(x, 3, 19))),
        "Min": lambda: net.op("Min", x, "image", 0.2),
        "ReduceMax": lambda: net.op("ReduceMax", x, [2]),
    }
    return net.model(forms[kind]() if kind in forms else net.op(kind, x))


@pytest.mark.parametrize("seed", range(25))
def test_piecewise_linear_networks(seed):
    assert_encloses(random_network(seed), seed)


@pytest.mark.parametrize("kind", [*SMOOTH, *POWERS, *OF_SEVERAL, *FUSED, *STEPS])
def test_each_rule(kind):
    for seed in range(3):
        proto = one_layer(kind, seed)
        if kind in PARTIAL:
            assert_encloses(proto, seed, WIDTHS[:3], least_known=0.9)
            assert_encloses(proto, seed, WIDTHS[3:5], least_known=0.1)
        else:
            assert_encloses(proto, seed)


def walk(proto, seed, stride, allowance, steps=4):
    """Successive steps, each checked against plain NumPy. Returns their ends and their radii."""
    evaluator = evaluator_for(proto, seed)
    walker, ends, radii = Walker(evaluator, origin=0.0), [0.3], []
    for _ in range(steps):
        start, shares = ends[-1], (TAUS + 1) / 2
        ends.append(walker.run(start, start + stride, allowance, rounding=1e-13).end)
        assert 0 < (ends[-1] - start) / stride <= 1 + 1e-9
        offsets = (start + (ends[-1] - start) * shares).reshape(-1, 1, 1, 1)
        truth = forward(proto, noise(seed) + offsets * noise(seed + 100)).reshape(len(TAUS), -1)
        slack = 1e-11 * (1 + np.abs(truth))
        radius, *coefficients = walker.curves()
        curve = np.polynomial.polynomial.polyval(shares, np.array(coefficients)).T
        assert not (np.abs(truth - curve) > radius + slack).any()
        centre, slope, width = evaluator.memory.reshape(3, -1)[:, evaluator.program.outputs]
        line = centre + slope * np.sign(stride) * TAUS[:, None]
        assert not (np.abs(truth - line) > width + slack).any()
        radii.append(radius)
    return np.array(ends), np.array(radii)


@pytest.mark.parametrize("kind", [*SMOOTH, *POWERS, *OF_SEVERAL, *FUSED, *STEPS])
def test_each_rule_on_curves(kind):
    """A large allowance lets switches pass, and a small one keeps the degree high."""
    proto = one_layer(kind, seed=1)
    for stride, allowance in ((0.3, 1e-30), (-0.05, 1e-9), (0.02, 1e-5), (-0.2, 1e-3)):
        _, radii = walk(proto, 1, stride, allowance)
        assert np.isfinite(radii).mean() >= (0.5 if kind in PARTIAL else 1.0)
    assert np.median(walk(proto, 1, 1e-3, 1e-30)[1]) < 1e-11  # a band has about 1e-6


@pytest.mark.parametrize("activation", ["Sigmoid", "Tanh", "Erf", "Softplus", "Exp"])
def test_a_series_remainder_holds_where_no_switch_shortens_the_step(activation):
    net = Net(seed=2)
    proto = net.model(net.op(activation, net.conv("image", 1, 3)))
    for stride in (0.05, 0.2, 0.5, 3.0):
        ends, radii = walk(proto, 0, stride, 0.0, steps=2)
        assert np.diff(ends) == pytest.approx(stride)
        assert np.isfinite(radii).all()


@pytest.mark.parametrize("seed", range(8))
def test_steps_through_a_piecewise_linear_network_are_exact(seed):
    assert not walk(random_network(seed), seed, (-1) ** seed, 0.0, steps=10)[1].any()
    walk(random_network(seed), seed, 0.5, 1e-5)


def test_steps_that_start_from_saved_curves_enclose_a_deep_gated_network():
    ends, radii = walk(gated_network(4), 0, 0.01, 1e-22, steps=25)
    assert np.diff(ends).min() < 1e-3
    assert radii.max() < 1e-6


@pytest.mark.parametrize(("kind", "is_fused"), [("GatedByClip", True), ("GatedByOther", False)])
def test_only_a_value_gated_by_its_own_clip_is_a_hard_swish(kind, is_fused):
    kinds = evaluator_for(one_layer(kind, 0), 0).program.nodes["kind"]
    assert (Kind.HARD_SWISH in kinds) == is_fused


def test_a_step_is_exact_unless_it_may_switch():
    centre, slope, radius = evaluator_for(one_layer("Step", 0), 0).bands(0.3, 0.05)
    assert set(zip(centre, slope, radius.round(9), strict=True)) == {
        (0, 0, 0),
        (1, 0, 0),
        (0.5, 0, 0.5),
    }


@pytest.mark.parametrize("lanes", [1, 3, 11])
@pytest.mark.parametrize("half_width", [1e-3, 0.3, 5.0])
def test_a_variance_holds_for_every_error_within_its_taps_bands(lanes, half_width):
    """Not only for the errors that these taps happen to have."""
    rng, count = np.random.default_rng(lanes), 6
    taps = primitives.rectify(new_input(Graph(), (lanes, count), channel_axis=0), leak=-1.0)
    image, direction = rng.standard_normal((2, lanes * count))

    def bands(tensor):
        evaluator = Evaluator(Program(tensor), image)
        evaluator.line[1] = direction
        return evaluator.bands(0.0, half_width).reshape(3, *tensor.shape)

    centres, slopes, radii = bands(taps)
    centre, slope, radius = bands(primitives.variance(taps))
    corners = np.indices([3] * count).reshape(count, -1).T[:, None] - 1
    departures = [
        (centres + slopes * tau + radii * corners).var(axis=-1) - centre - slope * tau
        for tau in TAUS
    ]
    worst = np.abs(departures).max(axis=(0, 1))
    assert (worst <= radius + 1e-13).all()
    assert (radius <= 2 * worst).all()


def test_a_variance_keeps_its_digits_far_from_zero():
    values = noise(0).ravel()
    variance = primitives.variance(new_input(Graph(), (1, 64), None))
    assert Evaluator(Program(variance), values + 1e8).values() == pytest.approx(values.var())


def test_no_gap_without_a_switch():
    assert not evaluator_for(small_unet(), 0).bands(0.0, 1e-9)[2].any()


@pytest.mark.parametrize("activation", ["Sigmoid", "Tanh", "Softplus"])
def test_smooth_gaps_shrink_with_the_square_of_the_width(activation):
    evaluator = evaluator_for(small_unet(activation=activation), 0)
    wide, narrow = (np.median(evaluator.bands(0.0, width)[2]) for width in (1e-5, 1e-6))
    assert wide / narrow == pytest.approx(100, rel=0.05)


@pytest.mark.parametrize(("width", "size"), [(8, 3), (32, 5), (37, 3)])
def test_a_depthwise_convolution_is_one_with_a_diagonal_kernel(width, size):
    """Wide ones keep their windows in registers. The oracle gets the full kernel."""

    def network(is_depthwise):
        net = Net(seed=width)
        x, kernel = net.op("Relu", net.conv("image", 1, width)), net.weights(width, 1, size, size)
        groups = {"group": width} if is_depthwise else {}
        kernel = kernel if is_depthwise else kernel * np.eye(width)[..., None, None]
        return net.model(net.op("Conv", x, kernel, np.ones(width), pads=[size // 2] * 4, **groups))

    assert_encloses(network(True), oracle=network(False))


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


@pytest.mark.parametrize("half_width", [50.0, 300.0, 1e3])
@pytest.mark.parametrize("inner", ["Exp", "Square"])
def test_a_very_wide_band_keeps_the_edge_at_which_its_values_lie(inner, half_width):
    """Rounding at the band's own size must not put it wholly above a ceiling."""
    net = Net()
    steep = net.op("Mul", "image", 1e8)
    x = net.op("Exp", "image") if inner == "Exp" else net.op("Mul", steep, steep)
    evaluator = evaluator_for(net.model(net.op("Clip", x, 0.0, 6.0)), 0)
    evaluator.line[:] = [[0.0], [1.0]]
    centre, _, radius = evaluator.bands(0, half_width)
    assert not (centre - radius > (1.0 if inner == "Exp" else 0.0)).any()


def test_a_logarithm_whose_curvature_underflows_is_enclosed():
    net = Net()
    evaluator = evaluator_for(net.model(net.op("Log", net.op("Exp", "image"))), 0)
    evaluator.line[:] = [[0.0], [1.0]]
    centre, slope, radius = evaluator.bands(356.0, 0.1)[:, 0]
    assert (np.abs(356 + 0.1 * TAUS - centre - slope * TAUS) <= radius + 1e-12).all()
