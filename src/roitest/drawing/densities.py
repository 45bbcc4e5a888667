"""The null density of the statistic, with and without the selection."""

import math
from typing import TypeVar

import numpy as np
from matplotlib.axes import Axes

from roitest.arrays import Floats, Interval
from roitest.drawing.wording import conditional_text, naive_text
from roitest.findings import Finding
from roitest.stats.pvalues import Question

Number = TypeVar("Number", float, Floats)

_SET_COLOUR = "#cfe8c9"
# The close view leaves out densities below exp(-7) of the highest.
_LOG_DENSITY_RANGE = 7.0


class NullPlots:
    """Works in standard errors from the null value, and draws in the statistic's units."""

    def __init__(self, result: Finding) -> None:
        self._result = result
        self._centre = result.null_value
        self._statistic = (result.statistic - self._centre) / result.standard_error
        self._question = Question(self._statistic, result.alternative)  # type: ignore[arg-type]
        self._inside = self._standardised(result.truncation)
        self._undecided = self._standardised(result.undecided)
        self._set_name = "Z: gives the same region" + " (sampled)" * (result.search == "lattice")

    def draw(self, naive: Axes | None, selective: Axes, colour: str) -> None:
        result, t = self._result, self._statistic
        if naive is not None:
            self._panel(naive, [(-math.inf, math.inf)], (min(-4, t), max(4, t)), "0.6")
            naive.set_title(f"Ignoring the selection: p {naive_text(result)}", loc="left", size=10)
        self._panel(selective, self._inside, self._close_view(), colour)
        selective.set_title(conditional_text(result), loc="left", size=10, weight="bold")
        selective.set_xlabel("statistic")
        if all(low == high for low, high in self._inside):
            selective.text(
                0.02, 0.9, "No other value is known\nto give the same region.",
                size=9, va="top", transform=selective.transAxes,
            )  # fmt: skip
        legend = {
            label: handle
            for axes in filter(None, (naive, selective))
            for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)
        }
        selective.legend(
            legend.values(), legend.keys(), fontsize=8, frameon=False, ncols=len(legend),
            loc="upper center", bbox_to_anchor=(0.5, -0.16 if naive is None else -0.36),
        )  # fmt: skip

    def _panel(self, axes: Axes, support: list[Interval], view: Interval, colour: str) -> None:
        margin = 0.06 * (view[1] - view[0])
        view = (view[0] - margin, view[1] + margin)
        is_truncated = self._inside != [(-math.inf, math.inf)]
        for low, high in _clipped(self._inside if is_truncated else [], view):
            span = self._in_units(low), self._in_units(high)
            axes.axvspan(*span, color=_SET_COLOUR, linewidth=1.5, zorder=0, label=self._set_name)
        for low, high in _clipped(self._undecided, view):
            span = self._in_units(low), self._in_units(high)
            axes.axvspan(*span, color="0.95", linewidth=0, zorder=-1, label="not searched")
        peak = _nearest_to_zero(support)
        for interval in _clipped(support, view):
            for low, high in self._question.split(*interval):
                # The second grid resolves the peak where the statistic is very far out.
                near = np.clip(np.linspace(-5, 5, 200) + np.clip(0, low, high), low, high)
                z = np.union1d(np.linspace(low, high, 200), near)
                x, density = self._in_units(z), np.exp((peak - z) * (peak + z) / 2)
                axes.plot(x, density, color="0.2", linewidth=1.2)
                if self._question.is_extreme(low, high):
                    axes.fill_between(x, density, color=colour, linewidth=0, label="p-value")
        axes.axvline(self._result.statistic, color="black", linestyle="--", label="observed")
        axes.set_xlim(self._in_units(view[0]), self._in_units(view[1]))
        axes.set(ylim=(0, 1.08), yticks=[], ylabel="null density")
        axes.locator_params(axis="x", nbins=6)
        axes.ticklabel_format(axis="x", useOffset=False)
        axes.spines[["top", "right"]].set_visible(False)

    def _close_view(self) -> Interval:
        """Holds the statistic and nearly all of the truncated distribution."""
        t = self._statistic
        reach = math.sqrt(_nearest_to_zero(self._inside) ** 2 + 2 * _LOG_DENSITY_RANGE)
        ends = [t, *(end for piece in _clipped(self._inside, (-reach, reach)) for end in piece)]
        return (min(ends), max(ends)) if max(ends) - min(ends) > 1e-9 else (t - 1, t + 1)

    def _standardised(self, intervals: Floats) -> list[Interval]:
        scaled = (intervals - self._centre) / self._result.standard_error
        return [(low, high) for low, high in scaled.tolist()]

    def _in_units(self, z: Number) -> Number:
        return self._centre + z * self._result.standard_error


def _clipped(intervals: list[Interval], view: Interval) -> list[Interval]:
    pieces = ((max(low, view[0]), min(high, view[1])) for low, high in intervals)
    return [(low, high) for low, high in pieces if low < high]


def _nearest_to_zero(intervals: list[Interval]) -> float:
    return min((max(low, -high, 0.0) for low, high in intervals), default=0.0)
