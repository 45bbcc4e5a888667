"""Keeps tables in memory and on disk. A table is the same wherever it comes from."""

import contextlib
import hashlib
import io
import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from roitest.caching import RecentItems
from roitest.errors import OptionError
from roitest.outlines.fields import Field
from roitest.outlines.tables import Table, build_table
from roitest.writing import new_file

CACHE_VARIABLE = "ROITEST_CACHE_DIR"
MOST_FILES = 500
# Seconds to wait for another process's table. That process may have been suspended.
_PATIENCE = 600
_DIGEST_BYTES = 32

_KEPT = RecentItems(64)
_PASSING = RecentItems(4)


def _version() -> str:
    """Of the code that makes a table, and of NumPy, whose random streams may change."""
    folder = Path(__file__).parent
    files = [*sorted(folder.glob("*.py")), folder.parent / "stats" / "fields.py"]
    source = b"".join(path.read_bytes() for path in files)
    return f"{hashlib.sha256(source).hexdigest()} {np.__version__}"


_VERSION = _version()


def table_of(field: Field, keep: bool) -> Table:
    key = (field.name(), field.layers, field.grid)
    if not keep:
        # Tables for single images have their own shelf, so that they push no others out.
        return _PASSING.get(key, lambda: _read(_path_for(key)) or build_table(field))
    return _KEPT.get(key, lambda: _shared_table(field, _path_for(key)))


def _shared_table(field: Field, path: Path) -> Table:
    if table := _read(path):
        return table
    with _turn_to_build(path):
        if not (table := _read(path)):
            table = build_table(field)
            with contextlib.suppress(OSError, OptionError):
                _write(path, table)
                _forget_oldest(path.parent)
        return table


@contextlib.contextmanager
def _turn_to_build(path: Path) -> Iterator[None]:
    """The lock only saves work, so a folder that cannot be locked is no reason to stop."""
    from filelock import FileLock

    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError, NotImplementedError):
            path.parent.mkdir(parents=True, exist_ok=True)
            stack.enter_context(FileLock(path.with_suffix(".lock"), timeout=_PATIENCE))
        yield


def _path_for(key: object) -> Path:
    name = hashlib.sha256(f"{_VERSION} {key}".encode()).hexdigest()
    return Path(os.environ.get(CACHE_VARIABLE) or _user_folder(), "outlines", f"{name}.table")


def _user_folder() -> str:
    from platformdirs import user_cache_dir

    try:
        return str(user_cache_dir("roitest", appauthor=False))
    except RuntimeError:  # a container's user may have no home
        return os.devnull  # under which nothing can be read or written


def _seal(path: Path, content: bytes) -> bytes:
    """It covers the name too, so that one table cannot pass for another."""
    return hashlib.sha256(path.name.encode() + content).digest()


def _read(path: Path) -> Table | None:
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    seal, content = stored[:_DIGEST_BYTES], stored[_DIGEST_BYTES:]
    if seal != _seal(path, content):
        return None
    stream = io.BytesIO(content)
    return Table(*(np.load(stream) for _ in Table._fields))


def _write(path: Path, table: Table) -> None:
    stream = io.BytesIO()
    for array in table:
        np.save(stream, array)
    with new_file(path, overwrite=True) as file:
        file.write(_seal(path, stream.getvalue()) + stream.getvalue())


def _forget_oldest(folder: Path) -> None:
    for path in sorted(folder.glob("*.table"), key=os.path.getmtime)[:-MOST_FILES]:
        path.unlink()
        path.with_suffix(".lock").unlink(missing_ok=True)
