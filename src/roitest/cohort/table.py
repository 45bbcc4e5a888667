"""A cohort's results: its rows, their corrections, and their forms as tables."""

from __future__ import annotations

import csv
import io
import itertools
import json
import math
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from roitest.cohort.layout import FORMAT_VERSION, LINES, RECORD, Row
from roitest.drawing.wording import LEVEL
from roitest.errors import OptionError
from roitest.stats.multiplicity import benjamini_hochberg_in_parts, holm_in_parts, parts_of

STATUSES = ("ok", "no_region", "incomplete", "failed")
# Those with a ? are left out if no row has them.
_COLUMNS = """image slice? lesion? status pvalue holm_pvalue bh_pvalue adjusted_pvalue? naive_pvalue
    pvalue_given_region? score? control_patients? permutation_pvalue? statistic standard_error
    estimate? confidence_low? confidence_high? region_size volume_mm3? centre_i? centre_j? centre_k?
    centre_x? centre_y? centre_z? lesion_count? log_pvalue pvalue_lower connected_pvalue?
    simultaneous_pvalue? search? dice? seed? noise? approximate? region_file? pvalue_file? notes
    error""".split()  # noqa: SIM905


@dataclass(frozen=True, repr=False)
class Cohort:
    rows: Sequence[Row]
    """One for each scan or slice, in order, as in results.jsonl."""
    record: dict[str, Any]
    """The versions, the model and the settings, as in run.json."""

    @property
    def counts(self) -> dict[str, int]:
        """How many rows have each status."""
        found = Counter(row["status"] for row in self.rows)
        return {status: found[status] for status in STATUSES}

    def findings(self, level: float = LEVEL) -> dict[str, int]:
        """How many rows have each kind of p-value at or below `level`."""
        return {
            name: sum(row[name] is not None and row[name] <= level for row in self.rows)
            for name in ("naive_pvalue", "pvalue", "bh_pvalue", "holm_pvalue")
        }

    def __repr__(self) -> str:
        return f"Cohort({', '.join(f'{name}={n}' for name, n in self.counts.items())})"

    def lesion_rows(self) -> list[Row]:
        return [
            {"image": row["image"], "slice": row.get("slice"), **lesion}
            for row in self.rows
            for lesion in row.get("lesions", ())
        ]

    def to_pandas(self, lesions: bool = False) -> Any:
        """A data frame with the columns of results.csv, or of lesions.csv."""
        try:
            import pandas
        except ImportError:
            raise OptionError("A data frame needs the `pandas` extra: pip install pandas") from None
        columns, lines = flattened(self.lesion_rows() if lesions else self.rows)
        return pandas.DataFrame(list(lines), columns=columns)


def load_cohort(folder: str | os.PathLike[str]) -> Cohort:
    """Read the results that `cohort_test` or `roitest test --out` wrote.

    Returns:
        The `Cohort`, as the run itself returned it.

    Examples:
        >>> from roitest import demo
        >>> np.save("scan.npy", demo.lesion_image())
        >>> cohort = roitest.cohort_test(demo.NETWORK, "scan.npy", sigma=1.0, out="results")
        >>> roitest.load_cohort("results") == cohort
        True
    """
    try:
        record = json.loads(Path(folder, RECORD).read_bytes())
        if (version := record["format_version"]) != FORMAT_VERSION:
            raise ValueError(f"format version {version} is not supported")
        rows = [json.loads(line) for line in Path(folder, LINES).read_bytes().splitlines()]
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise OptionError(f"{folder} does not hold a finished run: {error}") from error
    return Cohort(rows, record)


def add_corrections(rows: Sequence[Row]) -> None:
    """Across the rows, and across all their lesions."""
    # Failed rows count: a scan may lack its prediction just because nothing was found in it.
    scans = len(rows)
    lesions = [lesion for row in rows for lesion in row.get("lesions", ())]
    for tests in (rows, lesions):
        parts = list(map(parts_of, tests))
        holm = holm_in_parts(parts, scans, has_lesions=tests is lesions)
        corrected = {"holm_pvalue": holm, "bh_pvalue": benjamini_hochberg_in_parts(parts, scans)}
        for name, values in corrected.items():
            for test, adjusted in zip(tests, values.tolist(), strict=True):
                test[name] = None if math.isnan(adjusted) else adjusted


def flattened(rows: Sequence[Row]) -> tuple[list[str], Iterator[list[Any]]]:
    """The column names, and one plain value for each row and column."""
    used = {name for row in rows for name, value in _flat(row).items() if value is not None}
    columns = [name.rstrip("?") for name in _COLUMNS if name[-1] != "?" or name[:-1] in used]
    return columns, (list(map(_flat(row).get, columns)) for row in rows)


def _flat(row: Row) -> Row:
    flat = row | {
        "pvalue_lower": row.get("pvalue_bounds", [None])[0],
        "lesion_count": len(row["lesions"]) if "lesions" in row else None,
        "approximate": row.get("approximate") or None,
        "notes": " ".join(row.get("notes", ())) or None,
    }
    for name, axes in (("centre_voxel", "ijk"), ("centre_world", "xyz")):
        flat |= {f"centre_{axis}": at for axis, at in zip(axes, row.get(name) or (), strict=False)}
    if "confidence_interval" in row and row["pvalue"] is not None:
        low, high = row["confidence_interval"]  # JSON has no infinity
        flat["confidence_low"] = -math.inf if low is None else low
        flat["confidence_high"] = math.inf if high is None else high
    return flat


def csv_lines(rows: Sequence[Row]) -> Iterator[bytes]:
    columns, lines = flattened(rows)
    for line in itertools.chain([columns], lines):
        text = io.StringIO()
        csv.writer(text, quoting=csv.QUOTE_NONNUMERIC).writerow(map(_inert, line))
        yield text.getvalue().encode(errors="backslashreplace")


def _inert(value: Any) -> Any:
    """A spreadsheet must not take a file's name for a formula, a number or a date."""
    if not isinstance(value, str) or value[0].isalpha() or value[0] in "./":
        return value
    return f"./{value}"  # messages start with the name too
