"""Slow and plain ways to the same answers, which share no logic with roitest."""

import mpmath
import numpy as np
from onnx import helper, numpy_helper
from scipy.signal import correlate


def background_line(image, region, variance=1.0, mask=None):
    """The images a + b·z, for region against background over all channels."""
    rest = ~region if mask is None else mask & ~region
    eta = np.broadcast_to(region / region.sum() - rest / rest.sum(), image.shape)
    eta = eta * region.size / image.size
    b = variance * eta / np.sum(variance * eta**2)
    return image - b * np.sum(eta * image), b


def covers(intervals, z, margin=0.0):
    return any(low - margin <= z <= high + margin for low, high in intervals)


def assert_matches_grid(result, a, b, same_selection, points=150, margin=1e-3):
    """Points proven inside must select the same, and points proven outside must not.

    The margin, in standard errors, allows for a float32 oracle near the ends of intervals.
    """
    t, s = result.statistic, result.standard_error
    ends = np.concatenate([result.truncation.ravel(), result.undecided.ravel()])
    ends = ends[np.isfinite(ends)]
    reach = abs(t) + 4 * s
    grid = [np.linspace(-reach, reach, points), ends - 2 * margin * s, ends + 2 * margin * s]
    grid += [np.linspace(low, high, 7)[1:-1] for low, high in result.truncation]
    checked = 0
    for z in np.concatenate(grid):
        if np.abs(z - ends).min() > margin * s and not covers(result.undecided, z):
            assert same_selection(a + b * z) == covers(result.truncation, z), f"z = {z}"
            checked += 1
    assert covers(result.truncation, t)
    assert checked > points / 20


def linear_piece(model, a, b, z):
    """The paper's forward pass: output = intercept + slope·z, and the piece on which it holds."""
    constants = {t.name: numpy_helper.to_array(t).astype(float) for t in model.graph.initializer}
    values = {"image": np.stack([a, b])[:, None]}  # intercept and slope × channel × space
    crossings = []

    def pick_largest(options):
        best = (options[:, 0] + options[:, 1] * z).argmax(axis=0)
        winner = np.take_along_axis(options, best[None, None], axis=0)[0]
        lead = winner - options
        moving = lead[:, 1] != 0
        crossings.append(-lead[:, 0][moving] / lead[:, 1][moving])
        return winner

    for node in model.graph.node:
        x, kind = values[node.input[0]], node.op_type
        if kind == "Conv":
            kernel, bias = constants[node.input[1]], constants[node.input[2]]
            pad = helper.get_node_attr_value(node, "pads")[0]
            padded = np.pad(x, [(0, 0), (0, 0), (pad, pad), (pad, pad)])
            y = np.concatenate([correlate(padded, k[None], "valid", "direct") for k in kernel], 1)
            y[0] += bias[:, None, None]
        elif kind in ("Relu", "LeakyRelu", "Abs"):
            leak = {"Relu": 0.0, "LeakyRelu": 0.01, "Abs": -1.0}[kind]
            y = pick_largest(np.stack([x, leak * x]))
        elif kind in ("MaxPool", "AveragePool"):
            corners = np.stack([x[..., i::2, j::2] for i in (0, 1) for j in (0, 1)])
            y = pick_largest(corners) if kind == "MaxPool" else corners.mean(axis=0)
        elif kind == "Resize":
            y = x.repeat(2, axis=2).repeat(2, axis=3)
        elif kind == "Concat":
            y = np.concatenate([values[name] for name in node.input], axis=1)
        else:
            assert kind == "Sub"
            y = x - values[node.input[1]]
        values[node.output[0]] = y
    return values[model.graph.output[0].name][:, 0], np.concatenate(crossings)


def region_piece(model, a, b, z, threshold):
    """The region at z, and the interval around z on which no unit or pixel switches."""
    (intercept, slope), crossings = linear_piece(model, a, b, z)
    moving = slope != 0
    crossings = np.concatenate([crossings, (threshold - intercept[moving]) / slope[moving]])
    low, high = crossings[crossings <= z], crossings[crossings > z]
    return intercept + slope * z > threshold, low.max(initial=-np.inf), high.min(initial=np.inf)


def walk_breakpoints(model, a, b, region, threshold, start, stop):
    """The paper's homotopy: the truncation set within [start, stop], one piece at a time."""
    intervals, z = [], start
    while z < stop:
        here, _, end = region_piece(model, a, b, z + 1e-10, threshold)
        end = min(end, stop)
        if np.array_equal(here, region):
            begins = intervals.pop()[0] if intervals and intervals[-1][1] == z else z
            intervals.append((begins, end))
        z = end
    return intervals


def exact_mass(low, high):
    """P(low < Z < high), to 60 digits."""
    with mpmath.workdps(60):
        low, high = mpmath.mpf(low), mpmath.mpf(high)
        if high <= low:
            return mpmath.mpf(0)
        return (
            mpmath.ncdf(-low) - mpmath.ncdf(-high)
            if low > 0
            else mpmath.ncdf(high) - mpmath.ncdf(low)
        )


def exact_pvalue(intervals, t, alternative):
    """In standard errors."""

    def mass(start, stop):
        return sum(exact_mass(max(low, start), min(high, stop)) for low, high in intervals)

    total, above, below = mass(-np.inf, np.inf), mass(t, np.inf), mass(-np.inf, t)
    extreme = {
        "greater": above,
        "less": below,
        "equal-tailed": 2 * min(above, below),
        "two-sided": mass(abs(t), np.inf) + mass(-np.inf, -abs(t)),
    }
    return extreme[alternative] / total
