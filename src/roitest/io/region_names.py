"""Names the files that are written for a study's scans."""

import hashlib
import os
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType

from roitest.io import formats
from roitest.io.formats import Format, split_name

_LONGEST_NAME = 255
"""In bytes, on the usual file systems."""
# A region is one file, so it does not take the suffix of a header that stands alone.
_HEADERS = (*formats.PAIR.suffixes, ".nhdr", ".mhd")


class RegionNames:
    """The scans' own names below the folder that they share, each given out once."""

    def __init__(self, places: Iterable[str], paths: ModuleType = os.path) -> None:
        """`places` are the scans' absolute paths, in the manner of `paths`."""
        self._paths, self._taken = paths, set[str]()
        folders = [paths.dirname(self._rooted(place)) for place in places]
        self._top = paths.commonpath(folders)

    def new(self, place: str, kind: Format) -> str:
        folder, name = self._paths.split(self._paths.relpath(self._rooted(place), self._top))
        stem, own = split_name(Path(name))
        if name.lower().endswith(_HEADERS):
            name, own = stem, None
        suffix = kind.suffixes[0]
        name += "" if own is kind else suffix
        while (
            path := self._paths.join(folder, _shortened(name, suffix))
        ).casefold() in self._taken:
            name += suffix
        self._taken.add(path.casefold())
        return str(path)

    def _rooted(self, place: str) -> str:
        """Windows's drives become folders, since they have none in common."""
        drive, rest = self._paths.splitdrive(place)
        return (
            str(self._paths.join(self._paths.sep, drive.strip("\\/:?")) + rest) if drive else place
        )


def _shortened(name: str, suffix: str) -> str:
    encoded = os.fsencode(name)
    if len(encoded) <= _LONGEST_NAME:
        return name
    start = encoded[:200].decode(errors="ignore")
    return f"{start}~{hashlib.sha256(encoded).hexdigest()[:8]}{suffix}"
