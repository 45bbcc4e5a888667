"""Results as text."""

import math

import typer

import roitest


def format_pvalue(log_pvalue: float) -> str:
    """Four digits, even below the smallest float."""
    if log_pvalue > -700 or not math.isfinite(log_pvalue):
        return f"{math.exp(log_pvalue):.4g}"
    exponent, fraction = divmod(log_pvalue / math.log(10), 1)
    return f"{10**fraction:.4g}e{exponent:.0f}"


def print_result(title: str, result: "roitest.Result") -> None:
    typer.secho(title, bold=True)
    if result.status == "no_region":
        typer.echo(
            f"  no region to test: {'every' if result.region_size else 'no'} pixel was selected"
        )
        return
    selective = format_pvalue(result.log_pvalue)
    if result.status == "incomplete":
        selective = f"at most {selective} (incomplete; at least {result.pvalue_bounds[0]:.4g})"
    naive = f"{result.naive_pvalue:.4g}" if result.naive_pvalue else "below 1e-300"
    rows = {
        "region size": f"{result.region_size} of {result.region.size} pixels",
        "mean difference": f"{result.statistic:.4g} (standard error {result.standard_error:.4g})",
        "naive p-value": f"{naive} (not valid: it ignores the selection)",
        "selective p-value": selective,
    }
    for label, value in rows.items():
        typer.echo(f"  {label:<19}{value}")
    for note in result.notes:
        typer.echo(f"  note: {note}")
