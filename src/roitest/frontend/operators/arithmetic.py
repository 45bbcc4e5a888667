"""Elementwise arithmetic and matrix products."""

import math
import string
from collections import Counter
from functools import reduce

import numpy as np

from roitest.frontend.registry import ANY_INPUT, operator
from roitest.graph import algebra
from roitest.graph.nodes import Smooth
from roitest.graph.primitives import affine, smooth
from roitest.graph.tensor import Tensor, Value, as_floats, rearrange

operator("Add", "linear", varying=ANY_INPUT)(algebra.add)
operator("Sub", "linear", varying=ANY_INPUT)(algebra.subtract)
operator("Neg", "linear")(algebra.negate)
operator("Mul", "smooth", varying=ANY_INPUT)(algebra.multiply)
operator("Div", "smooth", varying=ANY_INPUT)(algebra.divide)
operator("MatMul", "smooth", varying=ANY_INPUT)(algebra.matmul)
operator("Max", "piecewise linear", varying=ANY_INPUT)(algebra.maximum)
operator("Min", "piecewise linear", varying=ANY_INPUT)(algebra.minimum)


@operator("Sum", "linear", varying=ANY_INPUT)
def sum_(*terms: Value) -> Tensor:
    return algebra.combine(terms, [1.0] * len(terms))


@operator("Mean", "linear", varying=ANY_INPUT)
def mean(*terms: Value) -> Tensor:
    return algebra.combine(terms, [1 / len(terms)] * len(terms))


@operator("Reciprocal", "smooth")
def reciprocal(x: Tensor) -> Tensor:
    return algebra.power(x, -1.0)


@operator("Sqrt", "smooth")
def sqrt(x: Tensor) -> Tensor:
    return algebra.power(x, 0.5)


@operator("Pow", "smooth", varying=(0, 1))
def pow_(base: Value, exponent: Value) -> Value:
    if isinstance(exponent, Tensor):
        log = smooth(Smooth.LOG, base) if isinstance(base, Tensor) else np.log(as_floats(base))
        return smooth(Smooth.EXP, algebra.multiply(log, exponent))
    x = algebra.as_tensor(base)
    shape = np.broadcast_shapes(x.shape, exponent.shape)
    result = np.zeros(shape, np.int32)
    for value in np.unique(exponent):
        chosen = np.broadcast_to(exponent == value, shape)
        result[chosen] = np.broadcast_to(algebra.power(x, float(value)).address, shape)[chosen]
    return x.at(result)


@operator("Gemm", "smooth", varying=ANY_INPUT)
def gemm(
    a: Value,
    b: Value,
    c: Value | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    a = rearrange(np.matrix_transpose, a) if transA and a.ndim > 1 else a
    b = rearrange(np.transpose, b) if transB else b
    product = algebra.matmul(a, b)
    if c is None:
        return affine(algebra.as_tensor(product), alpha)
    return algebra.combine([product, c], [alpha, beta])


Labelled = tuple[Value, str]


@operator("Einsum", "smooth", varying=ANY_INPUT)
def einsum(*operands: Value, equation: str) -> Value:
    labels, wanted = _parse_einsum(equation, [operand.ndim for operand in operands])
    terms = [
        _relabel((operand, label), "".join(dict.fromkeys(label)))  # takes diagonals
        for operand, label in zip(operands, labels, strict=True)
    ]

    def absorb(done: Labelled, position: int) -> Labelled:
        return _contract(done, terms[position], wanted + "".join(labels[position + 1 :]))

    return _relabel(_summed(reduce(absorb, range(1, len(terms)), terms[0]), wanted), wanted)[0]


def _parse_einsum(equation: str, ranks: list[int]) -> tuple[list[str], str]:
    """Spell out ellipses and an implicit output."""
    inputs, arrow, wanted = equation.replace(" ", "").partition("->")
    spare = "".join(letter for letter in string.ascii_letters if letter not in equation)
    labels = inputs.split(",")
    hidden = [
        rank - len(label.replace("...", "")) for label, rank in zip(labels, ranks, strict=True)
    ]
    dots = spare[: max(hidden)]
    if not arrow:
        counts = Counter(letter for letter in inputs if letter.isalpha())
        wanted = "..." + "".join(sorted(letter for letter, n in counts.items() if n == 1))
    spelled = [
        label.replace("...", dots[len(dots) - count :])
        for label, count in zip(labels, hidden, strict=True)
    ]
    return spelled, wanted.replace("...", dots)


def _relabel(term: Labelled, order: str) -> Labelled:
    return rearrange(lambda a: np.einsum(f"{term[1]}->{order}", a), term[0]), order


def _summed(term: Labelled, needed: str) -> Labelled:
    """Sum over the axes that nothing else needs."""
    value, label = term
    axes = tuple(axis for axis, letter in enumerate(label) if letter not in needed)
    if not axes:
        return term
    total = (
        algebra.reduce_sum(value, axes)
        if isinstance(value, Tensor)
        else value.sum(axes, keepdims=True)
    )
    return rearrange(lambda a: a.squeeze(axes), total), "".join(c for c in label if c in needed)


def _contract(left: Labelled, right: Labelled, needed: str) -> Labelled:
    """One batched matrix product."""
    (a, a_label), (b, b_label) = _summed(left, needed + right[1]), _summed(right, needed + left[1])
    batch = "".join(c for c in a_label if c in b_label and c in needed)
    inner = "".join(c for c in a_label if c in b_label and c not in needed)
    rows = "".join(c for c in a_label if c not in b_label)
    columns = "".join(c for c in b_label if c not in a_label)
    sizes = dict(zip(a_label + b_label, a.shape + b.shape, strict=True))

    def matrices(value: Value, label: str, first: str, second: str) -> Value:
        ordered = _relabel((value, label), batch + first + second)[0]
        sides = [math.prod(sizes[c] for c in side) for side in (first, second)]
        return ordered.reshape((*ordered.shape[: len(batch)], *sides))

    a, b = matrices(a, a_label, rows, inner), matrices(b, b_label, inner, columns)
    product = algebra.matmul(a, b)
    shape = (*product.shape[: len(batch)], *(sizes[c] for c in rows + columns))
    return product.reshape(shape), batch + rows + columns
