"""Finds the file that goes with each scan: its mask, reference, prediction or map."""

from __future__ import annotations

import glob
import os
import re
import unicodedata
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from roitest.datasets.bids import LABEL_ROLES, SCAN_ROLES, Subjects
from roitest.datasets.names import CELLPOSE_LABELS, name_of, stem_of, without_labels
from roitest.errors import ImageError, OptionError
from roitest.io.formats import split_name
from roitest.io.sources import Source, as_sources, find_files, one_source


class Search(NamedTuple):
    """How the files in a place become scans."""

    join_series: bool
    join_modalities: Callable[[list[Source]], list[Source]]


def partners_in(place: str, role: str, search: Search, scans: list[Source]) -> Pattern | Listing:
    if "{name}" in place or "{folder}" in place:
        return Pattern(place, role)
    if os.path.exists(place) or glob.has_magic(place):
        files = find_files([place], with_derivatives=role not in SCAN_ROLES)
    elif role in SCAN_ROLES and re.fullmatch("ses-[A-Za-z0-9+]+", place):
        files = _session_files(place, scans)
    else:
        raise OptionError(f"The {role} {place} does not exist.")
    return Listing(place, role, as_sources(files, search.join_series), search, scans)


def _session_files(session: str, scans: list[Source]) -> list[Path]:
    """In the subjects' own folders, or else beside the scans."""
    folders = set()
    for scan in scans:
        path, subject = Path(scan.name), f"sub-{name_of(scan).entities.get('sub')}"
        above = (*path.parents, *path.absolute().parents)
        folders.add(next((each for each in above if each.name == subject), path.parent))
    files = [file for file in find_files(sorted(folders)) if session in file.name.split("_")]
    if not files:
        raise OptionError(f"There is no file or folder {session}, nor a BIDS session of that name.")
    return files


class Pattern:
    """A path with {name} or {folder} in it."""

    reserved: frozenset[Path] = frozenset()

    def __init__(self, pattern: str, role: str) -> None:
        self._pattern, self.role = pattern, role

    def of(self, scan: Source) -> Source:
        if self.role in SCAN_ROLES and len(scan.parts) > 1:
            paths = [self._filled(part, split_name(part.files[0])[0]) for part in scan.parts]
            if len(set(paths)) == len(paths) and all(map(os.path.exists, paths)):
                return Source.of_parts(paths[0], [one_source(path) for path in paths])
        paths = [self._filled(scan, split_name(path)[0]) for path in _aliases(scan)]
        for path in paths:
            if os.path.exists(path):
                return one_source(path)
        raise ImageError(f"Its {self.role} {paths[0]} does not exist.")

    def _filled(self, scan: Source, name: str) -> str:
        folder = Path((scan.parts[0] if scan.parts else scan).name).parent
        values = {"{name}": name, "{folder}": str(folder)}
        return re.sub(r"\{name\}|\{folder\}", lambda match: values[match[0]], self._pattern)


class Listing:
    """One file for all scans, or many that are named after their scans."""

    def __init__(
        self, place: str, role: str, sources: list[Source], search: Search, scans: list[Source]
    ) -> None:
        self._place, self.role = place, role
        self._depth = len(Path(os.path.abspath(_fixed_start(place))).parts)
        files, self._tested = real_files(sources), real_files(scans)
        self._holds_the_scans = self._tested <= files
        self.reserved = frozenset() if self._holds_the_scans else files
        """These files are no scans, whether or not they find one to go with."""
        self._tested -= self.reserved
        is_shared = [Path(each.name) for each in sources] == [Path(place)]
        if role in SCAN_ROLES and not is_shared:
            sources = search.join_modalities(without_labels(sources))
        self._shared = sources[0] if is_shared else None
        self._subjects = Subjects(sources, role)
        self._by_name: dict[str, list[Source]] = {}
        for source in sources:
            if source.files[0].resolve() not in self._tested:
                self._by_name.setdefault(stem_of(source), []).append(source)

    def of(self, scan: Source) -> Source:
        if self._shared is not None:
            return self._shared
        namesakes = filter(None, (self._namesakes(scan, path) for path in self._names(scan)))
        found = next(namesakes, None) or self._subjects.closest(scan, self._tested)
        if not found:
            raise ImageError(self._nothing_for(scan))
        if len(found) > 1:
            raise ImageError(
                f"Both {found[0].name} and {found[1].name} could be its {self.role}. "
                + self._narrower(scan)
            )
        if found[0].problem is not None:
            raise ImageError(f"{found[0].name}: {found[0].problem}")
        return found[0]

    def _names(self, scan: Source) -> list[Path]:
        paths, name = _aliases(scan), name_of(scan)
        if self.role in LABEL_ROLES and name.is_brats:
            paths += [scan.files[0].with_name(name.case + end) for end in ("_seg", "-seg")]
        if self.role == "prediction":
            paths.insert(0, paths[0].with_name(split_name(paths[0])[0] + CELLPOSE_LABELS))
        # Of a scan with several modalities, one alone is no reference.
        return paths[:1] if self.role in SCAN_ROLES and scan.parts else paths

    def _namesakes(self, scan: Source, path: Path) -> list[Source]:
        """Subfolders count as part of a name, so masks/a/t1.nii does not go with b/t1.nii."""
        own = _parts(path)
        ranked: dict[tuple[int, bool], list[Source]] = {}
        for source in self._by_name.get(own[-1], []):
            parts = _parts(source.name)[self._depth :]
            if parts == own[-len(parts) :]:
                is_same_format = split_name(source.files[0])[1] is split_name(scan.files[0])[1]
                ranked.setdefault((len(parts), is_same_format), []).append(source)
        return ranked[max(ranked)] if ranked else []

    def _nothing_for(self, scan: Source) -> str:
        if not name_of(scan).entities:
            return (
                f"There is no {self.role} of the same name in {self._place}. For other names "
                f"use a pattern, such as '{Path(self._place, '{name}_' + self.role)}.png'."
            )
        if self.role not in SCAN_ROLES:
            return f"There is no {self.role} of its subject, session and space in {self._place}."
        remedy = f" {self._narrower(scan)}" if self._holds_the_scans else ""
        return f"There is no {self.role} of its subject and modality in {self._place}.{remedy}"

    def _narrower(self, scan: Source) -> str:
        if self.role in SCAN_ROLES and name_of(scan).entities:
            return f"Give the {self.role}'s session, such as ses-1, or a pattern with *."
        return "Give a narrower folder, or a pattern with *."


def real_files(sources: list[Source]) -> frozenset[Path]:
    return frozenset(file.resolve() for source in sources for file in source.files)


def _aliases(scan: Source) -> list[Path]:
    """What its partner may be named after: the scan, one of its files, or its case."""
    paths = [Path(os.path.abspath(each.name)) for each in (scan, *scan.parts)]
    name = name_of(scan)
    if not scan.parts and (name.is_numbered or name.is_brats):
        paths.append(paths[0].with_name(name.case))
    return paths


def _fixed_start(place: str) -> Path:
    """The folders before the first wildcard."""
    path = Path(place)
    return next(each for each in (path, *path.parents) if each.exists())


def _parts(path: str | Path) -> tuple[str, ...]:
    """Of the absolute path without its suffix. macOS spells accents in its own way."""
    path = Path(unicodedata.normalize("NFC", os.path.abspath(path)))
    return (*path.parent.parts, split_name(path)[0])
