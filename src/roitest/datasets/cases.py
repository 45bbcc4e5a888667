"""Lists a study's scans, each with the files that go with it."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Callable, Collection, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from roitest.datasets.names import without_labels
from roitest.datasets.partners import Search, partners_in, real_files
from roitest.errors import ImageError, OptionError
from roitest.io.files import naming
from roitest.io.formats import checked_format, data_files
from roitest.io.sources import Source, as_sources, find_files
from roitest.stats.descriptions import file_digest

PathLike: TypeAlias = str | os.PathLike[str]


def as_paths(given: Any) -> list[PathLike]:
    paths = [] if given is None else [given]
    if isinstance(given, Iterable) and not isinstance(given, str):
        paths = list(given)
    if not all(isinstance(path, str | os.PathLike) for path in paths):
        raise OptionError("A cohort is read from files. For an array, use `region_test`.")
    return paths


class Case(NamedTuple):
    scan: Source
    partners: tuple[tuple[str, Source], ...] = ()
    """The files that go with it, each with its role: mask, sigma, template or reference."""
    problem: str | None = None
    """Why it cannot be tested, if that is known already."""
    patient: str | None = None
    stratum: str | None = None

    @property
    def owner(self) -> str:
        """A scan of no known patient stands for one."""
        return self.patient or self.scan.name

    def fingerprint(self) -> str:
        """Changes with the files' content, the patient and the stratum, but not with file names."""
        digest = hashlib.sha256()
        if self.patient or self.stratum:
            digest.update(ascii((self.patient, self.stratum)).encode())
        for role, source in (("scan", self.scan), *self.partners):
            digest.update(role.encode())
            with naming(source.name):
                digest.update(checked_format(source.files[0]).name.encode())
                files = (each for file in source.files for each in (file, *data_files(file)))
                digest.update("".join(map(file_digest, files)).encode())
        return digest.hexdigest()


def find_cases(
    images: Sequence[PathLike],
    places: Sequence[tuple[str, PathLike]],
    search: Search,
    skip: Callable[[Path], bool] = lambda folder: False,
) -> list[Case]:
    """`places` gives each role's files. Those that lie among the scans are not taken for scans."""
    files = find_files(images, skip, with_derivatives=False)
    scans = without_labels(as_sources(files, search.join_series))
    partners = [partners_in(os.path.expanduser(at), role, search, scans) for role, at in places]
    scans = _without(scans, {file for each in partners for file in each.reserved})
    cases = {}
    for scan in search.join_modalities(scans) if scans else []:
        found, problems = [], [] if scan.problem is None else [scan.problem]
        for each in partners:
            try:
                found.append((each.role, each.of(scan)))
            except ImageError as error:
                problems.append(str(error))
        cases[scan] = Case(scan, tuple(found), f"{scan.name}: {problems[0]}" if problems else None)
    paired = real_files([source for case in cases.values() for _, source in case.partners])
    if not (scans := _without(list(cases), paired)):
        raise OptionError("There is no scan to test, apart from any masks and references.")
    return [cases[scan] for scan in scans]


def _without(scans: list[Source], taken: Collection[Path]) -> list[Source]:
    return [scan for scan in scans if not (taken and scan.files[0].resolve() in taken)]
