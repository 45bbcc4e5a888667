"""How results show in a notebook. Outlines are orange where p ≤ 0.05, and blue elsewhere."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from html import escape
from typing import TYPE_CHECKING

from roitest.report.previews import preview
from roitest.report.views import NOT_SIGNIFICANT, SIGNIFICANT
from roitest.report.wording import naive_text, selective_text, why_untested

if TYPE_CHECKING:
    from roitest.inference.lesions import LesionResults
    from roitest.inference.result import Result


def result_html(result: Result) -> str:
    rows = [("no region to test", why_untested(result))]
    if result.status != "no_region":
        rows = [
            ("selective p-value", selective_text(result).removeprefix("= ")),
            ("naive p-value (not valid)", naive_text(result).removeprefix("= ")),
            ("statistic", f"{result.statistic:.4g} (standard error {result.standard_error:.4g})"),
            ("region", f"{result.region_size:,} of {result.region.size:,} pixels"),
            ("test", f"{result.method}, {result.alternative}"),
            ("status", result.status),
        ]
    if result.dice is not None:
        rows.append(("split", f"seed {result.seed}, Dice {result.dice:.2f}"))
    picture = preview(result.image, result.region)
    return _beside(picture, [result.pvalue], rows + [("note", note) for note in result.notes])


def lesions_html(results: LesionResults) -> str:
    if not results.lesions:
        return "<p>No lesion to test.</p>"
    rows = [("lesion", "pixels", "statistic", "selective p", f"corrected ({results.correction})")]
    rows += [
        (
            str(index + 1),
            f"{lesion.region_size:,}",
            f"{lesion.statistic:.4g}",
            selective_text(lesion).removeprefix("= "),
            f"{results.adjusted_pvalues[index]:.4g}",
        )
        for index, lesion in enumerate(results.lesions)
    ]
    picture = preview(results.lesions[0].image, results.labels)
    return _beside(picture, results.adjusted_pvalues, rows)


def _beside(picture: str, pvalues: Iterable[float], rows: Iterable[Sequence[str]]) -> str:
    for label, pvalue in enumerate(pvalues, start=1):
        colour = SIGNIFICANT if pvalue <= 0.05 else NOT_SIGNIFICANT
        picture = picture.replace(f'data-label="{label}"', f'stroke="{colour}"')
    cell = '<td style="text-align:left;padding:0.2em 0.6em;max-width:32em">{}</td>'
    table = "".join(
        f"<tr>{''.join(cell.format(escape(text)) for text in row)}</tr>" for row in rows
    )
    return (
        '<div style="display:flex;flex-wrap:wrap;gap:1em;align-items:center">'
        f'<div style="width:192px">{picture}</div><table>{table}</table></div>'
    )
