"""A forward pass in float64 NumPy, for checks that need more digits than onnxruntime has."""

from functools import reduce

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from onnx import helper, numpy_helper
from scipy import special


def conv(x, kernel, bias, pads):
    padded = np.pad(x, [(0, 0), (0, 0), pads[::2], pads[1::2]])
    windows = sliding_window_view(padded, kernel.shape[2:], (2, 3))
    return np.moveaxis(np.tensordot(windows, kernel, [(1, 4, 5), (1, 2, 3)]) + bias, -1, 1)


def corners(x):
    return np.stack([x[..., i::2, j::2] for i in (0, 1) for j in (0, 1)])


def standardised(x, axes):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)


def instance_norm(x, scale, bias):
    return standardised(x, (2, 3)) * scale[:, None, None] + bias[:, None, None]


def elu(x):
    return np.where(x > 0, x, np.expm1(x.clip(max=0)))


OPERATORS = {
    "Abs": np.abs,
    "Add": np.add,
    "AveragePool": lambda x, **_: corners(x).mean(axis=0),
    "Clip": np.clip,
    "GlobalAveragePool": lambda x: x.mean(axis=(2, 3), keepdims=True),
    "Concat": lambda *parts, axis: np.concatenate(parts, axis),
    "Conv": conv,
    "Cast": lambda x, to: x.astype(float),
    "Div": np.divide,
    "Elu": elu,
    "Erf": special.erf,
    "Exp": np.exp,
    "Greater": np.greater,
    "HardSwish": lambda x: x * (x / 6 + 0.5).clip(0, 1),
    "InstanceNormalization": instance_norm,
    "LayerNormalization": lambda x, scale: standardised(x, -1) * scale,
    "LeakyRelu": lambda x: np.maximum(x, 0.01 * x),
    "Log": np.log,
    "MatMul": np.matmul,
    "Max": np.maximum,
    "MaxPool": lambda x, **_: corners(x).max(axis=0),
    "Min": lambda *parts: reduce(np.minimum, parts),
    "Mul": np.multiply,
    "Neg": np.negative,
    "Pow": np.power,
    "Reciprocal": np.reciprocal,
    "ReduceMax": lambda x, axes: x.max(tuple(axes.astype(int)), keepdims=True),
    "Relu": lambda x: x.clip(0),
    "Resize": lambda x, *_, mode: x.repeat(2, axis=2).repeat(2, axis=3),
    "Selu": lambda x: 1.05070102214813 * np.where(x > 0, x, 1.67326319217681 * elu(x)),
    "Sigmoid": special.expit,
    "Softmax": special.softmax,
    "Softplus": lambda x: np.logaddexp(x, 0),
    "Softsign": lambda x: x / (1 + np.abs(x)),
    "Sqrt": np.sqrt,
    "Sub": np.subtract,
    "Tanh": np.tanh,
    "Where": np.where,
}


def forward(model, batch):
    """For the networks of `networks.py`: 2 × 2 pools, and nearest upsampling by two."""
    values = {t.name: numpy_helper.to_array(t).astype(float) for t in model.graph.initializer}
    values |= {"image": batch, "": None}
    for node in model.graph.node:
        attributes = {a.name: helper.get_attribute_value(a) for a in node.attribute}
        inputs = [values[name] for name in node.input]
        values[node.output[0]] = OPERATORS[node.op_type](*inputs, **attributes)
    return values[model.graph.output[0].name]
