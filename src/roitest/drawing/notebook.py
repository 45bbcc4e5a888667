"""How results show in a notebook. Outlines are orange where p ≤ 0.05."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from html import escape

from roitest.arrays import Indices
from roitest.drawing.previews import preview
from roitest.drawing.views import colour_of
from roitest.drawing.wording import LEVEL, lesion_table, origin_of, result_rows, verdict_of
from roitest.findings import Finding


def result_html(result: Finding) -> str:
    rows = list(result_rows(result).items())
    rows += [("p-value from", origin)] if (origin := origin_of(result)) else []
    rows += [("note", note) for note in result.notes]
    verdict = verdict_of(result, result.pvalue, LEVEL)
    return _beside(preview(result.image, result.region, result.grid), [verdict], rows)


def lesions_html(lesions: Sequence[Finding], holm: list[float] | None, labels: Indices) -> str:
    if not lesions:
        return "<p>No lesion to test.</p>"
    pvalues = holm or [lesion.pvalue for lesion in lesions]
    verdicts = [verdict_of(each, p, LEVEL) for each, p in zip(lesions, pvalues, strict=True)]
    picture = preview(lesions[0].image, labels, lesions[0].grid)
    return _beside(picture, verdicts, lesion_table(lesions, holm))


def _beside(picture: str, verdicts: Iterable[str], rows: Iterable[Sequence[str]]) -> str:
    for label, verdict in enumerate(verdicts, start=1):
        picture = picture.replace(f'data-label="{label}"', f'stroke="{colour_of(verdict)}"')
    cell = '<td style="text-align:left;padding:0.2em 0.6em;max-width:32em">{}</td>'
    table = "".join(
        f"<tr>{''.join(cell.format(escape(text)) for text in row)}</tr>" for row in rows
    )
    return (
        '<div style="display:flex;flex-wrap:wrap;gap:1em;align-items:center">'
        f'<div style="width:192px">{picture}</div><table>{table}</table></div>'
    )
