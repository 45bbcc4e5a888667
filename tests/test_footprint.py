"""The estimate of a job's size, against counts by hand and against the memory really taken."""

import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from networks import Net, blob_detector, classifier, noise, small_unet

import roitest
from roitest.engine.evaluator import Evaluator
from roitest.engine.program import Program
from roitest.frontend.footprint import footprint
from roitest.frontend.trace import trace_network


def network_of(proto, shape, **options):
    return roitest.load_model(proto, strict=False, **options).network(shape)


def footprint_of(proto, shape=(1, 8, 8), **options):
    return footprint(network_of(proto, shape, **options), shape)


def volume_unet():
    net = Net((1, 4, "d", "h", "w"))
    skip = net.op(
        "Relu", net.conv(net.op("Relu", net.conv("image", 4, 16, rank=3)), 16, 16, rank=3)
    )
    low = net.conv(net.op("MaxPool", skip, kernel_shape=[2] * 3, strides=[2] * 3), 16, 32, rank=3)
    # A size that is computed from a shape, as exporters write it.
    size = net.op("Concat", [1, 32], net.op("Shape", skip, start=2), axis=0)
    joined = net.op("Concat", net.op("Resize", low, "", "", size), skip, axis=1)
    return net.model(net.conv(net.op("Relu", net.conv(joined, 48, 16, rank=3)), 16, 1, rank=3))


def test_counts():
    found = footprint_of(volume_unet(), (4, 20, 20, 10))
    convolutions = 27 * (4 * 16 + 16 * 16 + 16 * 32 // 8 + 48 * 16 + 16)
    rectifiers_and_pool = 4 * 16
    assert found.multiply_adds == 4000 * (convolutions + rectifiers_and_pool)
    assert (found.depth, found.is_piecewise_linear, found.has_global_layers) == (5, True, False)


def channels_last(net, x):
    return net.op("Transpose", x, perm=[0, 2, 3, 1])


def tokens(net, x):
    return net.op("Reshape", channels_last(net, x), [1, -1, 4])


@pytest.mark.parametrize(
    ("ending", "is_piecewise_linear", "has_global_layers"),
    [
        (lambda net, x: net.op("Div", net.op("Mul", x, 2.0), 3.0), True, False),
        (lambda net, x: channels_last(net, net.op("Softmax", x, axis=1)), True, False),
        (lambda net, x: net.conv(net.op("Sigmoid", x), 4, 1), False, False),
        (lambda net, x: net.op("Mul", x, x), False, False),
        (lambda net, x: net.op("Floor", x), False, False),
        (lambda net, x: net.op("ReduceMax", x, axes=[1]), True, False),
        (lambda net, x: net.op("ReduceMean", x, axes=[-1, -2]), True, True),
        (lambda net, x: net.op("InstanceNormalization", x, np.ones(4), np.ones(4)), False, True),
        (lambda net, x: net.op("LayerNormalization", tokens(net, x), np.ones(4)), False, False),
        (lambda net, x: net.op("LayerNormalization", x, np.ones(8)), False, True),
        (lambda net, x: net.op("Softmax", tokens(net, x), axis=1), True, True),
        (lambda net, x: net.op("MatMul", tokens(net, x), np.ones((4, 2))), True, False),
        (lambda net, x: net.op("MatMul", net.op("Flatten", x), np.ones((256, 2))), True, True),
        (lambda net, x: net.op("MatMul", x, x), False, True),
        (lambda net, x: net.op("Cast", net.op("NonZero", x), to=1), False, False),
    ],
)
def test_kinds_of_layers(ending, is_piecewise_linear, has_global_layers):
    net = Net()
    found = footprint_of(net.model(ending(net, net.conv("image", 1, 4))))
    assert found.is_piecewise_linear == is_piecewise_linear
    assert found.has_global_layers == has_global_layers


def test_heads_and_scalings():
    assert footprint_of(blob_detector("Sigmoid")).is_piecewise_linear
    assert footprint_of(classifier(3)[0]).has_global_layers
    assert footprint_of(small_unet(), scaling=roitest.ZScoreScaling()).has_global_layers
    assert footprint_of(small_unet(), scaling=roitest.FixedScaling(1, 2)).is_piecewise_linear


def traced_peak(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_the_estimate_is_near_the_memory_taken():
    proto, image = volume_unet(), noise(0, (4, 32, 32, 32))
    network = network_of(proto, image.shape)
    roitest.load_model(proto)(image[:, :2, :2, :2])  # loads the kernels
    mapped = []

    def one_pass():
        (scores,) = trace_network(network, image, network.outputs).tensors.values()
        evaluator = Evaluator(Program(scores), image.ravel())
        evaluator.bands(0.0, 1.0)
        mapped.append(evaluator.memory.nbytes)  # which tracemalloc does not see

    taken = traced_peak(one_pass) + mapped[0]
    assert 0.5 < footprint(network, image.shape).bytes / taken < 2


def test_a_job_that_cannot_fit_is_refused_before_it_takes_memory():
    image = np.broadcast_to(0.0, (4, 240, 240, 154))
    network = network_of(volume_unet(), image.shape)

    def refused():
        with pytest.raises(roitest.LimitError, match="default method takes any model"):
            trace_network(network, image, network.outputs)

    assert traced_peak(refused) < 10e6


def test_it_imports_no_engine():
    code = "import sys, roitest.frontend.footprint; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"numba", "roitest.engine"} & set(modules)
