"""Results as text."""

import math

import typer

import roitest
from roitest.drawing.wording import lesion_table, result_rows, shared_rows


def print_result(title: str, result: "roitest.Result", confidence: float | None = None) -> None:
    """With a confidence level, the interval and the estimate are printed too."""
    typer.secho(title, bold=True)
    rows = result_rows(result)
    if confidence is not None and result.status != "no_region":
        rows["estimate"] = _effect(result, confidence)
    print_rows(rows)
    _print_notes(result.notes)


def print_lesions(
    title: str, results: "roitest.LesionResults", confidence: float | None = None
) -> None:
    typer.secho(title, bold=True)
    if not results.lesions:
        typer.echo("  no lesion to test")
        _print_notes(results.notes)
        return
    holm = results.adjusted_pvalues.tolist() if results.correction == "holm" else None
    table = lesion_table(results.lesions, holm)
    if confidence is not None:
        table[0].append("estimate")
        for row, lesion in zip(table[1:], results.lesions, strict=True):
            row += [] if lesion.status == "no_region" else [_effect(lesion, confidence)]
    print_table(table)
    print_rows(shared_rows(results.lesions[0]))
    notes = dict.fromkeys(note for lesion in results.lesions for note in lesion.notes)
    uncorrected = () if holm else ("The p-values are not corrected for the number of lesions.",)
    _print_notes((*notes, *uncorrected))


def print_calibration(calibration: "roitest.Calibration") -> None:
    patients = "" if calibration.groups is None else f" of {calibration.groups} patients"
    tests = len(calibration.pvalues)
    typer.secho(f"{calibration.images} null images{patients} gave {tests} tests", bold=True)
    rows = {"false positives": f"{calibration.false_positive_rate}"}
    if calibration.naive_false_positive_rate.total:
        rows["by the naive test"] = f"{calibration.naive_false_positive_rate}"
    if (uniformity := calibration.uniformity_pvalue) is not None:
        rows["uniformity"] = f"p = {uniformity:.2g} (Kolmogorov-Smirnov; small is bad)"
    print_rows(rows)
    typer.echo(f"  {calibration.verdict}")
    if calibration.power:
        typer.secho("Inserted lesions", bold=True)
        table = [["height", "found", "significant if found", "found and significant"]]
        for point in calibration.power:
            shares = (f"{r.value:.3f}" if r.total else "-" for r in (point.found, point.power))
            table.append([f"{point.height:g}", *shares, str(point.overall)])
        print_table(table)
    _print_notes(calibration.notes)


def print_rows(rows: dict[str, str]) -> None:
    for label, value in rows.items():
        typer.echo(f"  {label:<19}{value}")


def print_table(rows: list[list[str]]) -> None:
    widths = [max(len(row[i]) for row in rows if i < len(row)) for i in range(len(rows[0]))]
    for row in rows:
        typer.echo("  " + "  ".join(map(str.ljust, row, widths)).rstrip())


def _effect(result: "roitest.Result", confidence: float) -> str:
    (low, high), estimate = result.confidence_interval(confidence), result.estimate()
    centre = "unknown" if math.isnan(estimate) else f"{estimate:.4g}"
    return f"{centre} ({100 * confidence:g}% interval {low:.4g} to {high:.4g})"


def _print_notes(notes: tuple[str, ...]) -> None:
    for note in notes:
        typer.echo(f"  note: {note}")
