"""Terms describe each row as a polyline, which must follow the true values to within its rest."""

import numpy as np
import pytest
from enclosures import assert_encloses, evaluator_for
from networks import Net, deep_network, gated_network, noise, small_unet
from plain_numpy import forward

from roitest.engine import terms

TAUS = np.linspace(-1, 1, 151)


def polylines(evaluator):
    """The outputs' values at `TAUS`, by the definition of a term, and their rests."""
    program, workspace = evaluator.program, evaluator._workspace
    handles, entries, kinks = workspace.term_arrays[0][:3]
    centres, slopes, _ = evaluator.memory.reshape(3, -1)
    values, lines, rests = workspace.memory[2 * program.plane :], [], []
    for address in program.outputs:
        count, shift, length, _, *names = entries[handles[address] :][:600]
        line = centres[address] + slopes[address] * TAUS
        for slot, name in enumerate(names[:count], start=1):
            tent = np.interp(TAUS, [-1, kinks[2 * name], 1], [1, -1, 1])
            shape = 2 * TAUS**2 - 1 if name == terms.PARABOLA else tent
            line = line + values[address + shift + slot * length] * shape
        lines.append(line)
        rests.append(values[address + shift])
    return np.array(lines).T, np.array(rests)


def misses_and_rests(proto, grid, half_width):
    """With every node on this one grid, so that the outputs keep their terms."""
    evaluator = evaluator_for(proto, 0)
    nodes = evaluator.program.nodes
    nodes["halvings"], evaluator.grid = 0, grid
    radii = evaluator.bands(0.3, half_width)[2]
    lines, rests = polylines(evaluator)
    images = noise(0) + (0.3 + half_width * TAUS).reshape(-1, 1, 1, 1) * noise(100)
    truth = forward(proto, images).reshape(len(TAUS), -1)
    misses = np.abs(truth - lines).max(axis=0)
    assert (misses <= rests + 1e-11 * (1 + np.abs(truth).max())).all()
    return misses, rests, radii


@pytest.fixture
def roomy(monkeypatch):
    """The plan gives each node room for the finest grid."""
    monkeypatch.setattr("roitest.engine.term_plan.FULL_WIDENING", 1.0)


def mixed_network(width):
    """Taps that start within a row, and every kind of rectifier and maximum."""
    net = Net(seed=width, opset=18)
    x = net.op("Clip", net.conv("image", 1, width), 0.0, 0.8)
    x = net.op("Concat", net.op("Abs", net.conv(x, width, width)), x, "image", axis=1)
    x = net.op("LeakyRelu", net.conv(x, 2 * width + 1, width))
    x = net.op("Sub", net.op("Min", x, "image"), net.op("ReduceMax", x, [2, 3]))
    return net.model(net.op("Max", net.conv(x, width, width), net.op("ReduceMax", x, [1])))


def normalised_network(activation):
    net = Net(seed=3)
    x = "image"
    for inputs in (1, 9, 9):
        x = net.op("InstanceNormalization", net.conv(x, inputs, 9), np.ones(9), np.zeros(9))
        x = net.op(activation, x)
    return net.model(net.conv(x, 9, 2))


@pytest.mark.parametrize("width", [1, 3, 8, 17, 40, 70])
def test_polylines_are_exact_while_their_kinks_are_few(roomy, width):
    _, rests, radii = misses_and_rests(mixed_network(width), 256, 0.02 / width)
    assert radii.max() > 1e-6
    assert not rests.any()


@pytest.mark.parametrize("half_width", [0.01, 0.3, 5.0])
@pytest.mark.parametrize(
    "proto",
    [
        *(mixed_network(3), mixed_network(17), deep_network(4), small_unet(width=9)),
        *(gated_network(1), normalised_network("Relu"), normalised_network("Softplus")),
    ],
    ids=["narrow", "wide", "deep", "unet", "gated", "norm", "smooth norm"],
)
def test_polylines_hold_on_every_grid(roomy, proto, half_width):
    is_smooth = any(node.op_type == "InstanceNormalization" for node in proto.graph.node)
    for grid in (1, 2, 8, 64):
        misses_and_rests(proto, grid, half_width / 100 if is_smooth else half_width)


def test_a_finer_grid_leaves_less_to_the_rest(roomy):
    coarse, fine = (misses_and_rests(deep_network(4), grid, 0.1)[1].mean() for grid in (4, 32))
    assert 0 < fine < coarse / 20


@pytest.mark.parametrize("activation", ["Sigmoid", "Tanh", "Softplus"])
def test_the_parabola_leaves_a_rest_of_third_order(roomy, activation):
    proto = normalised_network(activation)
    wide, narrow = (np.median(misses_and_rests(proto, 8, half)[1]) for half in (1e-3, 1e-4))
    assert wide / narrow == pytest.approx(1000, rel=0.1)


def test_many_kinks_at_one_place(roomy):
    evaluator = evaluator_for(deep_network(3), 0)
    evaluator.line[:] = [[0.0], [1.0]]
    centre, slope, radius = evaluator.bands(0.0, 2.0)
    truth = forward(deep_network(3), 2 * TAUS.reshape(-1, 1, 1, 1) * np.ones((8, 8)))
    misses = np.abs(truth.reshape(len(TAUS), -1) - centre - slope * TAUS[:, None])
    assert (misses <= radius + 1e-11).all()


@pytest.mark.parametrize("width", [3, 8, 11])
def test_terms_keep_deep_bands_narrow(width):
    evaluator = evaluator_for(deep_network(12, width), 0)
    assert_encloses(deep_network(12, width), half_widths=np.geomspace(1e-4, 0.1, 12))
    centre, _, radius = evaluator.bands(0.3, 1e-3)
    # Through the weights' magnitudes alone, twelve layers would widen a band a billion times.
    assert 0 < radius.max() < 0.01 * np.abs(centre).max()


@pytest.mark.parametrize(
    ("limit", "value"),
    [
        ("term_plan.MOST_TERM_VALUES", 4000),
        ("workspace.MOST_ENTRIES", 20),
        ("workspace.MOST_KINKS", 3),
    ],
)
def test_running_out_of_room_leaves_bands_true(monkeypatch, limit, value):
    usual = evaluator_for(deep_network(4), 0).bands(0.3, 0.01)[2].mean()
    monkeypatch.setattr(f"roitest.engine.{limit}", value)
    assert evaluator_for(deep_network(4), 0).bands(0.3, 0.01)[2].mean() != usual
    assert_encloses(deep_network(4))
    assert_encloses(gated_network(1), half_widths=(1e-3, 0.05))


def test_serial_numbers_start_again_before_they_overflow():
    evaluator = evaluator_for(deep_network(4), 0)
    expected, workspace = evaluator.bands(0.3, 0.01), evaluator._workspace
    workspace._drafts, workspace._targets[0, 0] = terms.MOST_DRAFTS, 2**63 - 2**31
    assert np.array_equal(evaluator.bands(0.3, 0.01), expected)
