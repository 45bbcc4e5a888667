"""Finds the scans that files, folders and patterns stand for."""

import contextlib
import glob
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from roitest.errors import ImageError
from roitest.io.formats import DICOM, SUFFIXES, claimed_format, header_of


class Source(NamedTuple):
    """Where one scan is stored."""

    name: str
    """The path as the user gave it: of the file, of a DICOM series' folder, or of the case."""
    files: tuple[Path, ...]
    """Absolute. Several are a DICOM series, or those of all the parts."""
    parts: tuple["Source", ...] = ()
    """Of a scan that is stored as one file for each modality, in the order of its channels."""
    problem: str | None = None
    """Why those are not complete."""

    @classmethod
    def of_file(cls, path: Path) -> "Source":
        return cls(str(path), (header_of(path).absolute(),))

    @classmethod
    def of_parts(cls, name: str, parts: Sequence["Source"]) -> "Source":
        return cls(name, tuple(file for part in parts for file in part.files), tuple(parts))


def find_files(
    items: Iterable[str | os.PathLike[str]],
    skip: Callable[[Path], bool] = lambda folder: False,
    with_derivatives: bool = True,
) -> list[Path]:
    """Each file once, in natural order within an item. Folders are searched to any depth.

    A BIDS study's source data is left out unless it is named, and so may its derivatives be.
    """
    files: dict[str, Path] = {}
    asides = ("sourcedata", "code", "stimuli", *(() if with_derivatives else ("derivatives",)))
    for item in map(str, map(Path, items)):
        path = Path(os.path.expanduser(item))
        if path.is_dir():
            found = list(_walk(path, skip, asides))
        elif path.exists() or not glob.has_magic(item):
            found = [header_of(path)]
        else:
            found = list(_matches(str(path), skip, asides))
        if not found:
            raise ImageError(f"{item}: There is no scan here. Scans end in {SUFFIXES}.")
        for file in sorted(found, key=_natural_order):
            files.setdefault(os.path.realpath(file), file)
    return list(files.values())


def as_sources(files: Iterable[Path], join_series: bool) -> list[Source]:
    """With `join_series`, DICOM slices of the same series and folder become one scan."""
    groups: dict[tuple[Path, str | Path], list[Path]] = {}
    for file in files:
        groups.setdefault((file.parent, (join_series and _series(file)) or file), []).append(file)
    series_in = Counter(folder for (folder, _), group in groups.items() if len(group) > 1)
    return [
        Source(
            str(folder if len(group) > 1 and series_in[folder] == 1 else group[0]),
            tuple(file.absolute() for file in group),
        )
        for (folder, _), group in groups.items()
    ]


def one_source(path: str | os.PathLike[str]) -> Source:
    """A file, or a folder with one DICOM series."""
    if not os.path.isdir(path):
        return Source.of_file(Path(path))
    sources = as_sources(find_files([path]), join_series=True)
    if len(sources) > 1:
        raise ImageError(f"{path}: The folder holds {len(sources)} scans, not one DICOM series.")
    return sources[0]


def _series(file: Path) -> str | None:
    # A file that cannot be read stands alone, and gets its message when it is opened.
    with contextlib.suppress(OSError, ValueError):
        if claimed_format(file) is DICOM:
            from roitest.io.dicom import series_of

            return series_of(file)
    return None


def _matches(pattern: str, skip: Callable[[Path], bool], asides: Sequence[str]) -> Iterator[Path]:
    for match in map(Path, glob.iglob(pattern, recursive=True)):
        if any(map(skip, match.parents)):
            continue
        if match.is_dir():
            yield from _walk(match, skip, asides)
        elif _is_scan(header_of(match)):
            yield header_of(match)


def _walk(
    top: Path, skip: Callable[[Path], bool], asides: Sequence[str], above: tuple[Path, ...] = ()
) -> Iterator[Path]:
    real = top.resolve()
    if real in above or skip(top):  # a link back up would never end
        return
    try:
        entries = list(top.iterdir())
    except OSError as error:
        raise ImageError(f"{top}: The folder cannot be read: {error.strerror}.") from error
    is_bids = any(re.match(r"sub-|dataset_description\.json", entry.name) for entry in entries)
    for entry in entries:
        if entry.name.startswith(".") or entry.name in ("__MACOSX", *(asides if is_bids else ())):
            continue
        if entry.is_dir():
            yield from _walk(entry, skip, asides, (*above, real))
        elif _is_scan(entry):
            yield entry


def _is_scan(path: Path) -> bool:
    try:
        kind = claimed_format(path)
    except (OSError, ImageError):
        return False
    if kind is DICOM:
        from roitest.io.dicom import holds_no_image

        with contextlib.suppress(OSError, ValueError):
            return not holds_no_image(path)
    return kind is not None


def _natural_order(path: Path) -> tuple[list[str | int], str]:
    """scan2 comes before scan10."""
    parts = re.split("([0-9]+)", str(path))
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], str(path)
