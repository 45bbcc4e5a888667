"""How results show in a notebook. Outlines are orange where p ≤ 0.05, and blue elsewhere."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from html import escape

from roitest.arrays import Indices
from roitest.drawing.previews import preview
from roitest.drawing.views import NOT_SIGNIFICANT, SIGNIFICANT
from roitest.drawing.wording import lesion_table, result_rows
from roitest.findings import Finding


def result_html(result: Finding) -> str:
    rows = [*result_rows(result).items(), *(("note", note) for note in result.notes)]
    return _beside(preview(result.image, result.region), [result.pvalue], rows)


def lesions_html(lesions: Sequence[Finding], holm: list[float] | None, labels: Indices) -> str:
    if not lesions:
        return "<p>No lesion to test.</p>"
    pvalues = holm or [lesion.pvalue for lesion in lesions]
    return _beside(preview(lesions[0].image, labels), pvalues, lesion_table(lesions, holm))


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
