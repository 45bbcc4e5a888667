"""A result's numbers in words, as the terminal, figures and notebooks show them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # the command prints its help without NumPy
    from roitest.findings import Finding


def format_pvalue(log_pvalue: float) -> str:
    """Four digits, even below the smallest float."""
    if log_pvalue > -700 or not math.isfinite(log_pvalue):
        return f"{math.exp(log_pvalue):.4g}"
    exponent, fraction = divmod(log_pvalue / math.log(10), 1)
    return f"{10**fraction:.4g}e{exponent:.0f}"


def selective_text(result: Finding) -> str:
    """With its relation, such as "= 0.02"."""
    relation = "≤" if result.status == "incomplete" else "="
    return f"{relation} {format_pvalue(result.log_pvalue)}{' (approximate)' * result.approximate}"


def naive_text(result: Finding, digits: int = 2) -> str:
    return f"= {result.naive_pvalue:.{digits}g}" if result.naive_pvalue else "< 1e-300"


def why_untested(result: Finding) -> str:
    if 0 < result.region_size < result.image[0].size:
        return "no pixel is left to compare it with"
    return f"{'every' if result.region_size else 'no'} pixel was selected"


def result_rows(result: Finding) -> dict[str, str]:
    if result.status == "no_region":
        return {"no region to test": why_untested(result)}
    rows = {"region size": f"{result.region_size} of {result.image[0].size} pixels"}
    if result.volume_mm3 is not None:
        rows["volume"] = f"{_volume(result.volume_mm3)} mm³"
    if result.control_patients is not None:
        return (
            rows
            | {
                "score": f"{result.score:.4g}",
                "p-value": f"{result.pvalue:.4g} (among all clear scans)",
                "given a region": f"{result.pvalue_given_region:.4g} (among clear scans with one)",
            }
            | shared_rows(result)
        )
    naive = naive_text(result, 4).removeprefix("= ").replace("<", "below")
    rows["mean difference"] = f"{result.statistic:.4g} (standard error {result.standard_error:.4g})"
    if result.null_value:
        rows["under the null"] = f"{result.null_value:.4g}"
    rows["naive p-value"] = f"{naive} (not valid: it ignores the selection)"
    if result.permutation_pvalue is not None:
        rows["permutation"] = f"{result.permutation_pvalue:.4g} (not valid: for comparison only)"
    return rows | {"selective p-value": _selective(result)} | shared_rows(result)


def shared_rows(result: Finding) -> dict[str, str]:
    """What is the same for all the lesions of an image."""
    rows = {} if result.noise is None else {"noise": result.noise}
    if result.control_patients is not None:
        rows["controls"] = f"{result.control_patients} patients"
    if result.dice is not None:
        rows["split"] = f"seed {result.seed}; Dice {result.dice:.2f} with the plain image's region"
    return rows


def lesion_table(lesions: Sequence[Finding], holm: Sequence[float] | None) -> list[list[str]]:
    """Its first row holds the headings."""
    has_volumes = any(lesion.volume_mm3 is not None for lesion in lesions)
    has_controls = any(lesion.control_patients is not None for lesion in lesions)
    headings = ["score", "p", "given a region"] if has_controls else ["difference", "selective p"]
    holm = None if has_controls else holm  # a rank holds for all of a scan's lesions at once
    table = [["lesion", "pixels", *["mm³"] * has_volumes, "centre", *headings]]
    table[0] += ["Holm p"] * bool(holm)
    for index, lesion in enumerate(lesions):
        sizes = [str(lesion.region_size), *[_volume(lesion.volume_mm3 or 0)] * has_volumes]
        centre = ",".join(f"{place:.0f}" for place in lesion.centre_voxel or ())
        numbers = [f"{lesion.score if has_controls else lesion.statistic:.4g}", _selective(lesion)]
        numbers += [f"{lesion.pvalue_given_region:.4g}"] if has_controls else []
        numbers += [f"{holm[index]:.4g}"] if holm else []
        cells = ["nothing to compare"] if lesion.status == "no_region" else numbers
        table.append([str(index + 1), *sizes, centre, *cells])
    return table


def _volume(cubic_millimetres: float) -> str:
    return f"{cubic_millimetres:,.0f}" if cubic_millimetres >= 1000 else f"{cubic_millimetres:.4g}"


def _selective(result: Finding) -> str:
    text = format_pvalue(result.log_pvalue)
    if result.status == "incomplete":
        text = f"at most {text} (incomplete; at least {result.pvalue_bounds[0]:.4g})"
    return f"{text} (approximate)" if result.approximate else text
