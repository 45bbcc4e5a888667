"""Lists a study's scans, each with the files that go with it."""

from __future__ import annotations

import hashlib
import os
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from roitest.errors import ImageError, OptionError
from roitest.io.files import naming
from roitest.io.formats import checked_format, split_name
from roitest.io.sources import Source, as_sources, find_files, one_source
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

    def fingerprint(self) -> str:
        """Changes with the content of any of the files, but not with their names."""
        digest = hashlib.sha256()
        for role, source in (("scan", self.scan), *self.partners):
            digest.update(role.encode())
            with naming(source.name):
                digest.update(checked_format(source.files[0]).name.encode())
                digest.update("".join(map(file_digest, source.files)).encode())
        return digest.hexdigest()


def find_cases(
    images: Sequence[PathLike],
    places: Sequence[tuple[str, PathLike]],
    join_series: bool,
    skip: Callable[[Path], bool] = lambda folder: False,
) -> list[Case]:
    """`places` gives each role's files. Those that lie among the scans are not taken for scans."""
    scans = as_sources(find_files(images, skip), join_series)
    partners = [_Partners(place, role, join_series) for role, place in places]
    taken = {file for each in partners for file in each.files(scans)}
    cases = []
    for scan in scans:
        if taken and scan.files[0].resolve() in taken:
            continue
        try:
            cases.append(Case(scan, tuple((each.role, each.of(scan)) for each in partners)))
        except ImageError as error:
            cases.append(Case(scan, problem=f"{scan.name}: {error}"))
    if not cases:
        raise OptionError("There is no scan to test, apart from any masks and references.")
    return cases


class _Partners:
    """One file for all scans, a folder of files named as the scans are, or a pattern."""

    def __init__(self, place: PathLike, role: str, join_series: bool) -> None:
        self._place, self.role = os.path.expanduser(place), role
        self._is_pattern = "{name}" in self._place or "{folder}" in self._place
        self._by_name: dict[str, list[Source]] = {}
        self._shared: Source | None = None
        self._sources: list[Source] = []
        if self._is_pattern:
            return
        if not os.path.exists(self._place):
            raise OptionError(f"The {role} {self._place} does not exist.")
        self._sources = as_sources(find_files([self._place]), join_series)
        if [Path(each.name) for each in self._sources] == [Path(self._place)]:
            self._shared = self._sources[0]
        for source in self._sources:
            self._by_name.setdefault(_parts(source)[-1], []).append(source)

    def files(self, scans: list[Source]) -> list[Path]:
        if self._is_pattern:
            paths = [path for path in map(self._filled, scans) if os.path.exists(path)]
            return [file.resolve() for file in find_files(paths)]
        return [file.resolve() for source in self._sources for file in source.files]

    def of(self, scan: Source) -> Source:
        if self._is_pattern:
            if not os.path.exists(path := self._filled(scan)):
                raise ImageError(f"Its {self.role} {path} does not exist.")
            return one_source(path)
        return self._shared or self._namesake(scan)

    def _filled(self, scan: Source) -> str:
        path = Path(scan.name)
        values = {
            "{name}": split_name(Path(os.path.abspath(path)))[0],
            "{folder}": str(path.parent),
        }
        return re.sub(r"\{name\}|\{folder\}", lambda match: values[match[0]], self._place)

    def _namesake(self, scan: Source) -> Source:
        """Subfolders count as part of a name, so masks/a/t1.nii does not go with b/t1.nii."""
        own, depth = _parts(scan), len(Path(os.path.abspath(self._place)).parts)
        ranked: dict[tuple[int, bool], list[Source]] = {}
        for source in self._by_name.get(own[-1], []):
            parts = _parts(source)[depth:]
            if parts == own[-len(parts) :]:
                is_same_format = split_name(source.files[0])[1] is split_name(scan.files[0])[1]
                ranked.setdefault((len(parts), is_same_format), []).append(source)
        if not ranked:
            raise ImageError(
                f"There is no {self.role} of the same name in {self._place}. For other names "
                f"use a pattern, such as '{Path(self._place, '{name}_' + self.role)}.png'."
            )
        best, *rivals = ranked[max(ranked)]
        if rivals:
            raise ImageError(f"Both {best.name} and {rivals[0].name} could be its {self.role}.")
        return best


def _parts(source: Source) -> tuple[str, ...]:
    """Of the absolute path without its suffix. macOS spells accents in its own way."""
    path = Path(unicodedata.normalize("NFC", os.path.abspath(source.name)))
    return (*path.parent.parts, split_name(path)[0])
