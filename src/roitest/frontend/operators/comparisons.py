"""Comparisons, as tensors of 0 and 1. Exporters use them to write softplus, ELU and attention."""

import math

import numpy as np

from roitest.frontend.registry import ANY_INPUT, operator
from roitest.graph import algebra
from roitest.graph.nodes import Kind, Smooth
from roitest.graph.primitives import affine, smooth, sum_of_products, weighted_sum
from roitest.graph.tensor import Tensor, Value, rearrange
from roitest.limits import require_values


@operator("Greater", "smooth", varying=ANY_INPUT)
def greater(a: Value, b: Value) -> Tensor:
    return smooth(Smooth.STEP, algebra.difference(a, b))


@operator("Not", "linear")
def not_(x: Tensor) -> Tensor:
    return affine(x, -1.0, 1.0)


operator("Less", "smooth", varying=ANY_INPUT)(lambda a, b: greater(b, a))
operator("LessOrEqual", "smooth", varying=ANY_INPUT)(lambda a, b: not_(greater(a, b)))
operator("GreaterOrEqual", "smooth", varying=ANY_INPUT)(lambda a, b: not_(greater(b, a)))
operator("And", "piecewise linear", varying=ANY_INPUT)(algebra.minimum)
operator("Or", "piecewise linear", varying=ANY_INPUT)(algebra.maximum)


@operator("Where", "layout", varying=ANY_INPUT)
def where(condition: Value, a: Value, b: Value) -> Value:
    require_values(math.prod(np.broadcast_shapes(condition.shape, a.shape, b.shape)))
    if not isinstance(condition, Tensor):
        return rearrange(lambda x, y: np.where(condition, x, y), a, b)
    choices = algebra.stack_last([a, b, condition])[..., :2]
    return sum_of_products(algebra.stack_last([condition, not_(condition)]), choices)


@operator("IsNaN", "linear")
def is_nan(x: Tensor) -> Value:
    """0 · x: false where x is a number, and unknown to all that reads it where x may be NaN.

    A plain False would do only if x cannot be NaN, since what the guard selects need not read x.
    """
    nodes = [x.graph.nodes[number] for number in x.graph.ancestors(x.address)]
    if any(node.kind == Kind.SMOOTH for node in nodes) or any(
        np.isnan(node.weights).any() or np.isnan(node.bias).any() for node in nodes
    ):
        return weighted_sum(x[..., None], 0.0)
    return np.zeros(x.shape, bool)
