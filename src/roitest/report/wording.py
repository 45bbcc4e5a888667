"""A result's numbers in words, as figures and notebooks show them."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from roitest.inference.result import Result


def format_pvalue(log_pvalue: float) -> str:
    """Four digits, even below the smallest float."""
    if log_pvalue > -700 or not math.isfinite(log_pvalue):
        return f"{math.exp(log_pvalue):.4g}"
    exponent, fraction = divmod(log_pvalue / math.log(10), 1)
    return f"{10**fraction:.4g}e{exponent:.0f}"


def selective_text(result: Result) -> str:
    """With its relation, such as "= 0.02"."""
    relation = "≤" if result.status == "incomplete" else "="
    return f"{relation} {format_pvalue(result.log_pvalue)}{' (approximate)' * result.approximate}"


def naive_text(result: Result) -> str:
    return f"= {result.naive_pvalue:.2g}" if result.naive_pvalue else "< 1e-300"


def why_untested(result: Result) -> str:
    if 0 < result.region_size < result.region.size:
        return "no pixel is left to compare it with"
    return f"{'every' if result.region_size else 'no'} pixel was selected"
