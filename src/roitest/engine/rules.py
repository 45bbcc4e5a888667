"""The rules of affine arithmetic for the primitives that are not linear.

Over a stretch of the line, parametrised by τ in [−1, 1], a value is enclosed by a band
(centre, slope, radius): |value(τ) − centre − slope · τ| ≤ radius. A radius of zero means that
the value is exactly linear there. A NaN anywhere means that nothing is known.

Below, a band's *mid-line* is m(τ) = centre + slope · τ, its *error* is e = value − m, so that
|e| ≤ radius.
"""

import math
from typing import TypeAlias

from roitest.engine.jit import inlined, routine
from roitest.engine.lanes import Flags, Lanes, all_set, larger, magnitude, spread, where
from roitest.graph.nodes import Smooth

Band: TypeAlias = tuple[Lanes, Lanes, Lanes]
Parts: TypeAlias = tuple[Lanes, Lanes, Lanes, Lanes, Lanes]
"""(constant, linear, square, weight, remainder): a curved function f of a band, such that

    |f − constant − linear · τ − square · τ² − weight · e| ≤ remainder.
"""

SLACK = 2.0**-40
"""Each new radius is widened by this share. A band can be 10²⁰ times as wide as the values in it,
and rounding at its own size would otherwise lose the edge at which they lie."""
# Beyond this, a second derivative may underflow.
_LARGEST_BENT = 1e100


@inlined
def enclose_max(p: Band, q: Band) -> tuple[Band, Flags, Flags]:
    """The narrowest band around max(p, q); where p wins throughout; where either does.

    p wins if p.centre − q.centre ≥ |p.slope − q.slope| + p.radius + q.radius, and then its band
    is the result. If neither wins, with edges p⁻ ≤ p ≤ p⁺ and q⁻ ≤ q ≤ q⁺, for any s in [0, 1]:

        s · p⁻ + (1 − s) · q⁻  ≤  max(p, q)  ≤  the chord of max(p⁺, q⁺) from τ = −1 to 1.
    """
    p_centre, p_slope, p_radius = p
    q_centre, q_slope, q_radius = q
    zero, half = spread(0.0), spread(0.5)
    # Heights are measured from q's centre, which keeps a narrow band's digits.
    lead = p_centre - q_centre
    doubt = magnitude(p_slope - q_slope) + p_radius + q_radius
    p_wins = lead - doubt >= zero  # unlike lead >= doubt, not so if both are infinite
    settled = magnitude(lead) - doubt >= zero
    centre = where(p_wins, p_centre, q_centre)
    slope = where(p_wins, p_slope, q_slope)
    radius = where(p_wins, p_radius, q_radius)
    if all_set(settled):
        return (centre, slope, radius), p_wins, settled

    # A maximum is convex, so its chord lies above it.
    left = larger(lead + p_radius - p_slope, q_radius - q_slope)
    right = larger(lead + p_radius + p_slope, q_radius + q_slope)
    top, chord = (left + right) * half, (right - left) * half
    # Any blend of the two lower edges lies below it; take the one parallel to the chord.
    p_floor, q_floor = lead - p_radius, zero - q_radius
    share = larger((chord - q_slope) / (p_slope - q_slope), zero)
    share = where(share >= spread(1.0), spread(1.0), share)
    blend = q_floor + share * (p_floor - q_floor)
    blend = blend - magnitude(q_slope + share * (p_slope - q_slope) - chord)
    alone = larger(p_floor - magnitude(p_slope - chord), q_floor - magnitude(q_slope - chord))
    bottom = larger(blend, alone)
    unknown = zero * (lead + doubt)  # NaN if an input is, which `larger` could have dropped
    band = (
        where(settled, centre, q_centre + (top + bottom) * half + unknown),
        where(settled, slope, chord),
        where(settled, radius, larger((top - bottom) * spread(0.5 + SLACK), zero)),
    )
    return band, p_wins, settled


@inlined
def product_parts(p: Band, q: Band) -> Parts:
    """p · q − p.centre · q.e, which leaves q's error to the caller as it does p's.

    The polynomial is the product of the mid-lines, and the remainder bounds

        p.slope · τ · q.e + q.slope · τ · p.e + p.e · q.e.
    """
    p_centre, p_slope, p_radius = p
    q_centre, q_slope, q_radius = q
    return (
        p_centre * q_centre,
        p_centre * q_slope + p_slope * q_centre,
        p_slope * q_slope,
        q_centre,
        p_radius * (magnitude(q_slope) + q_radius) + q_radius * magnitude(p_slope),
    )


@inlined
def hard_swish_parts(x: Band, low: float, high: float) -> Parts:
    """x times the gate clip(x, low, high) − low = −max(−max(x − low, 0), low − high).

    Where x stays between the knots, the gate's error is x's own.
    """
    zero = spread(0.0)
    gate, is_on, _ = enclose_max((x[0] - spread(low), x[1], x[2]), (zero, zero, zero))
    negated = zero - gate[0], zero - gate[1], gate[2]
    (centre, slope, radius), is_short, _ = enclose_max(negated, (spread(low - high), zero, zero))
    constant, linear, square, weight, remainder = product_parts(
        x, (zero - centre, zero - slope, radius)
    )
    weight = where(is_on & is_short, weight + x[0], weight)
    remainder = where(is_on & is_short, remainder, remainder + magnitude(x[0]) * radius)
    return constant, linear, square, weight, remainder


@inlined
def variance_parts(deviation: Band) -> Parts:
    """One value's share of a variance, which is the mean of these.

    `deviation` is the value's band less the mean of all the mid-lines; its radius is the value's
    own. Such mid-lines have a mean of zero, so

        variance = mean(m²) + 2 · mean(m · e) + var(e),  with  0 ≤ var(e) ≤ mean(radius²).

    Squaring value − mean as a product would count the mean's radius as well.
    """
    centre, slope, radius = deviation
    two, half_of_most = spread(2.0), spread(0.5) * radius * radius
    return (
        centre * centre + half_of_most,
        two * centre * slope,
        slope * slope,
        two * centre,
        two * magnitude(slope) * radius + half_of_most,
    )


@routine
def smooth_value(function: int, exponent: float, x: float) -> float:
    if function == Smooth.SIGMOID:
        return 1 / (1 + math.exp(-x))
    if function == Smooth.ERF:
        return math.erf(x)
    if function == Smooth.EXP:
        return math.exp(x)
    if function == Smooth.TANH:
        return math.tanh(x)
    if function == Smooth.SOFTPLUS:
        return max(x, 0.0) + math.log1p(math.exp(-abs(x)))
    if function == Smooth.LOG:
        return math.log(x)
    if function == Smooth.STEP:
        return (1.0 if x > 0 else 0.0) + 0 * x  # NaN stays NaN
    return math.pow(x, exponent)


@routine
def _second_derivative(function: int, exponent: float, x: float, value: float) -> float:
    if function == Smooth.SIGMOID:
        return value * (1 - value) * (1 - 2 * value)
    if function == Smooth.ERF:
        return -4 / math.sqrt(math.pi) * x * math.exp(-x * x)
    if function == Smooth.EXP:
        return value
    if function == Smooth.TANH:
        return -2 * value * (1 - value * value)
    if function == Smooth.SOFTPLUS:
        tail = math.exp(-abs(x))
        return tail / ((1 + tail) * (1 + tail))
    if function == Smooth.LOG:
        return -1 / (x * x)
    if function == Smooth.STEP:
        return math.inf
    return exponent * (exponent - 1) * value / (x * x)


@routine
def _sharpest_bend(function: int) -> float:
    """The second derivative has its extremes at ± this point; NaN if it is monotone."""
    if function == Smooth.SIGMOID:
        return math.log(2 + math.sqrt(3.0))
    if function == Smooth.TANH:
        return math.log(2 + math.sqrt(3.0)) / 2
    if function == Smooth.ERF:
        return math.sqrt(0.5)
    if function == Smooth.SOFTPLUS:
        return 0.0
    return math.nan


@routine
def smooth_parts(
    function: int, exponent: float, centre: float, slope: float, radius: float
) -> tuple[float, float, float, float, float]:
    """`Parts` for one value: the chord of f over x's range, and what f's curvature allows.

    With x = centre + u, |u| ≤ h, and least ≤ f″ ≤ most there,

        f(x) − chord(x) = −f″(ξ) · (h² − u²) / 2  for some ξ in the range.

    Where f″ hardly varies, that is a parabola in τ, since

        |u² − slope² · τ² − radius² / 2| ≤ 2 · |slope| · radius + radius² / 2.

    Where the chord is of no use, or f″ has no bound, f(x) lies between f(low) and f(high).

    Args:
        function: A member of `Smooth`.
        exponent: That of `Smooth.POWER`; other functions ignore it.
        centre: With `slope` and `radius`, the band of x.
    """
    half = abs(slope) + radius
    if half == 0:
        return smooth_value(function, exponent, centre), 0.0, 0.0, 0.0, 0.0
    low, high = centre - half, centre + half
    at_low, at_high = smooth_value(function, exponent, low), smooth_value(function, exponent, high)
    spans_pole = function == Smooth.POWER and exponent < 0 and low <= 0 <= high
    if spans_pole or not math.isfinite(at_low + at_high + half):
        return math.nan, math.nan, 0.0, 0.0, math.nan
    middle, rise = (at_low + at_high) / 2, (at_high - at_low) / 2

    bend_low = _second_derivative(function, exponent, low, at_low)
    bend_high = _second_derivative(function, exponent, high, at_high)
    least, most = min(bend_low, bend_high), max(bend_low, bend_high)
    sharpest = _sharpest_bend(function)
    for x in (-sharpest, sharpest):
        if low < x < high:
            bend = _second_derivative(function, exponent, x, smooth_value(function, exponent, x))
            least, most = min(least, bend), max(most, bend)
    weight, sag, bend = rise / half, half * half / 4, (most + least) / 2
    around_line = (max(most, 0.0) - min(least, 0.0)) * sag
    is_bounded = math.isfinite(bend_low + bend_high) and abs(centre) + half < _LARGEST_BENT
    if not (is_bounded and abs(weight) * radius + around_line < abs(rise)):
        return middle, 0.0, 0.0, 0.0, abs(rise)  # f is monotone, so its two ends enclose it
    around_parabola = (most - least) * sag + abs(bend) * (abs(slope) + radius / 4) * radius
    if around_parabola < around_line / 2:
        constant = middle - bend * (2 * sag - radius * radius / 4)
        return constant, weight * slope, bend * slope * slope / 2, weight, around_parabola
    constant = middle - (max(most, 0.0) + min(least, 0.0)) * sag
    return constant, weight * slope, 0.0, weight, around_line
