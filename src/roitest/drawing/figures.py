"""The figures of `Result.plot` and `LesionResults.plot`."""

from collections.abc import Callable, Sequence

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure

from roitest.arrays import Floats, Indices
from roitest.drawing.densities import NullPlots
from roitest.drawing.evidence import draw_bound, draw_controls
from roitest.drawing.planes import is_volume, main_plane, projections
from roitest.drawing.scans import draw_plane
from roitest.drawing.views import colour_of
from roitest.drawing.wording import (
    is_from_bound,
    naive_text,
    pvalue_text,
    selective_text,
    verdict_of,
    why_untested,
)
from roitest.findings import Finding

Canvas = Figure | SubFigure

_MOST_LISTED = 15


def plot_result(
    result: Finding,
    noise_limit: Callable[[], float],
    title: str | None,
    alpha: float,
    figure: Canvas | None,
) -> Canvas:
    """`noise_limit` is as for `draw_bound`. It may be slow, so it is called only if it is shown."""
    is_tested = result.status != "no_region"
    if figure is None:
        figure = plt.figure(figsize=(9.5 if is_tested else 4.5, 4), layout="constrained")
    colour = colour_of(verdict_of(result, result.pvalue, alpha))
    # If noise was added, the naive p-value is about another statistic, and gets no panel.
    has_naive = result.search is not None and not is_from_bound(result)
    mosaic = "AB\nAC" if has_naive else "AC" if is_tested else "A"
    panels = figure.subplot_mosaic(mosaic, width_ratios=(2, 3) if is_tested else None)
    if result.control_scores is not None:
        draw_controls(panels["C"], result, colour)
    elif is_from_bound(result):
        draw_bound(panels["C"], result, noise_limit(), alpha, colour)
    elif is_tested:
        NullPlots(result).draw(panels.get("B"), panels["C"], colour)
    draw_plane(panels["A"], plane := main_plane(result.image, result.region, result.grid), [colour])
    panels["A"].set_xlabel("\n".join(filter(None, (_outcome(result), plane.caption))))
    panels["A"].set_title(title or "", parse_math=False)
    return figure


def _outcome(result: Finding) -> str:
    if result.status == "no_region":
        return f"No region to test: {why_untested(result)}"
    if result.pvalue_given_region is not None:
        return f"p {selective_text(result)}\ngiven a region, p = {result.pvalue_given_region:.4g}"
    return f"selective p {selective_text(result)}\nnaive p {naive_text(result)}"


def plot_lesions(
    image: Floats,
    labels: Indices,
    lesions: Sequence[Finding],
    holm: Sequence[float] | None,
    title: str | None,
    alpha: float,
    figure: Canvas | None,
) -> Canvas:
    """Verdicts go by the `holm` p-values, if there are any."""
    pvalues = holm or [lesion.pvalue for lesion in lesions]
    verdicts = [verdict_of(each, p, alpha) for each, p in zip(lesions, pvalues, strict=True)]
    grid = lesions[0].grid if lesions else None
    planes = (
        projections(image, labels, grid) if is_volume(labels) else [main_plane(image, labels, grid)]
    )
    if figure is None:
        figure = plt.figure(figsize=(6.5 + 2.5 * len(planes), 4), layout="constrained")
    widths = [1] * len(planes) + [1.4 if len(planes) > 1 else 1.1]
    *panels, table = np.ravel(figure.subplots(1, len(widths), width_ratios=widths))
    for panel, plane in zip(panels, planes, strict=True):
        draw_plane(panel, plane, list(map(colour_of, verdicts)))
    is_ranked = any(lesion.control_patients for lesion in lesions)
    heading = "p" if holm is None or is_ranked else "Holm p"
    lines = [
        (str(index + 1), f"{lesion.region_size:,}", pvalue_text(lesion, pvalues[index]), verdict)
        for index, (lesion, verdict) in enumerate(zip(lesions, verdicts, strict=True))
    ]
    _draw_list(table, ("lesion", "pixels", heading, "verdict"), lines, pvalues, alpha)
    if title:
        figure.suptitle(title, parse_math=False)
    return figure


def _draw_list(
    axes: Axes,
    headings: Sequence[str],
    lines: Sequence[Sequence[str]],
    pvalues: Sequence[float],
    alpha: float,
) -> None:
    """Each line ends with its verdict. Of too many, those with the least p-values are listed."""
    axes.set_axis_off()
    found = sum(p <= alpha for p in pvalues)
    title = f"Significant at {alpha:g}: {found} of {len(lines)}" if lines else "No lesion to test"
    axes.set_title(title, loc="left", size=10, weight="bold")
    listed = sorted(np.argsort(pvalues, kind="stable")[:_MOST_LISTED].tolist())
    shown = [headings, *(lines[index] for index in listed)] if lines else []
    heights = 1 - np.arange(1, _MOST_LISTED + 3) / (_MOST_LISTED + 2)
    for y, (*numbers, verdict) in zip(heights, shown, strict=False):
        for x, text in zip((0.11, 0.32, 0.6), numbers, strict=True):
            axes.text(x, y, text, ha="right")
        if y < heights[0]:
            axes.plot(0.66, y + 0.013, "s", color=colour_of(verdict), scalex=False, scaley=False)
        axes.text(0.69, y, verdict)
    if len(lines) > len(listed):
        axes.text(0, heights[-1], f"and {len(lines) - len(listed):,} with p-values no smaller")
