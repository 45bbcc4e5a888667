"""Activation functions."""

import math
from typing import Any

import numpy as np

from roitest.arrays import Array
from roitest.frontend.registry import operator
from roitest.graph import algebra
from roitest.graph.nodes import Smooth
from roitest.graph.primitives import affine, rectify, smooth, weighted_sum
from roitest.graph.tensor import Tensor, Value, as_floats


def _rescaled(x: Tensor, scale: float, shift: float = 0.0) -> Tensor:
    """Not folded into x's weights: x is read again, and would then be computed twice."""
    return weighted_sum(x[..., None], scale, shift)


@operator("Relu", "piecewise linear")
def relu(x: Tensor) -> Tensor:
    return rectify(x)


@operator("Abs", "piecewise linear")
def abs_(x: Tensor) -> Tensor:
    return rectify(x, leak=-1.0)


@operator("LeakyRelu", "piecewise linear")
def leaky_relu(x: Tensor, *, alpha: float = 0.01) -> Tensor:
    return rectify(x, leak=alpha) if alpha <= 1 else prelu(x, np.array(alpha))


@operator("PRelu", "piecewise linear")
def prelu(x: Tensor, slope: Array) -> Tensor:
    leak = as_floats(slope)
    if leak.size == 1 and leak.item() <= 1:
        return rectify(x, leak.item())
    positive = weighted_sum(x[..., None], 1.0, leak=0.0)
    return weighted_sum(algebra.stack_last([x, positive]), np.stack([leak, 1 - leak], axis=-1))


@operator("Clip", "piecewise linear", varying=(0, 1, 2))
def clip(x: Tensor, min: Any = None, max: Any = None) -> Tensor:
    low, high = (np.array(end) if isinstance(end, float) else end for end in (min, max))
    if isinstance(low, np.ndarray) and not low.any():
        if isinstance(high, np.ndarray) and high.ndim == 0 and high > 0:
            return rectify(x, ceiling=float(high))
        x, low = rectify(x), None
    return algebra.clip(x, low, high)


@operator("HardSigmoid", "piecewise linear")
def hard_sigmoid(x: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return clip(_rescaled(x, alpha, beta), 0.0, 1.0)


@operator("HardSwish", "smooth")
def hard_swish(x: Tensor) -> Tensor:
    return algebra.multiply(x, hard_sigmoid(x, alpha=1 / 6))


def _register_smooth(name: str, function: Smooth) -> None:
    operator(name, "smooth")(lambda x: smooth(function, x))


_register_smooth("Exp", Smooth.EXP)
_register_smooth("Log", Smooth.LOG)
_register_smooth("Sigmoid", Smooth.SIGMOID)
_register_smooth("Tanh", Smooth.TANH)
_register_smooth("Erf", Smooth.ERF)
_register_smooth("Softplus", Smooth.SOFTPLUS)
operator("Expm1", "smooth")(lambda x: affine(smooth(Smooth.EXP, x), 1.0, -1.0))
operator("Log1p", "smooth")(lambda x: smooth(Smooth.LOG, _rescaled(x, 1.0, 1.0)))


@operator("Softsign", "smooth")
def softsign(x: Tensor) -> Tensor:
    size = weighted_sum(x[..., None], 1.0, leak=-1.0)
    return algebra.divide(x, affine(size, 1.0, 1.0))


@operator("Swish", "smooth")
def swish(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return algebra.multiply(x, smooth(Smooth.SIGMOID, _rescaled(x, alpha)))


@operator("Mish", "smooth")
def mish(x: Tensor) -> Tensor:
    return algebra.multiply(x, smooth(Smooth.TANH, smooth(Smooth.SOFTPLUS, x)))


@operator("Gelu", "smooth")
def gelu(x: Tensor, *, approximate: str = "none") -> Tensor:
    if approximate == "tanh":
        root = math.sqrt(2 / math.pi)
        gate = smooth(
            Smooth.TANH, algebra.combine([x, algebra.power(x, 3)], [root, 0.044715 * root])
        )
    else:
        gate = smooth(Smooth.ERF, _rescaled(x, math.sqrt(0.5)))
    return algebra.multiply(x, affine(gate, 0.5, 0.5))


def _exponential_linear(x: Tensor, alpha: float, rate: float, gamma: float) -> Tensor:
    """gamma · x above zero, and gamma · alpha · (exp(rate · x) − 1) below."""
    positive = weighted_sum(x[..., None], 1.0, leak=0.0)
    negative = weighted_sum(x[..., None], -1.0, leak=0.0)
    decay = smooth(Smooth.EXP, affine(negative, -rate))
    terms: list[Value] = [positive, decay, np.ones(())]
    return algebra.combine(terms, [gamma, gamma * alpha, -gamma * alpha])


@operator("Elu", "smooth")
def elu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return _exponential_linear(x, alpha, 1.0, 1.0)


@operator("Celu", "smooth")
def celu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return _exponential_linear(x, alpha, 1 / alpha, 1.0)


@operator("Selu", "smooth")
def selu(x: Tensor, *, alpha: float = 1.67326319217681, gamma: float = 1.05070102214813) -> Tensor:
    return _exponential_linear(x, alpha, 1.0, gamma)


def _softmax_axes(x: Tensor, axis: int | None, opset: int) -> list[int]:
    if opset >= 13:
        return [-1 if axis is None else axis]
    # Older opsets flatten everything from the axis on.
    return list(range((1 if axis is None else axis) % x.ndim, x.ndim))


@operator("Softmax", "smooth")
def softmax(x: Tensor, *, axis: int | None = None, opset: int) -> Tensor:
    return algebra.softmax(x, _softmax_axes(x, axis, opset))


@operator("LogSoftmax", "smooth")
def log_softmax(x: Tensor, *, axis: int | None = None, opset: int) -> Tensor:
    return algebra.log_softmax(x, _softmax_axes(x, axis, opset))
