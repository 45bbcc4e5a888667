"""`calibration.plot()`."""

from __future__ import annotations

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from roitest.calibration.measured import Measured

_SELECTIVE, _NAIVE, _GUIDE = "#0072b2", "#d55e00", "0.45"
# The 95% point of Kolmogorov's distribution.
_BAND = 1.358


def plot_calibration(calibration: Measured, figure: Figure | None = None) -> Figure:
    """By default in a new pyplot figure."""
    if figure is None:
        from matplotlib import pyplot

        figure = pyplot.figure()
    panels = 2 if calibration.power else 1
    figure.set_size_inches(4.6 * panels + 0.8, 4.8)
    figure.set_layout_engine("constrained")
    axes = figure.subplots(1, panels, squeeze=False)[0]
    _draw_uniformity(axes[0], calibration)
    if calibration.power:
        _draw_power(axes[1], calibration)
    figure.suptitle(calibration.verdict, fontsize="medium")
    return figure


def _draw_uniformity(axes: Axes, calibration: Measured) -> None:
    count, ends = len(calibration.pvalues), np.array([0.0, 1.0])
    axes.plot(ends, ends, color=_GUIDE, linewidth=1, linestyle="--", label="uniform")
    if calibration.uniformity_pvalue is not None:
        band = _BAND / np.sqrt(count)
        axes.fill_between(ends, ends - band, ends + band, color="0.9", label="its 95% band")
    curves = (
        ("selective", calibration.pvalues, calibration.false_positive_rate, _SELECTIVE),
        ("naive", calibration.naive_pvalues, calibration.naive_false_positive_rate, _NAIVE),
    )
    for name, pvalues, rate, colour in (curve for curve in curves if len(curve[1])):
        total = max(count, rate.total)  # the rate may count the images with no region too
        shares = np.r_[np.arange(count + 1) / total, 1]
        label = f"{name}: {rate.value:.3f} false positives"
        axes.step(np.r_[0, np.sort(pvalues), 1], shares, where="post", color=colour, label=label)
    axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02), title=f"{count} tests on null images")
    axes.set(xlabel="p-value", ylabel="share of p-values at or below it")
    axes.legend(loc="lower right", fontsize="small")


def _draw_power(axes: Axes, calibration: Measured) -> None:
    points = sorted(calibration.power, key=lambda point: point.height)
    heights = [point.height for point in points]
    for label, rates, colour in (
        ("found by the model", [point.found for point in points], _GUIDE),
        ("found and significant", [point.overall for point in points], _SELECTIVE),
    ):
        errors = np.transpose([(r.value - r.low, r.high - r.value) for r in rates])
        values = [rate.value for rate in rates]
        axes.errorbar(heights, values, errors, color=colour, marker="o", capsize=3, label=label)
    axes.set(ylim=(-0.02, 1.02), title="Inserted lesions, with 95% intervals")
    axes.set(xlabel="height of the lesion", ylabel="share of lesions")
    axes.legend(fontsize="small")
