"""Adjusted p-values for a family of tests. NaN stays NaN, and does not count as a test."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from roitest.arrays import Floats


class Parts(NamedTuple):
    """A p-value is the lesser of these, each already divided by its share of the level."""

    conditional: float
    """Valid given the selection, so its family is the tests that were made."""
    unconditional: float
    """Valid for all of a scan's regions at once, so its family is all the scans."""


def parts_of(result: Mapping[str, Any]) -> Parts:
    """Of a result's fields, or a row's. Infinity stands for a part that it lacks."""
    pvalue, share = result["pvalue"], result.get("unconditional_share", 0.0)
    if pvalue is None or math.isnan(pvalue):
        return Parts(math.nan, math.nan)
    if share in (0, 1):
        return Parts(math.inf, pvalue) if share else Parts(pvalue, math.inf)
    connected = result["connected_pvalue"]
    conditional = math.inf if connected is None else connected / (1 - share)
    return Parts(conditional, result["simultaneous_pvalue"] / share)


def holm_in_parts(parts: Sequence[Parts], scans: int | None, has_lesions: bool = False) -> Floats:
    """Holm's method on both parts at once: a rejection by either shrinks both families.

    The tests come from this many `scans`, counting those with no region; None is one scan. With
    `has_lesions` a scan has several tests, so a rejection does not take it out of its family.
    """
    values = np.array(parts, np.float64).reshape(-1, 2)
    adjusted, tested = np.full(len(values), np.nan), np.flatnonzero(~np.isnan(values[:, 0]))
    # Each queue ends with its least value.
    queues = [tested[np.argsort(-values[tested, part])].tolist() for part in (0, 1)]
    level = 0.0
    for rejected in range(len(tested)):
        left = len(tested) - rejected, 1 if scans is None else scans - rejected * (not has_lesions)
        for queue in queues:
            while not math.isnan(adjusted[queue[-1]]):
                queue.pop()
        least, test = min(
            (values[q[-1], part] * left[part], q[-1]) for part, q in enumerate(queues)
        )
        adjusted[test] = level = min(max(level, least), 1.0)
    return adjusted


def benjamini_hochberg_in_parts(parts: Sequence[Parts], scans: int) -> Floats:
    """The unconditional part is first scaled up for the scans that had nothing to test."""
    conditional, unconditional = np.array(parts, np.float64).reshape(-1, 2).T
    if not len(tested := np.flatnonzero(~np.isnan(conditional))):
        return np.asarray(conditional)
    from scipy.stats import false_discovery_control  # slow to import

    adjusted = np.minimum(conditional, unconditional * max(scans / len(tested), 1.0)).clip(max=1)
    adjusted[tested] = false_discovery_control(adjusted[tested])
    return np.asarray(adjusted)
