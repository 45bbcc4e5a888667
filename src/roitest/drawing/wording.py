"""A result's numbers in words, as the terminal, figures and notebooks show them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # the command prints its help without NumPy
    from roitest.findings import Finding


LEVEL = 0.05
"""The level that summaries, verdicts and warnings go by, unless the user names another."""
_LEAST_PVALUE = 1e-300


def format_pvalue(pvalue: float, digits: int = 4) -> str:
    return f"<{_LEAST_PVALUE}" if pvalue < _LEAST_PVALUE else f"{pvalue:.{digits}g}"


def _in_words(pvalue: float) -> str:
    return format_pvalue(pvalue).replace("<", "below ")


def _related(pvalue: float, relation: str = "=", digits: int = 4) -> str:
    """Such as "= 0.02"."""
    text = format_pvalue(pvalue, digits)
    return text.replace("<", "< ") if pvalue < _LEAST_PVALUE else f"{relation} {text}"


def _relation(result: Finding) -> str:
    return "≤" if result.status == "incomplete" else "="


def selective_text(result: Finding) -> str:
    return _related(result.pvalue, _relation(result)) + " (approximate)" * result.approximate


def naive_text(result: Finding) -> str:
    return _related(result.naive_pvalue, digits=2)


def conditional_text(result: Finding) -> str:
    if result.connected_pvalue is None:
        return f"Given the selection: p {selective_text(result)}"
    part, share = _related(result.connected_pvalue, _relation(result)), result.unconditional_share
    return f"Given the selection: p {part}, with {1 - share:.0%} of the level"


def pvalue_text(result: Finding, pvalue: float) -> str:
    """For a column of p-values, corrected or not."""
    relation = "≈" if result.approximate and result.status == "ok" else _relation(result)
    return "" if math.isnan(pvalue) else _related(pvalue, relation, 3).removeprefix("= ")


def verdict_of(result: Finding, pvalue: float, alpha: float) -> str:
    others = {"ok": "not significant", "incomplete": "incomplete", "no_region": "not tested"}
    return "significant" if pvalue <= alpha else others[result.status]


def is_from_bound(result: Finding) -> bool:
    """Whether the bound for all regions at once gave the p-value."""
    from roitest.stats.multiplicity import parts_of

    parts = parts_of(vars(result))
    return result.simultaneous_pvalue is not None and parts.unconditional < parts.conditional


def origin_of(result: Finding) -> str | None:
    """Of the p-value, if the method leaves a choice."""
    if is_from_bound(result):
        return "the bound on noise for all regions at once"
    origins = {"engine": "proven", "lattice": "sampled on a lattice"}
    return result.search and f"the values that give the same region, {origins[result.search]}"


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
    rows["mean difference"] = f"{result.statistic:.4g} (standard error {result.standard_error:.4g})"
    if result.null_value:
        rows["under the null"] = f"{result.null_value:.4g}"
    rows["naive p-value"] = (
        f"{_in_words(result.naive_pvalue)} (not valid: it ignores the selection)"
    )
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
        numbers += [_in_words(holm[index])] if holm else []
        cells = ["nothing to compare"] if lesion.status == "no_region" else numbers
        table.append([str(index + 1), *sizes, centre, *cells])
    return table


def _volume(cubic_millimetres: float) -> str:
    return f"{cubic_millimetres:,.0f}" if cubic_millimetres >= 1000 else f"{cubic_millimetres:.4g}"


def _selective(result: Finding) -> str:
    text = _in_words(result.pvalue)
    if result.status == "incomplete" and result.pvalue >= _LEAST_PVALUE:
        text = f"at most {text} (incomplete; at least {result.pvalue_bounds[0]:.4g})"
    return f"{text} (approximate)" if result.approximate else text
