"""A cohort's rows as text."""

import json
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from roitest.cohort.layout import LESIONS, REPORT, TABLE, Row
from roitest.drawing.wording import LEVEL, format_pvalue

if TYPE_CHECKING:
    from roitest.cohort.table import Cohort

_LINE = "{:<11}{:>12}{:>14}{:>12}{:>8}  {}"
_AGAINST_NOISE = ("selective p", "naive p", "difference"), ("naive_pvalue", "statistic")
_AGAINST_CONTROLS = ("p", "given region", "score"), ("pvalue_given_region", "score")
"""Three headings, and the fields under the last two."""


def printable(text: str) -> str:
    """A name from a file or a model must not send commands to the terminal."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


class RowPrinter:
    """With JSON, all that is not a row goes to standard error."""

    def __init__(self, as_json: bool, has_controls: bool) -> None:
        self._as_json = as_json
        self._headings, self._columns = _AGAINST_CONTROLS if has_controls else _AGAINST_NOISE
        self._has_heading = False

    def row(self, row: Row) -> None:
        if self._as_json:
            typer.echo(json.dumps(row))
            if "error" in row:
                typer.echo(f"Failed: {printable(row['error'])}", err=True)
            return
        if not self._has_heading:
            self._has_heading = True
            heading = ("status", *self._headings, "pixels", "scan")
            typer.secho(_LINE.format(*heading), bold=True)
        name = row.get("error") or row["image"]
        other, statistic, size = (
            "" if row.get(column) is None else f"{row[column]:{form}}"
            for column, form in zip(
                (*self._columns, "region_size"), (".2g", ".4g", ""), strict=True
            )
        )
        numbers = _selective(row), "<1e-300" if other == "0" else other, statistic, size
        status = row["status"].replace("_", " ")
        typer.echo(_LINE.format(status, *numbers, printable(name + _extras(row))))

    def summary(self, cohort: "Cohort", out: Path | None) -> None:
        counts = (f"{n} {status.replace('_', ' ')}" for status, n in cohort.counts.items() if n)
        found = cohort.findings(LEVEL)
        lines = [
            f"\n{len(cohort.rows)} in all: {', '.join(counts)}.",
            f"With p ≤ {LEVEL}: {found['pvalue']} uncorrected, {found['bh_pvalue']} after "
            f"Benjamini-Hochberg, {found['holm_pvalue']} after Holm.",
        ]
        notes = dict.fromkeys(note for row in cohort.rows for note in row.get("notes", ()))
        lines += [f"Note on some rows: {note}" for note in list(notes)[:5]]
        if out is not None:
            has_lesions = any(row.get("lesions") for row in cohort.rows)
            tables = f"{out / TABLE}, {out / LESIONS}" if has_lesions else out / TABLE
            lines.append(printable(f"Wrote {tables} and {out / REPORT}."))
        typer.echo("\n".join(lines), err=self._as_json)


def _selective(row: Row) -> str:
    if row["pvalue"] is None:
        return ""
    text = format_pvalue(row["pvalue"])
    return f"≤{text.removeprefix('<')}" if row["status"] == "incomplete" else text


def _extras(row: Row) -> str:
    text = f" [slice {row['slice']}]" if "slice" in row else ""
    if row.get("lesions"):
        text += f"  ({len(row['lesions'])} lesion(s))"
    if row["pvalue"] is not None and "confidence_interval" in row:
        low, high = ("open" if end is None else f"{end:.4g}" for end in row["confidence_interval"])
        text += f"  ({100 * row['confidence_level']:g}% interval {low} to {high})"
    return text
