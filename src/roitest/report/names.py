"""Keeps the folders of the machine that ran a study out of its report."""

import itertools
import os
import re
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

_REST = r"""[^\s'"<>|]*"""
_ANY_PATH = rf"(?:file://|~|\.\.|[A-Za-z]:|\\)?[/\\]+[\w.]{_REST}"
_NOT_WITHIN_A_WORD = r"(?<![\w./\\:)\]}>*~…-])"


class Names:
    def __init__(self, scans: Iterable[str], partners: Iterable[str] = ()) -> None:
        """Both are paths as the user gave them. Partners are masks, references and the like."""
        places = {name: Path(os.path.abspath(name)) for name in scans}
        tops = _study_folders({place.parent for place in places.values()})
        # Scans that share no folder are told apart by the number of theirs.
        labels = {top: f"folder {n}/" * (len(tops) > 1) for n, top in enumerate(tops, start=1)}
        self._scans: dict[str, str] = {}
        self._prefixes: dict[str, str] = {}
        for top, label in labels.items():
            self._prefixes |= {os.path.join(each, ""): label for each in (top, top.resolve())}
        for name, place in places.items():
            top = next(folder for folder in place.parents if folder in labels)
            below = place.relative_to(top)
            self._scans[name] = labels[top] + below.as_posix()
            if name.endswith(f"{os.sep}{below}"):
                self._prefixes[name.removesuffix(str(below))] = labels[top]
        self._paths = _path_pattern(self._prefixes, [*partners, *self._prefixes])

    def of_scan(self, name: str) -> str:
        """Below the folder that the scans share."""
        return self._scans[name]

    def in_message(self, text: str) -> str:
        """Paths start at the study's folder. Of those outside it, only the last part is left."""
        return self._paths.sub(self._shortened, text)

    def in_settings(self, value: Any) -> Any:
        """The same throughout JSON data. A tensor's name, such as /down/Conv, is no path."""
        if isinstance(value, dict):
            return {key: self.in_settings(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(self.in_settings, value))
        if not isinstance(value, str):
            return value
        return self._paths.sub(
            lambda path: self._shortened(path) if _may_be_local(path[0]) else path[0], value
        )

    def _shortened(self, path: re.Match[str]) -> str:
        for prefix in sorted(self._prefixes, key=len, reverse=True):
            if path[0].startswith(prefix):
                return self._prefixes[prefix] + path[0].removeprefix(prefix)
        return "…/" + re.split(r"[/\\]", path[0].rstrip("/\\"))[-1]


def _study_folders(folders: Collection[Path]) -> list[Path]:
    """The folder that these share, unless names from there on would spell out whole paths."""
    levels = zip(*(folder.parts for folder in folders), strict=False)
    shared = [names[0] for names in itertools.takewhile(lambda names: len({*names}) == 1, levels)]
    top = Path(*shared)
    if top in folders or (len(shared) > 1 and top not in Path.home().parents):
        return [top]
    branches: dict[str, list[Path]] = {}
    for folder in sorted(folders):
        branches.setdefault(folder.parts[len(shared)], []).append(folder)
    return [each for branch in branches.values() for each in _study_folders(branch)]


def _path_pattern(prefixes: Iterable[str], known: Iterable[str]) -> re.Pattern[str]:
    """A space ends a path, except within the folders of `known` paths."""
    folders = {Path.cwd(), Path.home()}
    for path in {Path(os.path.dirname(name)) for name in known}:
        for spelling in (path, Path(os.path.abspath(path)), path.resolve()):
            folders |= {spelling, *spelling.parents}
    # Any other folder is matched by its parent's pattern.
    needed = (each for each in folders if not (each.parent.name and re.fullmatch(_REST, each.name)))
    starts = {os.path.join(folder, "") for folder in needed if folder.name} | set(prefixes)
    unusual = {start for start in starts if not re.fullmatch(_ANY_PATH, start)}
    # A folder may also be named by itself, without a separator at its end.
    unusual |= {start[:-1] for start in unusual if os.path.isabs(start[:-1])}
    longest_first = sorted(unusual - {os.sep}, key=len, reverse=True)
    options = [re.escape(start) + _REST for start in longest_first] + [_ANY_PATH]
    return re.compile(f"{_NOT_WITHIN_A_WORD}(?:{'|'.join(options)})")


def _may_be_local(path: str) -> bool:
    return not path.startswith("/") or os.path.exists(Path(*Path(path).parts[:2]))
