"""The panels that explain a p-value which no truncated density gave."""

import numpy as np
from matplotlib.axes import Axes

from roitest.drawing.wording import selective_text
from roitest.findings import Finding


def draw_bound(axes: Axes, result: Finding, limit: float, alpha: float, colour: str) -> None:
    """`limit` is the most standard errors that noise gives this outline at the level `alpha`."""
    from scipy.special import ndtri

    lead = (result.statistic - result.null_value) / result.standard_error
    one_sided = {"greater": lead, "less": -lead}
    bars = {
        "observed": one_sided.get(result.alternative, abs(lead)),
        f"the most that noise gives any region with this outline, at level {alpha:g}": limit,
        "the same for a region that was fixed beforehand (the naive test)": -float(
            ndtri(alpha if result.alternative in one_sided else alpha / 2)
        ),
    }
    drawn = axes.barh(range(3), list(bars.values()), 0.4, color=[colour, "0.35", "0.7"])
    axes.bar_label(drawn, [f"{value:,.1f}" for value in bars.values()], padding=3)
    for place, label in enumerate(bars):
        axes.text(0.01, place - 0.25, label, size=9, transform=axes.get_yaxis_transform())
    side = {"greater": "above", "less": "below"}.get(result.alternative, "from")
    axes.set(yticks=[], ylim=(2.5, -0.7), xlabel=f"standard errors {side} the null value")
    axes.margins(x=0.12)
    _finish(axes, f"For all regions at once: p {selective_text(result)}")


def draw_controls(axes: Axes, result: Finding, colour: str) -> None:
    """The clear scans in order of score. Unlike a histogram, it shows a rank among crowded ones."""
    scores, weights = np.asarray(result.control_scores), np.asarray(result.control_weights)
    order, patients = np.argsort(scores), float(weights.sum())
    edges = np.r_[0, np.cumsum(weights[order])]
    heights = np.where(np.isfinite(scores), scores, np.nan)[order]
    axes.stairs(heights, edges, baseline=None, color="0.2", linewidth=1.5, label="clear scans")
    if without := weights[scores == -np.inf].sum():
        axes.axvspan(0, without, color="0.9", linewidth=0, label="no region")
    # From the p-value, since equal scores are ranked by sizes that the result does not hold.
    place = (patients + 1) * (1 - result.pvalue)
    axes.axvspan(place, patients + 1, color=colour, alpha=0.3, linewidth=0, label="p-value")
    axes.plot(place, np.float64(result.score), "o", color=colour, mec="black", label="this scan")
    axes.set(xlim=(0, patients + 1), ylabel="score")
    axes.set_xlabel("patients, each shared among their scans, from the weakest up")
    axes.ticklabel_format(axis="y", useOffset=False)
    axes.legend(fontsize=8, frameon=False, ncols=4, loc="upper center", bbox_to_anchor=(0.5, -0.16))
    _finish(axes, f"Against {result.control_patients} control patients: p {selective_text(result)}")


def _finish(axes: Axes, title: str) -> None:
    axes.set_title(title, loc="left", size=10, weight="bold")
    axes.spines[["top", "right"]].set_visible(False)
