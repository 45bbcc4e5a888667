"""Tells an installed library from a user's own code."""

from __future__ import annotations

import functools
import os
import site
import sysconfig
from pathlib import Path

_FOLDERS = tuple(
    os.path.join(folder, "")
    for folder in (
        sysconfig.get_path("stdlib"),
        *site.getsitepackages(),
        site.getusersitepackages(),
    )
)


def is_installed(file: str, package: str) -> bool:
    """`file` belongs to this top-level package. An editable install is the user's own code."""
    if file.startswith(_FOLDERS):
        return True
    # Anywhere else, as with `pip install --target`, the installer's record lies beside the package.
    tops = (
        each for each in (Path(file), *Path(file).parents) if _module_name(each.name) == package
    )
    return any(package in _recorded_in(top.parent) for top in tops)


@functools.cache
def _recorded_in(folder: Path) -> set[str]:
    records = (path.read_text("utf-8", "replace") for path in folder.glob("*.dist-info/RECORD"))
    return {_module_name(line.partition("/")[0]) for text in records for line in text.splitlines()}


def _module_name(entry: str) -> str:
    return entry.partition(".")[0]
