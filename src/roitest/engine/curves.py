"""The rules of arithmetic on curves: polynomials with a remainder (Taylor models).

A deep network widens a radius by twenty orders of magnitude and more, so no stride is short
enough for a band, whose error is of second order. For τ in [0, reach], a curve says that

    |value(τ) − Σ coefficient[k] · τᵏ| ≤ radius.

A switch has no polynomial, so it *cuts* the reach instead, as in the paper's walk from one
breakpoint to the next. What was computed before stays true on the shorter range.

Curves are stored by planes: the radius at an address, and coefficient k at `(k + 1) · plane`
after it. Below, m is a curve's polynomial, and its *size* is Σ |coefficient[k]| · reachᵏ ≥ |m|.
"""

import math
from typing import NamedTuple, TypeAlias

from roitest.arrays import Floats
from roitest.engine.access import read
from roitest.engine.jit import inlined, routine
from roitest.engine.lanes import (
    LANES,
    Flags,
    Lanes,
    all_set,
    load,
    load_spread,
    magnitude,
    multiply_add,
    spread,
    store,
    where,
)
from roitest.engine.rules import smooth_value
from roitest.graph.nodes import Smooth

MOST_DEGREE = 7
CURVE_PLANES = MOST_DEGREE + 2
# Curves are saved for so many places on the line, each set in at most the memory of a pass.
MOST_TRAILS = 3
# A switch may add this many times a unit's radius before it cuts: it is one unit of very many.
SWITCH_ALLOWANCE = 3000.0


Curve: TypeAlias = tuple[Lanes, tuple[Lanes, ...]]
"""A vector of curves in registers: the radius, and all the coefficients."""


class Range(NamedTuple):
    """The τ for which the curves of a pass hold."""

    powers: Floats
    """1, reach, reach², ... up to `MOST_DEGREE`."""
    start: float
    """A switch before this τ, which is within rounding of 0, counts as lying at 0."""
    scratch: Floats
    """Room for two vectors."""


class Curves(NamedTuple):
    """Where a vector of curves lies in memory."""

    at: int
    plane: int
    consecutive: bool
    """If not, one curve serves all lanes."""


@inlined
def radius_of(memory: Floats, x: Curves) -> Lanes:
    return read(memory, x.at, x.consecutive)


@inlined
def coefficient(memory: Floats, x: Curves, k: int) -> Lanes:
    return read(memory, x.at + (k + 1) * x.plane, x.consecutive)


@inlined
def size_from(memory: Floats, x: Curves, least: int, degree: int, powers: Floats) -> Lanes:
    """The size of the polynomial's terms from τ^least on."""
    size = spread(0.0)
    for k in range(least, degree + 1):
        size = multiply_add(magnitude(coefficient(memory, x, k)), load_spread(powers, k), size)
    return size


@inlined
def cut(powers: Floats, reach: float) -> None:
    powers[0] = 1.0
    for k in range(1, len(powers)):
        powers[k] = powers[k - 1] * reach


@inlined
def _up_to(memory: Floats, x: Curves, k: int, degree: int) -> Lanes:
    return coefficient(memory, x, k) if k <= degree else spread(0.0)


@inlined
def load_curve(memory: Floats, x: Curves, degree: int) -> Curve:
    return radius_of(memory, x), (
        coefficient(memory, x, 0),
        coefficient(memory, x, 1),
        _up_to(memory, x, 2, degree),
        _up_to(memory, x, 3, degree),
        _up_to(memory, x, 4, degree),
        _up_to(memory, x, 5, degree),
        _up_to(memory, x, 6, degree),
        _up_to(memory, x, 7, degree),
    )


@inlined
def add_curve(
    memory: Floats, out: Curves, kept: int, x: Curve, scale: Lanes, powers: Floats, is_first: bool
) -> None:
    """out += scale · x, or out = scale · x if it `is_first`. Powers past τ^kept join the radius."""
    radius, polynomial = x
    for k in range(MOST_DEGREE + 1):
        at = out.at + (k + 1) * out.plane
        if k > kept:
            radius = multiply_add(magnitude(polynomial[k]), load_spread(powers, k), radius)
        else:
            before = spread(0.0) if is_first else load(memory, at)
            store(memory, at, multiply_add(scale, polynomial[k], before))
    before = spread(0.0) if is_first else load(memory, out.at)
    store(memory, out.at, multiply_add(magnitude(scale), radius, before))


@inlined
def _convolved(p: tuple[Lanes, ...], q: tuple[Lanes, ...], k: int, degree: int) -> Lanes:
    """Coefficient k of p · q, or zero past `degree`."""
    total = p[0] * q[k] if k <= degree else spread(0.0)
    for i in range(1, k + 1 if k <= degree else 0):
        total = multiply_add(p[i], q[k - i], total)
    return total


@inlined
def product(left: Curve, right: Curve, degree: int, powers: Floats) -> Curve:
    """Of two curves of at most this degree, and itself of that degree.

    |p · q − p.m · q.m| ≤ p.radius · (q.size + q.radius) + q.radius · p.size.
    """
    (p_radius, p), (q_radius, q) = left, right
    p_size = magnitude(p[0]) + _moves(p, degree, powers)
    q_size = magnitude(q[0]) + _moves(q, degree, powers)
    lost, polynomial = _product_of_polynomials(p, q, degree, powers)
    return lost + p_radius * (q_size + q_radius) + q_radius * p_size, polynomial


@inlined
def _moves(m: tuple[Lanes, ...], degree: int, powers: Floats) -> Lanes:
    """The size of a polynomial without its constant."""
    size = magnitude(m[1]) * load_spread(powers, 1)
    for k in range(2, degree + 1):
        size = multiply_add(magnitude(m[k]), load_spread(powers, k), size)
    return size


@inlined
def _product_of_polynomials(
    p: tuple[Lanes, ...], q: tuple[Lanes, ...], degree: int, powers: Floats
) -> Curve:
    """|p · q − what is kept| ≤ Σ over i + j > degree of |p[i]| · |q[j]| · reach^(i + j)."""
    q_tail = lost = spread(0.0)
    for i in range(1, degree + 1):
        j = degree + 1 - i
        q_tail = multiply_add(magnitude(q[j]), load_spread(powers, j), q_tail)
        lost = multiply_add(magnitude(p[i]) * load_spread(powers, i), q_tail, lost)
    return lost, (
        _convolved(p, q, 0, degree),
        _convolved(p, q, 1, degree),
        _convolved(p, q, 2, degree),
        _convolved(p, q, 3, degree),
        _convolved(p, q, 4, degree),
        _convolved(p, q, 5, degree),
        _convolved(p, q, 6, degree),
        _convolved(p, q, 7, degree),
    )


@inlined
def choose_side(
    memory: Floats, x: Curves, level: float, degree: int, count: int, span: Range
) -> tuple[Flags, Flags, Lanes]:
    """Which side of a level x's polynomials are on, for the first `count` lanes. It may cut.

    Returns:
        Where the side is the upper one; where x itself stays on it, radius and all; and how
        far the polynomial may stray to the other side within the reach.
    """
    zero, value = spread(0.0), coefficient(memory, x, 0) - spread(level)
    doubt = size_from(memory, x, 1, degree, span.powers) + radius_of(memory, x)
    settled = magnitude(value) - doubt >= zero  # not if both are infinite
    if all_set(settled):
        return value >= zero, settled, zero
    store(span.scratch, 0, value)
    store(span.scratch, LANES, doubt)
    _follow_lanes(memory, x, level, degree, min(count, LANES), span)
    return load(span.scratch, 0) >= zero, settled, where(settled, zero, load(span.scratch, LANES))


@routine
def _follow_lanes(
    memory: Floats, x: Curves, level: float, degree: int, count: int, span: Range
) -> None:
    """In `span.scratch`, turn each lane's value and doubt into its side and how far it strays."""
    for i in range(count):
        value, doubt = span.scratch[i], span.scratch[LANES + i]
        side, stray = value, 0 * (value + doubt)  # NaN stays NaN
        if abs(value) < doubt < math.inf:
            side, stray = _follow(memory, x.at + i, x.plane, level, degree, span)
        span.scratch[i], span.scratch[LANES + i] = side, stray


@inlined
def hard_swish(
    memory: Floats,
    x: Curves,
    degree: int,
    knots: tuple[float, float],
    count: int,
    span: Range,
) -> Curve:
    """f(x) = x · (clip(x, low, high) − low), for `count` lanes. It may cut.

    With g the piece of the clip that m starts on,

        |f(x) − m · g(m)| ≤ steepest · radius + size · stray,

    where `steepest` bounds |f′|: 0 below the knots, |2x − low| between them, high − low above.
    """
    (low, high), zero, one = knots, spread(0.0), spread(1.0)
    radius, m = load_curve(memory, x, degree)
    is_on, is_full = m[0] >= spread(low), m[0] >= spread(high)
    is_clear, error = _within_a_piece((radius, m), degree, knots, span.powers)
    if not all_set(is_clear):
        is_on, _, low_stray = choose_side(memory, x, low, degree, count, span)
        is_full, _, high_stray = choose_side(memory, x, high, degree, count, span)
        # All over again, so that no register has to outlast those calls.
        radius, m = load_curve(memory, x, degree)
        is_clear, error = _within_a_piece((radius, m), degree, knots, span.powers)
        steepest = spread(max(abs(low), abs(2 * high - low), high - low))
        strayed = (magnitude(m[0]) + _moves(m, degree, span.powers)) * (low_stray + high_stray)
        error = where(is_clear, error, steepest * radius + strayed)
    rate = where(is_full, zero, where(is_on, one, zero))
    gate = (
        where(is_full, spread(high - low), rate * (m[0] - spread(low))),
        *(rate * m[1], rate * m[2], rate * m[3], rate * m[4]),
        *(rate * m[5], rate * m[6], rate * m[7]),
    )
    lost, polynomial = _product_of_polynomials(m, gate, degree, span.powers)
    return lost + error, polynomial


@inlined
def _within_a_piece(
    x: Curve, degree: int, knots: tuple[float, float], powers: Floats
) -> tuple[Flags, Lanes]:
    """Where x stays clear of a hard swish's knots, and there, `steepest` · radius."""
    (radius, m), (low, high), zero = x, knots, spread(0.0)
    doubt, over_low, over_high = (
        _moves(m, degree, powers) + radius,
        m[0] - spread(low),
        m[0] - spread(high),
    )
    between = magnitude(m[0] + over_low) + doubt + doubt
    steepest = where(over_high >= zero, spread(high - low), where(over_low >= zero, between, zero))
    return (magnitude(over_low) >= doubt) & (magnitude(over_high) >= doubt), steepest * radius


@routine
def _follow(
    memory: Floats, at: int, plane: int, level: float, degree: int, span: Range
) -> tuple[float, float]:
    """The side (±1) of a level on which one polynomial starts, and how far it strays. It may cut.

    With m less the level and times the side's sign, and |m′| ≤ steepest, |m″| ≤ 2 · bend,

        m(t + h) ≥ m(t) + m′(t) · h − bend · h²,

    so m keeps its side up to that parabola's root; such steps close in on m's own root. From
    there to the reach, it strays by at most steepest · (reach − t).
    """
    reach, steepest, bend = span.powers[1], 0.0, 0.0
    for k in range(1, degree + 1):
        size = abs(memory[at + (k + 1) * plane])
        steepest += k * size * span.powers[k - 1]
        bend += k * (k - 1) / 2 * size * span.powers[max(k - 2, 0)]
    t, side = span.start, 0.0
    for _ in range(12):
        value = slope = 0.0
        for k in range(degree, -1, -1):
            value, slope = value * t + memory[at + (k + 1) * plane], slope * t + value
        value -= level
        if side == 0:
            side = 1.0 if value > 0 or (value == 0 and slope > 0) else -1.0
        value, slope = max(side * value, 0.0), side * slope
        if bend == 0 and slope >= 0:
            return side, 0.0
        root = math.hypot(slope, 2 * math.sqrt(bend) * math.sqrt(value))
        step = (slope + root) / (2 * bend) if slope >= 0 else 2 * value / (root - slope)
        t += step
        if t >= reach:
            return side, 0.0
        if step < span.start / 64:
            break
    # Beyond the root by what the radius allows, which in a network's last layers is all the way.
    beyond = SWITCH_ALLOWANCE * memory[at] / steepest
    if t + beyond < reach:
        cut(span.powers, t + beyond)
    return side, steepest * min(beyond, reach - t)


@routine
def expand(
    function: int, exponent: float, x: float, size: float, order: int, series: Floats
) -> float:
    """Fill every `LANES`-th place of `series` with f's Taylor coefficients at x, up to `order`.

    Returns the most by which f(x + u) differs from that polynomial for |u| ≤ size, or NaN if
    the series does not converge well. If |f(x + u) − some constant| ≤ bound for all complex
    |u| < disc, Cauchy's estimate puts coefficient k below bound / discᵏ, and so the rest is

        at most  bound · share^(order + 1) / (1 − share),  with share = size / disc.
    """
    value = smooth_value(function, exponent, x)
    series[0] = smooth_value(Smooth.SIGMOID, 1.0, x) if function == Smooth.SOFTPLUS else value
    for k in range(order):
        last, square = series[k * LANES], 0.0
        for i in range(k + 1):
            square += series[i * LANES] * series[(k - i) * LANES]
        # The coefficient of uᵏ in f′, from the differential equation that f obeys.
        if size == 0 or function == Smooth.STEP:
            derivative = 0.0
        elif function == Smooth.EXP:
            derivative = last
        elif function == Smooth.TANH:
            derivative = (k == 0) - square
        elif function == Smooth.LOG:
            derivative = 1 / x if k == 0 else -k * last / x
        elif function == Smooth.POWER:
            derivative = (exponent - k) * last / x
        elif function != Smooth.ERF:
            derivative = last - square
        elif k == 0:
            derivative = 2 / math.sqrt(math.pi) * math.exp(-x * x)
        else:
            derivative = -2 * (x * last + (k - 1) / k * series[(k - 1) * LANES])
        series[(k + 1) * LANES] = derivative / (k + 1)
    if function == Smooth.SOFTPLUS:  # it is the sigmoid's integral
        for k in range(order, 0, -1):
            series[k * LANES] = series[(k - 1) * LANES] / k
        series[0] = value
    if size == 0:
        return 0.0
    disc, bound = _disc_and_bound(function, exponent, x, value)
    share = size / disc
    return bound * math.pow(share, order + 1.0) / (1 - share) if share < 0.5 else math.nan


@inlined
def _disc_and_bound(function: int, exponent: float, x: float, value: float) -> tuple[float, float]:
    """For Cauchy's estimate around x, where f is `value`."""
    if function == Smooth.SIGMOID:  # |σ − ½| = |tanh(z / 2)| / 2
        return math.pi / 2, 0.5
    if function == Smooth.TANH:  # |tanh| ≤ 1 within π / 4 of the real line
        return math.pi / 4, 1.0
    if function == Smooth.SOFTPLUS:  # its slope is σ, and |σ| ≤ 1 there
        return math.pi / 2, math.pi / 2
    if function == Smooth.ERF:  # |erf(a + ib)| ≤ 1 + erfi(|b|)
        return 1.0, 2.66
    if function == Smooth.EXP:
        return 1.0, math.e * value
    if function == Smooth.LOG:  # |log(1 + w)| ≤ −log(1 − |w|)
        return x / 2 if x > 0 else 0.0, math.log(2.0)
    if function == Smooth.STEP:
        return abs(x), 0.0
    return abs(x) / 2, abs(value) * math.pow(1.5 if exponent > 0 else 0.5, exponent)
