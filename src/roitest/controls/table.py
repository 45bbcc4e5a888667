"""`Controls`: a few numbers for each clear scan."""

from __future__ import annotations

import hashlib
import unicodedata
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from roitest.arrays import Array, Bools, Floats
from roitest.controls.appearance import Appearance
from roitest.controls.pipeline import Pipeline
from roitest.controls.ranking import Score
from roitest.errors import OptionError

ROW = np.dtype(
    [
        ("patient", "<u8"),
        ("stratum", "<u8"),
        ("scan", "<u8"),
        ("whole", "<f8", 2),
        ("lesion", "<f8", 2),
        ("appearance", "<f8", 3),
    ]
)
"""The three codes are digests, or 0 for none. The rest is as in `Scored`."""


class Scored(NamedTuple):
    """One scan."""

    code: int
    """From `scan_code`."""
    whole: Score
    lesion: Score
    """That of its strongest lesion."""
    appearance: Appearance
    has_mask: bool


class Patterns(NamedTuple):
    """The regular expressions that found the controls' patients and strata in their paths."""

    patient: str | None = None
    stratum: str | None = None


@dataclass(frozen=True, eq=False, repr=False)
class Controls:
    """The scores of clear scans, from `fit_controls` or `load_controls`."""

    rows: Array
    """Of type `ROW`."""
    pipeline: Pipeline
    needs_mask: bool
    patterns: Patterns

    @classmethod
    def of(
        cls,
        scans: Sequence[Scored],
        patients: Sequence[Hashable],
        strata: Sequence[Hashable] | None,
        pipeline: Pipeline,
        patterns: Patterns,
    ) -> Controls:
        _require_distinct(scans, patients)
        rows = np.array([(0, 0, *scan[:4]) for scan in scans], ROW)
        controls = cls(rows, pipeline, all(scan.has_mask for scan in scans), patterns)
        rows["patient"] = list(map(controls._code, patients))
        rows["stratum"] = 0 if strata is None else list(map(controls._code, strata))
        rows.setflags(write=False)
        return controls

    @property
    def scans(self) -> int:
        return len(self.rows)

    @property
    def patients(self) -> int:
        return patient_count(self.rows)

    @property
    def scans_with_region(self) -> int:
        return int(np.count_nonzero(self.rows["whole"][:, 1]))

    @property
    def strata(self) -> int:
        """How many there are; 0 if none were given."""
        return int(np.count_nonzero(np.unique(self.rows["stratum"])))

    def __repr__(self) -> str:
        content = self.rows.tobytes() + repr((self.pipeline, self.needs_mask)).encode()
        digest = hashlib.sha256(content).hexdigest()[:16]
        return f"Controls({self.scans} scans of {self.patients} patients, sha256 {digest})"

    def fewest_patients(self) -> int:
        """Of any stratum."""
        strata = self.rows["stratum"]
        return min(patient_count(self.rows[strata == each]) for each in np.unique(strata))

    def rows_for(self, patient: Hashable, stratum: Hashable, scan: int = 0) -> Array:
        """Those of the stratum, less the patient's own. A control is also known by its pixels."""
        rows, patients = self.rows, self.rows["patient"]
        own = patients[rows["scan"] == scan].tolist() if scan else []
        own += [] if patient is None else [self._code(patient)]
        is_own = (patients[:, None] == np.array(own, np.uint64)).any(axis=1)
        others = rows[self._in_stratum(stratum) & ~is_own]
        if not len(others):
            raise OptionError("The controls for this scan all come from its own patient.")
        return np.asarray(others)

    def _in_stratum(self, stratum: Hashable) -> Bools:
        strata = self.rows["stratum"]
        if strata[0] and stratum is None:
            raise OptionError("The controls are in strata. Name the scan's `stratum` (--stratum).")
        if stratum is not None and not strata[0]:
            raise OptionError("The controls were fitted without strata, so give no `stratum`.")
        chosen: Bools = strata == (0 if stratum is None else self._code(stratum))
        if not chosen.any():
            raise OptionError(f"None of the controls is of the stratum {stratum!r}.")
        return chosen

    @cached_property
    def _salt(self) -> bytes:
        """So that one patient has different codes in two files."""
        return hashlib.sha256(self.rows["scan"].tobytes() + self.rows["whole"].tobytes()).digest()

    def _code(self, name: Hashable) -> int:
        """7, 7.0 and "7" are one name, as a table and a path may give it in any of these ways."""
        is_whole = isinstance(name, float | np.floating) and float(name).is_integer()
        text = unicodedata.normalize("NFC", f"{name:.0f}" if is_whole else str(name))
        return _digest(self._salt, text.encode(errors="backslashreplace"))


def patient_count(rows: Array) -> int:
    return len(np.unique(rows["patient"]))


def scan_code(image: Floats, region: Bools) -> int:
    """0 for a flat image, which any patient may have."""
    if image.min() == image.max():
        return 0
    return _digest(image.astype("<f4", order="C").data, np.packbits(region).data)


def _digest(*parts: bytes | memoryview) -> int:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part)
    return int.from_bytes(digest.digest()[:8]) or 1


def _require_distinct(scans: Sequence[Scored], patients: Sequence[Hashable]) -> None:
    """A patient who is counted twice would make every p-value too small."""
    codes: dict[Hashable, set[int]] = {}
    for scan, patient in zip(scans, patients, strict=True):
        codes.setdefault(patient, set()).add(scan.code)
    owners: dict[frozenset[int], Hashable] = {}
    for patient, own in codes.items():
        if any(own) and (first := owners.setdefault(frozenset(own), patient)) != patient:
            raise OptionError(
                f"The controls {first} and {patient} are the same images, but count as two "
                "patients. Leave one out."
            )
