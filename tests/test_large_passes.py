"""What the engine does only for large jobs must change nothing: threads, and packed tables."""

import itertools

import numpy as np
import pytest
from enclosures import evaluator_for
from networks import Net, deep_network, gated_network, small_unet

from roitest.engine.walker import Walker
from roitest.graph import tables


def use_threads(monkeypatch, count):
    monkeypatch.setattr("roitest.engine.evaluator.SHARE_COST", 100)
    monkeypatch.setattr("roitest.engine.evaluator.SLICE_COST", 200_000)
    monkeypatch.setattr("roitest.engine.evaluator.allowed_threads", lambda: count)


@pytest.mark.parametrize("threads", [2, 5])
@pytest.mark.parametrize("proto", [deep_network(6), gated_network(2)], ids=["deep", "gated"])
def test_threads_change_neither_the_bands_nor_the_work(monkeypatch, proto, threads):
    """The work decides the search's course."""
    alone = evaluator_for(proto, 0, (24, 24))
    expected = alone.bands(0.3, 2e-4)
    use_threads(monkeypatch, threads)
    with evaluator_for(proto, 0, (24, 24)) as evaluator:
        for passes in range(1, 4):
            assert np.array_equal(evaluator.bands(0.3, 2e-4), expected)
            assert evaluator.work == passes * alone.work


def test_a_pass_that_is_interrupted_leaves_the_next_one_whole(monkeypatch):
    expected = evaluator_for(deep_network(6), 0, (24, 24)).bands(0.3, 2e-4)
    use_threads(monkeypatch, 3)
    with evaluator_for(deep_network(6), 0, (24, 24)) as evaluator:
        calls = itertools.count()
        evaluator.checkpoint = lambda: 1 / next(calls)
        with pytest.raises(ZeroDivisionError):
            evaluator.bands(-2.0, 0.1)
        assert np.array_equal(evaluator.bands(0.3, 2e-4), expected)


def flattening_network():
    """Its dense layer's taps cut across rows, and its depthwise one is a SUM."""
    net = Net(seed=4)
    x = net.op("Relu", net.conv("image", 1, 6))
    x = net.op("Relu", net.op("Conv", x, net.weights(6, 1, 3, 3), group=6, pads=[1] * 4))
    rows = net.op("Reshape", net.op("Transpose", x, perm=[0, 2, 3, 1]), [-1, 8])
    return net.model(net.op("Sigmoid", net.op("MatMul", rows, net.weights(8, 2))))


@pytest.mark.parametrize(
    ("proto", "periods"),
    [(small_unet(), {1, 2}), (deep_network(3), {1}), (flattening_network(), {1})],
    ids=["unet", "deep", "flattening"],
)
def test_packed_tables_give_what_whole_ones_give(monkeypatch, proto, periods):
    def results():
        evaluator = evaluator_for(proto, 0, (4, 160))
        program, found = evaluator.program, [evaluator.values(), evaluator.bands(0.3, 0.01)]
        cone = evaluator.cone(program.outputs[[0, 170, 171, 500]])
        evaluator.run(cone, -0.2, 0.1)
        found += [cone.rows, evaluator.memory.reshape(3, -1)[:, program.outputs[[0, 170, 500]]]]
        walker = Walker(evaluator, origin=0.0)
        return program, [*found, walker.run(0.0, 0.1, 1e-9, 1e-13).end, walker.curves()]

    whole, expected = results()
    monkeypatch.setattr(tables, "LEAST_PACKED", 100)
    packed, found = results()
    assert periods <= set(packed.nodes["period"].tolist())
    assert packed.indices.size < whole.indices.size / 2
    assert all(itertools.starmap(np.array_equal, zip(found, expected, strict=True)))


def test_a_table_whose_taps_drift_across_nodes_or_lanes_is_left_whole():
    bases, widths, runs = np.array([0, 2, 1003]), np.array([1, 8, 8]), np.array([2])

    def is_packed(start, step):
        table = (start + step * np.arange(100, dtype=np.int32))[:, None]
        result = tables.packed(table, runs, bases, widths)
        assert np.array_equal(tables.whole(result), table)
        return isinstance(result, tables.PackedTable)

    assert is_packed(2, 8)
    assert is_packed(1900, -8)
    assert not is_packed(602, 8)
    assert not is_packed(2, 3)
