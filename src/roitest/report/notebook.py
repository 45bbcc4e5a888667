"""How a result shows in a notebook."""

from __future__ import annotations

from html import escape
from typing import TYPE_CHECKING

from roitest.report.previews import preview
from roitest.report.views import NOT_SIGNIFICANT, SIGNIFICANT
from roitest.report.wording import naive_text, no_region_text, selective_text

if TYPE_CHECKING:
    from roitest.inference.result import Result


def result_html(result: Result) -> str:
    """The scan with the region's outline, orange if p ≤ 0.05, beside the numbers."""
    rows = [("status", no_region_text(result))]
    if result.status != "no_region":
        rows = [
            ("selective p-value", selective_text(result).removeprefix("= ")),
            ("naive p-value (not valid)", naive_text(result).removeprefix("= ")),
            ("statistic", f"{result.statistic:.4g} (standard error {result.standard_error:.4g})"),
            ("region", f"{result.region_size:,} of {result.region.size:,} pixels"),
            ("test", f"{result.method}, {result.alternative}"),
            ("status", result.status),
        ]
    cells = "".join(
        f'<tr><th style="text-align:left">{label}</th>'
        f'<td style="text-align:left;max-width:32em">{escape(text)}</td></tr>'
        for label, text in rows + [("note", note) for note in result.notes]
    )
    picture = preview(result.image, result.region)  # type: ignore[attr-defined, unused-ignore]
    colour = SIGNIFICANT if result.pvalue <= 0.05 else NOT_SIGNIFICANT
    return (
        '<div style="display:flex;flex-wrap:wrap;gap:1em;align-items:center">'
        f'<div style="width:192px;color:{colour}">{picture}</div>'
        f"<table>{cells}</table></div>"
    )
