"""Says whose each scan is, and of which stratum, such as a scanner or a site."""

from __future__ import annotations

import csv
import functools
import os
import re
from pathlib import Path

from roitest.controls.table import Patterns
from roitest.datasets.cases import Case
from roitest.datasets.dataset import Reader, Sample
from roitest.datasets.names import patient_named_by
from roitest.errors import OptionError
from roitest.inference.specification import Specification
from roitest.io.formats import DICOM, claimed_format

_TABLE = re.compile(r"(.+\.[ct]sv):(.+)", re.IGNORECASE)
_MISSING = ("", "n/a")


def is_table(stratum: str) -> bool:
    """As in participants.tsv:site, rather than a regular expression."""
    return _TABLE.fullmatch(stratum) is not None


def with_patients(
    samples: list[Sample], patient: object, stratum: object, fitted: Patterns | None = None
) -> list[Sample]:
    """`patient` and `stratum` must fit every scan. The patterns of the controls are defaults."""
    if not (isinstance(patient, str | None) and isinstance(stratum, str | None)):
        raise OptionError("For files, `patient` and `stratum` are patterns to find in the paths.")
    defaults = fitted or Patterns()
    table = _strata_in(stratum) if stratum and is_table(stratum) else None

    @functools.cache
    def named(case: Case) -> Case:
        if case.problem is not None:
            return case
        who = _part_of_path(case, patient, "--patient", defaults.patient) or _declared_patient(case)
        if table is None:
            site = _part_of_path(case, stratum, "--stratum", defaults.stratum)
        elif (site := table.get(who or "")) is None:
            raise OptionError(f"{stratum} has no entry for the patient of {case.scan.name}.")
        return case._replace(patient=who, stratum=site)

    return [sample._replace(case=named(sample.case)) for sample in samples]


def for_controls(samples: list[Sample], reader: Reader, spec: Specification) -> list[Sample]:
    """With what a test against controls needs to know of each. Other tests need nothing."""
    if spec.controls is None:
        return samples
    spec.controls.pipeline.require_same(reader.pipeline())
    return with_patients(samples, spec.patient, spec.stratum, spec.controls.patterns)


def _part_of_path(case: Case, given: str | None, option: str, default: str | None) -> str | None:
    """The first group of a regular expression in the scan's path, or else the whole match."""
    if not (pattern := given or default):
        return None
    try:
        found = re.search(pattern, case.scan.name.replace(os.sep, "/"))
    except re.error as error:
        raise OptionError(f"{option} is not a regular expression: {error}.") from None
    part = found and found[1 if found.lastindex else 0]
    if given and not part:
        raise OptionError(f"{option} {pattern} matches nothing in {case.scan.name}.")
    return part or None


def _declared_patient(case: Case) -> str | None:
    """The BIDS subject, the BraTS patient, or DICOM's patient ID."""
    if (patient := patient_named_by(case.scan)) or claimed_format(case.scan.files[0]) is not DICOM:
        return patient
    from roitest.io.dicom import patient_id

    return patient_id(case.scan.files[0])


def _strata_in(place: str) -> dict[str, str]:
    """By patient, whom the table's first column names."""
    path, _, column = place.rpartition(":")
    delimiter = "\t" if path.lower().endswith(".tsv") else ","
    try:
        with Path(path).expanduser().open(encoding="utf-8-sig", newline="") as file:
            lines = [
                [cell.strip() for cell in line] for line in csv.reader(file, delimiter=delimiter)
            ]
    except (OSError, UnicodeError, csv.Error) as error:
        raise OptionError(f"Cannot read {path} as a table in UTF-8: {error}.") from error
    headings, *lines = [line for line in lines if any(line)] or [[]]
    if headings.count(column) != 1:
        raise OptionError(f"{path} needs one column {column!r}, and has the columns {headings}.")
    index, strata = headings.index(column), dict[str, str]()
    for line in lines:
        site = line[index] if index < len(line) else ""
        if site not in _MISSING and strata.setdefault(line[0], site) != site:
            raise OptionError(f"{path} gives {line[0]} two values of {column!r}.")
    return strata
