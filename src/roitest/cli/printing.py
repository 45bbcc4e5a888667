"""Results as text."""

import math

import typer

import roitest
from roitest.report.wording import format_pvalue, why_untested


def print_result(title: str, result: "roitest.Result", confidence: float | None = None) -> None:
    """With a confidence level, the interval and the estimate are printed too."""
    typer.secho(title, bold=True)
    if result.status == "no_region":
        typer.echo(f"  no region to test: {why_untested(result)}")
        _print_notes(result.notes)
        return
    naive = f"{result.naive_pvalue:.4g}" if result.naive_pvalue else "below 1e-300"
    rows = {
        "region size": f"{result.region_size} of {result.region.size} pixels",
        "mean difference": f"{result.statistic:.4g} (standard error {result.standard_error:.4g})",
    }
    if result.null_value:
        rows["under the null"] = f"{result.null_value:.4g}"
    rows["naive p-value"] = f"{naive} (not valid: it ignores the selection)"
    if result.permutation_pvalue is not None:
        rows["permutation"] = f"{result.permutation_pvalue:.4g} (not valid: for comparison only)"
    rows["selective p-value"] = _selective(result)
    if confidence is not None:
        rows["unbiased estimate"] = _effect(result, confidence)
    print_rows(rows | _split_row(result))
    _print_notes(result.notes)


def print_lesions(
    title: str, results: "roitest.LesionResults", confidence: float | None = None
) -> None:
    import numpy as np

    typer.secho(title, bold=True)
    if not results.lesions:
        typer.echo("  no lesion to test")
        return
    adjusted = ["Holm p"] if results.correction == "holm" else []
    effect = [] if confidence is None else ["unbiased estimate"]
    table = [["lesion", "pixels", "centre", "difference", "selective p", *adjusted, *effect]]
    for number, lesion in enumerate(results.lesions, start=1):
        centre = ",".join(f"{place:.0f}" for place in np.argwhere(lesion.region).mean(axis=0))
        row = [str(number), str(lesion.region_size), centre]
        if lesion.status == "no_region":
            table.append([*row, "nothing to compare"])
            continue
        row += [f"{lesion.statistic:.4g}", _selective(lesion)]
        if adjusted:
            row.append(f"{results.adjusted_pvalues[number - 1]:.4g}")
        table.append(row if confidence is None else [*row, _effect(lesion, confidence)])
    print_table(table)
    print_rows(_split_row(results.lesions[0]))
    notes = dict.fromkeys(note for lesion in results.lesions for note in lesion.notes)
    uncorrected = () if adjusted else ("The p-values are not corrected for the number of lesions.",)
    _print_notes((*notes, *uncorrected))


def print_calibration(calibration: "roitest.Calibration") -> None:
    patients = "" if calibration.groups is None else f" of {calibration.groups} patients"
    tests = len(calibration.pvalues)
    typer.secho(f"{calibration.images} null images{patients} gave {tests} tests", bold=True)
    rows = {
        "false positives": f"{calibration.false_positive_rate}",
        "by the naive test": f"{calibration.naive_false_positive_rate}",
    }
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


def _selective(result: "roitest.Result") -> str:
    text = format_pvalue(result.log_pvalue)
    if result.status == "incomplete":
        text = f"at most {text} (incomplete; at least {result.pvalue_bounds[0]:.4g})"
    return f"{text} (approximate)" if result.approximate else text


def _effect(result: "roitest.Result", confidence: float) -> str:
    (low, high), estimate = result.confidence_interval(confidence), result.estimate()
    centre = "unknown" if math.isnan(estimate) else f"{estimate:.4g}"
    return f"{centre} ({100 * confidence:g}% interval {low:.4g} to {high:.4g})"


def _split_row(result: "roitest.Result") -> dict[str, str]:
    if result.dice is None:
        return {}
    return {"split": f"seed {result.seed}; Dice {result.dice:.2f} with the plain image's region"}


def _print_notes(notes: tuple[str, ...]) -> None:
    for note in notes:
        typer.echo(f"  note: {note}")
