"""Odd but valid graphs against onnxruntime, and broken ones against our promise to refuse."""

import pickle

import numpy as np
import onnx
import pytest
from networks import Net, noise, random_network, runtime, small_unet
from onnx import TensorProto, helper

import roitest


def assert_agrees(net, output):
    proto, image = net.model(output), net.rng.standard_normal(net.inputs["image"])
    expected, ours = runtime(proto)(image), roitest.load_model(proto).engine_pass(image)
    assert ours.shape == expected.shape
    np.testing.assert_allclose(ours, expected, atol=1e-4, rtol=1e-4)


def random_net(seed, channels=None, rank=None, opset=19):
    rng = np.random.default_rng(seed)
    space = rng.integers(7, 11, rank or rng.integers(1, 4)).tolist()
    return Net((1, channels or int(rng.choice([1, 2, 6, 18])), *space), seed, opset), len(space)


def window(rng, rank, most_padding):
    kernel = rng.integers(1, 4, rank)
    options = {"kernel_shape": kernel.tolist(), "strides": rng.integers(1, 4, rank).tolist()}
    if rng.random() < 0.3:
        # onnxruntime takes no dilation here, and crops where the stride passes the kernel.
        strides = np.minimum(options["strides"], kernel).tolist()
        return options | {
            "auto_pad": str(rng.choice(["SAME_UPPER", "SAME_LOWER", "VALID"])),
            "strides": strides,
        }
    pads = rng.integers(0, np.tile(most_padding(kernel), 2) + 1)
    return options | {"pads": pads.tolist(), "dilations": rng.integers(1, 3, rank).tolist()}


@pytest.mark.parametrize("seed", range(60))
@pytest.mark.parametrize("kind", ["Conv", "ConvTranspose"])
def test_convolutions(kind, seed):
    net, rank = random_net(seed)
    rng, inputs = net.rng, net.inputs["image"][1]
    group = int(rng.choice([g for g in (1, 1, 2, 3, inputs) if inputs % g == 0]))
    outputs, options = (
        group * int(rng.choice([1, 2, 9])),
        window(rng, rank, lambda k: np.minimum(k, 2)),
    )
    channels = (outputs, inputs // group) if kind == "Conv" else (inputs, outputs // group)
    if kind == "ConvTranspose" and "pads" in options:
        options["output_padding"] = rng.integers(0, options["strides"]).tolist()
    kernel = net.weights(*channels, *options["kernel_shape"], fan_in=20)
    y = net.op(kind, "image", kernel, net.weights(outputs), group=group, **options)
    assert_agrees(net, net.op("LeakyRelu", y, alpha=float(rng.choice([-0.5, 0.1, 2.0]))))


@pytest.mark.parametrize("seed", range(60))
@pytest.mark.parametrize("kind", ["MaxPool", "AveragePool"])
def test_pools(kind, seed):
    net, rank = random_net(seed)
    options = window(net.rng, rank, lambda kernel: kernel - 1)
    if "pads" in options:
        options["ceil_mode"] = seed % 2
    if kind == "AveragePool":
        options["count_include_pad"] = seed // 2 % 2
    assert_agrees(net, net.op(kind, net.op("Sub", "image", 3.0), **options))


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize(
    "rule",
    ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"],
)
def test_resizing(mode, rule):
    for seed in range(24):
        net, _ = random_net(seed, channels=2, rank=2)
        rounding = ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"][seed % 4]
        scales = [1.0, 1.0, *net.rng.choice([0.5, 0.7, 1.5, 2.0, 3.0], 2)]
        target = [scales] if seed % 3 else ["", [1, 2, *net.rng.integers(2, 25, 2)]]
        options = {"mode": mode, "coordinate_transformation_mode": rule, "nearest_mode": rounding}
        assert_agrees(net, net.op("Resize", "image", "", *target, **options))


@pytest.mark.parametrize("seed", range(150))
def test_chains_of_layout_changes_and_arithmetic(seed):
    """Addresses get shuffled, repeated and mixed with constants before each computation."""
    net, _ = random_net(seed, channels=3 + seed % 8, rank=2)
    rng, shape = net.rng, net.inputs["image"]
    x = net.conv("image", shape[1], shape[1])
    for _ in range(7):
        axis = int(rng.integers(1, 4))
        broadcast = [n if rng.random() < 0.4 else 1 for n in shape]
        pads = np.zeros(8, int)
        pads[[axis, axis + 4]] = rng.integers(-1, 3), rng.integers(0, 3)
        steps = [
            ("Transpose", [x], {"perm": [0, *(rng.permutation(3) + 1).tolist()]}),
            ("Concat", [x, net.op("Relu", x)], {"axis": axis}),
            ("Concat", [net.weights(*shape), x], {"axis": axis}),
            ("Gather", [x, rng.integers(-shape[axis], shape[axis], 5)], {"axis": axis}),
            ("Slice", [x, [-1], [-99], [axis], [-1]], {}),
            ("Pad", [x, pads, float(rng.choice([0, 0.5]))], {}),
            ("Pad", [x, pads.clip(0, 1)], {"mode": str(rng.choice(["edge", "reflect", "wrap"]))}),
            ("Where", [rng.random(broadcast) < 0.5, x, net.weights(*broadcast)], {}),
            ("Reshape", [x, [1, shape[2], shape[3], shape[1]]], {}),
            (
                str(rng.choice(["Add", "Sub", "Mul", "Max", "PRelu"])),
                [x, net.weights(*broadcast)],
                {},
            ),
            ("Sub", [x, net.op(rng.choice(["ReduceMean", "ReduceMax"]), x, [axis])], {}),
            ("MatMul", [x, net.weights(shape[3], 9, fan_in=9)], {}),
            ("MatMul", [net.weights(shape[1], 4, shape[2], fan_in=9), x], {}),
            ("Conv", [x, net.weights(10, shape[1], 1, 1, fan_in=9)], {}),
            (str(rng.choice(["Relu", "Abs", "Tanh", "Neg"])), [x], {}),
            ("Softmax", [x], {"axis": axis}),
        ]
        kind, inputs, attributes = steps[rng.integers(len(steps))]
        x = net.op(kind, *inputs, **attributes)
        shape = runtime(net.model(x))(np.zeros(net.inputs["image"])).shape
    assert_agrees(net, x)


@pytest.mark.parametrize(
    "equation",
    ["bchw,oc->bohw", "bchw,bcij->bhwij", "bchw,hw->bc", "...w,ow->...o", "bchh->bch", "bchw,c,w"],
)
def test_einsum(equation):
    net = Net((1, 3, 4, 4))
    sizes = {"o": 5, "c": 3, "h": 4, "w": 4}
    labels = equation.partition("->")[0].split(",")[1:]
    others = ["image" if "b" in label else net.weights(*map(sizes.get, label)) for label in labels]
    assert_agrees(net, net.op("Einsum", "image", *others, equation=equation))


def body(net, start, inputs, outputs):
    """The nodes written since `start`, moved into a subgraph."""
    nodes, net.nodes[start:] = net.nodes[start:], []
    return helper.make_graph(
        nodes, "body", inputs, [*map(helper.make_empty_tensor_value_info, outputs)]
    )


def test_a_loop_unrolls():
    net = Net((1, 2, 5, 5))
    step = net.op("Relu", net.op("Add", net.conv("state", 2, 2), "image"))
    going = net.op("Less", "turn", 2)
    row = net.op("Gather", step, "turn", axis=2)
    inputs = [
        helper.make_tensor_value_info("turn", TensorProto.INT64, []),
        helper.make_tensor_value_info("going", TensorProto.BOOL, []),
        helper.make_tensor_value_info("state", TensorProto.FLOAT, None),
    ]
    graph = body(net, 0, inputs, [going, step, row])
    start = [net.constant(9), net.constant(True), net.constant(np.zeros((1, 2, 5, 5)))]
    net.nodes.append(helper.make_node("Loop", start, ["last", "rows"], body=graph))
    assert_agrees(net, "last")
    assert_agrees(net, "rows")


def branching(on_shape):
    net = Net()
    value = net.op("Size", "image") if on_shape else net.op("ReduceMean", "image", keepdims=0)
    condition = net.op("Greater", value, 50 if on_shape else 0.0)
    branches = {
        f"{name}_branch": body(net, 2, [], [net.op(kind, "image", out=name)])
        for name, kind in (("then", "Relu"), ("else", "Neg"))
    }
    return net.model(net.op("If", condition, **branches))


def test_a_branch_on_the_shape_folds_and_one_on_the_image_is_refused():
    model = roitest.load_model(branching(on_shape=True))
    assert np.array_equal(model.engine_pass(noise(0))[0, 0], noise(0).clip(0))
    assert np.array_equal(model.engine_pass(noise(0, (4, 4)))[0, 0], -noise(0, (4, 4)))
    with pytest.raises(roitest.UnsupportedModelError, match="condition depends on the image"):
        roitest.load_model(branching(on_shape=False), strict=True)


def test_sequences_and_idle_nan_guards():
    net = Net((1, 3, 4, 4))
    parts = net.op("SplitToSequence", "image", axis=1, keepdims=0)
    last = net.op("SequenceAt", parts, net.op("Sub", net.op("SequenceLength", parts), 1))
    guarded = net.op("Where", net.op("IsNaN", last), 0.0, last)
    first = net.op("SequenceAt", net.op("SequenceConstruct", net.op("Relu", last), guarded), 0)
    items = net.op("SequenceInsert", net.op("SequenceEmpty"), guarded)
    assert_agrees(
        net,
        net.op("ConcatFromSequence", net.op("SequenceInsert", items, first, 0), axis=1, new_axis=1),
    )


@pytest.mark.parametrize("source", ["Sqrt", "Log"])
@pytest.mark.parametrize("reader", ["Where", "Cast", "Not"])
def test_a_nan_guard_is_unknown_where_it_fires(source, reader):
    net = Net((1, 3))
    fires = net.op("IsNaN", net.op(source, "image"))
    readers = {
        "Where": lambda: net.op("Where", fires, 5.0, "image"),
        "Cast": lambda: net.op("Add", "image", net.op("Cast", fires, to=TensorProto.FLOAT)),
        "Not": lambda: net.op("Where", net.op("Not", fires), "image", 5.0),
    }
    proto = net.model(readers[reader]())
    with pytest.raises(roitest.ImageError, match="NaN"):
        roitest.load_model(proto).engine_pass([1.0, -2.0, 3.0])
    model = roitest.load_model(proto)
    assert np.array_equal(model.engine_pass([1.0, 2.0, 3.0]), [[1, 2, 3]])
    assert np.array_equal(model.engine_pass([1.0, -2.0, 3.0]), [[1, np.nan, 3]], equal_nan=True)


@pytest.mark.parametrize(
    ("kind", "constant"),
    [("Mul", 0.0), ("Max", 9.0), ("Min", -9.0), ("Greater", 0.0), ("Pow", 0.0)],
)
def test_no_operator_hides_a_nan(kind, constant):
    net = Net((1, 2))
    hidden = net.op(kind, net.op("Neg", net.op("Sqrt", "image")), constant)
    model = roitest.load_model(net.model(net.op("Cast", hidden, to=TensorProto.FLOAT)))
    assert np.isfinite(model.engine_pass([1.0, 2.0])).all()
    assert np.isnan(model.engine_pass([1.0, -2.0])).tolist() == [[False, True]]


@pytest.mark.parametrize("opset", [9, 13, 18])
@pytest.mark.parametrize("offset", [32_768.0, 1e7])
def test_scaling_keeps_its_digits_far_from_zero(offset, opset):
    net, image = Net(opset=opset), offset + noise(0, (64, 64))
    proto = net.model(net.conv("image", 1, 1))
    for scaling, scaled in (
        (roitest.ZScoreScaling(), (image - image.mean()) / image.std()),
        (roitest.MinMaxScaling(), (image - image.min()) / np.ptp(image)),
        (roitest.FixedScaling(offset + 0.3, 2.0), (image - offset - 0.3) / 2),
    ):
        model, expected = roitest.load_model(proto, scaling=scaling), runtime(proto)(scaled)
        network = model.network(image[None].shape)
        np.testing.assert_allclose(model.engine_pass(image), expected, atol=1e-5)
        np.testing.assert_allclose(
            network.run(image[None], network.outputs)[0], expected, atol=1e-5
        )


def test_layer_norm_as_tf2onnx_writes_it():
    net = Net((1, 6, 4, 1))
    mean = net.op("ReduceMean", "image", axes=[0, 2, 3], keepdims=0)
    variance = net.op("ReduceMean", net.op("Mul", "image", "image"), axes=[0, 2, 3], keepdims=0)
    assert_agrees(
        net, net.op("BatchNormalization", "image", net.weights(6), net.weights(6), mean, variance)
    )


def damage(proto, rng):
    node = proto.graph.node[rng.integers(len(proto.graph.node))]
    weights = proto.graph.initializer[rng.integers(len(proto.graph.initializer))]
    match rng.integers(9):
        case 0:
            proto.graph.node.remove(node)
        case 1:
            node.op_type = str(
                rng.choice(["Conv", "Add", "Resize", "Loop", "If", "Reshape", "Nonsense"])
            )
        case 2:
            del node.input[rng.integers(len(node.input)) :]
        case 3:
            node.input[0] = node.output[0]
        case 4:
            weights.raw_data = weights.raw_data[:-4]
        case 5:
            weights.dims[0] += 1
        case 6:
            weights.raw_data = np.full(len(weights.raw_data) // 4, np.nan, "f4").tobytes()
        case 7:
            for attribute in node.attribute:
                attribute.ints[:] = rng.choice([-1, 0, 3, 2**40], rng.integers(1, 5)).tolist()
        case 8:
            data = bytearray(proto.SerializeToString())
            data[rng.integers(len(data))] ^= 1 << rng.integers(8)
            return bytes(data)
    return proto.SerializeToString()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("block", range(4))
def test_a_damaged_model_is_refused_or_right(block, tmp_path):
    path, refused = tmp_path / "model.onnx", 0
    for seed in range(100 * block, 100 * block + 100):
        path.write_bytes(damage(random_network(seed), np.random.default_rng(seed)))
        try:
            ours = roitest.load_model(path).engine_pass(noise(0))
        except roitest.RoitestError:
            refused += 1
            continue
        expected = runtime(onnx.load(path))(noise(0))
        np.testing.assert_allclose(ours, expected, atol=1e-3 * np.abs(expected).max())
    assert refused > 50


def test_a_model_that_never_stops_looping_is_refused(monkeypatch):
    monkeypatch.setattr("roitest.frontend.lowering.MAX_GRAPH_NODES", 300)
    net = Net((1, 1, 2, 2))
    inputs = [
        helper.make_tensor_value_info("turn", TensorProto.INT64, []),
        helper.make_tensor_value_info("going", TensorProto.BOOL, []),
        helper.make_tensor_value_info("state", TensorProto.FLOAT, None),
    ]
    graph = body(net, 0, inputs, [net.op("Identity", "going"), net.op("Relu", "state")])
    with pytest.raises(roitest.LimitError, match="loops unrolled"):
        roitest.load_model(net.model(net.op("Loop", "", True, "image", body=graph)))(
            np.ones((2, 2))
        )


def test_the_callers_proto_is_left_alone():
    proto = small_unet()
    before = proto.SerializeToString()
    roitest.load_model(proto, output="skip", scaling=roitest.ZScoreScaling())(noise(0))
    assert proto.SerializeToString() == before


def test_a_pickled_model_outlives_its_file(tmp_path):
    onnx.save(small_unet(), tmp_path / "model.onnx")
    model = roitest.load_model(tmp_path / "model.onnx")
    expected, stored = model(noise(0)), pickle.dumps(model)
    (tmp_path / "model.onnx").unlink()
    assert np.array_equal(pickle.loads(stored)(noise(0)), expected)
