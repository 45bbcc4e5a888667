"""Moves a comparison back through the monotone functions that end a graph.

This is exact, keeps the digits that a saturated sigmoid loses, and leaves a network that is
piecewise linear up to its head wholly so.
"""

import math
from collections.abc import Callable
from dataclasses import replace

from roitest.graph import algebra
from roitest.graph.nodes import Kind, Smooth
from roitest.graph.primitives import tap_of, weighted_sum
from roitest.graph.tensor import Tensor

# Each increasing function's range and inverse.
_INVERSES: dict[Smooth, tuple[float, float, Callable[[float], float]]] = {
    Smooth.SIGMOID: (0.0, 1.0, lambda p: math.log(p) - math.log1p(-p)),
    Smooth.TANH: (-1.0, 1.0, math.atanh),
    Smooth.EXP: (0.0, math.inf, math.log),
    Smooth.SOFTPLUS: (0.0, math.inf, lambda y: y + math.log(-math.expm1(-y))),
}


def excess_over(x: Tensor, level: float) -> Tensor:
    """A tensor that is positive exactly where x > level."""
    while (function := _outer_function(x)) is not None:
        low, high, inverse = _INVERSES[function]
        x = tap_of(x, 0)
        level = -math.inf if level <= low else math.inf if level >= high else inverse(level)
    if 0 <= level < 1 and _only_function(x) == Smooth.STEP:
        return tap_of(x, 0)
    if level == 0:
        return _unrectified(x)
    return weighted_sum(x[..., None], 1.0, -level)


def same_order(x: Tensor) -> Tensor:
    """A simpler tensor whose elements are ordered as x's are."""
    while _outer_function(x) is not None:
        x = tap_of(x, 0)
    return x


def logits(x: Tensor) -> Tensor | None:
    """If x is a softmax or log-softmax over its first axis, what went into it."""
    x = tap_of(x, 0) if _outer_function(x) == Smooth.EXP else x
    classes = {x.graph.log_softmax_classes.get(number) for number in x.graph.owners(x.address)}
    if classes != {x.shape[0]} or not x.address.all():
        return None
    normaliser = tap_of(x, 1).address
    return tap_of(x, 0) if (normaliser == normaliser[0]).all() else None


def channel(x: Tensor, index: int) -> Tensor:
    """x[index], but as a sigmoid if x is a softmax of two classes."""
    scores = logits(x) if x.shape[0] == 2 and _outer_function(x) == Smooth.EXP else None
    if scores is None:
        return x[index]
    return algebra.sigmoid(algebra.subtract(scores[index], scores[1 - index]))


def _outer_function(x: Tensor) -> Smooth | None:
    """The function that produced all of x, if it has an inverse."""
    function = _only_function(x)
    return function if function in _INVERSES else None


def _only_function(x: Tensor) -> Smooth | None:
    nodes = [x.graph.nodes[number] for number in x.graph.owners(x.address)]
    functions = {node.function if node.kind == Kind.SMOOTH else None for node in nodes}
    return functions.pop() if len(functions) == 1 and x.address.all() else None


def _unrectified(x: Tensor) -> Tensor:
    """ReLU keeps the sign, and its input, unlike its output, crosses zero cleanly."""
    graph = x.graph
    rectified = [n for n in graph.owners(x.address) if 0 <= graph.nodes[n].leak < 1]
    bases = {
        number: graph.add(replace(graph.nodes[number], leak=1.0, ceiling=math.inf))
        for number in rectified
    }
    return x.at(graph.relocate(x.address, bases))
