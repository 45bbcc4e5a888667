"""Small seeded ONNX networks, built without PyTorch."""

import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper


class Net:
    """Writes a graph node by node. Arrays among a node's inputs become constants."""

    def __init__(self, shape=(1, 1, "h", "w"), seed=0, opset=17):
        self.rng = np.random.default_rng(seed)
        self.inputs = {"image": shape}
        self.nodes, self.constants, self.opset = [], [], opset

    def op(self, kind, *inputs, out=None, **attributes):
        out = out or f"{kind.lower()}{len(self.nodes)}"
        names = [x if isinstance(x, str) else self.constant(x) for x in inputs]
        self.nodes.append(helper.make_node(kind, names, [out], **attributes))
        return out

    def constant(self, values):
        array = np.asarray(values)
        array = array.astype(np.float32) if array.dtype.kind == "f" else array
        self.constants.append(numpy_helper.from_array(array, f"constant{len(self.constants)}"))
        return self.constants[-1].name

    def weights(self, *shape, fan_in=1):
        return self.rng.standard_normal(shape) * np.sqrt(2 / fan_in)

    def conv(self, x, inputs, outputs, size=3, rank=2, **attributes):
        kernel = self.weights(outputs, inputs, *[size] * rank, fan_in=inputs * size**rank)
        attributes.setdefault("pads", [size // 2] * 2 * rank)
        return self.op("Conv", x, kernel, 0.1 * self.weights(outputs), **attributes)

    def pool(self, x, kind="MaxPool"):
        return self.op(kind, x, kernel_shape=[2, 2], strides=[2, 2])

    def upsample(self, x, mode="nearest"):
        return self.op("Resize", x, "", [1.0, 1.0, 2.0, 2.0], mode=mode)

    def model(self, *outputs):
        graph = helper.make_graph(
            self.nodes,
            "test",
            [
                helper.make_tensor_value_info(n, TensorProto.FLOAT, s)
                for n, s in self.inputs.items()
            ],
            [helper.make_tensor_value_info(n, TensorProto.FLOAT, None) for n in outputs],
            self.constants,
        )
        opsets = [helper.make_opsetid("", self.opset)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def paper_network(seed=0):
    """The paper's layout: convolution, max-pool, upsampling, convolution."""
    net = Net(seed=seed)
    return net.model(net.conv(net.upsample(net.pool(net.conv("image", 1, 4))), 4, 1))


def blob_detector(head=None):
    """Marks bright patches, as a trained network would: smooth, rectify, smooth, less 0.35."""
    net = Net()
    box = np.full((1, 1, 3, 3), 1 / 9)
    hidden = net.op("Relu", net.op("Conv", "image", box, pads=[1] * 4), out="hidden")
    logit = net.op("Conv", hidden, box, [-0.35], pads=[1] * 4, out="logit")
    return net.model(net.op(head, logit) if head else logit)


def small_unet(seed=0, activation="Relu", width=3):
    net = Net(seed=seed)
    skip = net.op(activation, net.conv("image", 1, width), out="skip")
    low = net.op(activation, net.conv(net.pool(skip), width, 2 * width), out="low")
    joined = net.op("Concat", net.upsample(low), skip, axis=1)
    return net.model(net.conv(net.op(activation, net.conv(joined, 3 * width, width)), width, 1))


def gated_network(blocks, width=4):
    """Residual blocks with a hard swish and a gate on the channels' means, as in MobileNetV3."""
    net = Net(seed=blocks)
    x = net.conv("image", 1, width)
    for _ in range(blocks):
        y = net.op("HardSwish", net.conv(net.op("HardSwish", net.conv(x, width, 9)), 9, 9))
        means = net.op("GlobalAveragePool", y)
        y = net.op("Mul", y, net.op("Sigmoid", net.conv(means, 9, 9, size=1)))
        x = net.op("Add", net.op("Mul", net.conv(y, 9, width), 0.5), x)
    return net.model(net.conv(x, width, 1))


def deep_network(depth, width=8):
    net = Net(seed=depth)
    x = net.conv("image", 1, width)
    for level in range(depth):
        y = net.conv(net.op("LeakyRelu" if level % 2 else "Relu", x), width, width)
        x = net.op("Sub", y, x) if level % 3 else net.op("Max", y, net.upsample(net.pool(x)))
    return net.model(x)


def classifier(classes, head=None):
    """Global average pooling and a linear layer, with that layer's weights."""
    net = Net(seed=5)
    features = net.op("Relu", net.conv(net.pool(net.conv("image", 1, 3)), 3, 5), out="features")
    pooled, weights = (
        net.op("Flatten", net.op("GlobalAveragePool", features)),
        net.weights(classes, 5),
    )
    # Centred on noise, so that each class is predicted at times.
    typical = np.mean([runtime(net.model(pooled))(noise(seed))[0] for seed in range(20)], axis=0)
    logits = net.op("Gemm", pooled, weights, -weights @ typical, transB=1, out="logits")
    return net.model(net.op(head, logits) if head else logits), weights


def random_network(seed):
    """A random stack of piecewise-linear layers that keeps the image's size."""
    net = Net(seed=seed)
    x, channels = "image", 1
    for _ in range(net.rng.integers(1, 4)):
        width = int(net.rng.choice([1, 2, 3, 9]))
        y = net.conv(x, channels, width, size=int(net.rng.choice([1, 3])))
        y = net.op(net.rng.choice(["Relu", "LeakyRelu", "Abs"]), y)
        if net.rng.random() < 0.5:
            y = net.upsample(net.pool(y, net.rng.choice(["MaxPool", "AveragePool"])))
        if net.rng.random() < 0.3:
            y, width = net.op("Concat", y, x, axis=1), width + channels
        elif width == channels:
            y = net.op("Sub", y, x)
        x, channels = y, width
    return net.model(net.conv(x, channels, 1))


def runtime(model, *names):
    """A function from an input array to onnxruntime's first output, or to the named tensors."""
    model = type(model).FromString(model.SerializeToString())
    declared = {output.name for output in model.graph.output}
    model.graph.output.extend(helper.make_empty_tensor_value_info(n) for n in set(names) - declared)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    declared_input = session.get_inputs()[0]

    def run(image):
        batch = np.asarray(image, np.float32)[
            (None,) * (len(declared_input.shape) - np.ndim(image))
        ]
        values = session.run(list(names) or None, {declared_input.name: batch})
        return values if len(names) > 1 else values[0]

    return run


def noise(seed, shape=(8, 8)):
    return np.random.default_rng(seed).standard_normal(shape)
