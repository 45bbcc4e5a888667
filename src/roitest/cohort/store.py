"""The output folder. Its database takes each row in one transaction, so a kill loses none."""

from __future__ import annotations

import contextlib
import hashlib
import json
import math
import os
import sqlite3
import sys
import tempfile
import warnings
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any

from roitest.cohort.layout import (
    DATABASE,
    FORMAT_VERSION,
    LESIONS,
    LINES,
    MAP_FOLDERS,
    RECORD,
    REPORT,
    TABLE,
)
from roitest.cohort.rows import Tested
from roitest.datasets.dataset import Sample
from roitest.errors import OptionError
from roitest.io.formats import split_name
from roitest.stats.descriptions import file_digest
from roitest.writing import new_file

_OUTPUTS = (RECORD, TABLE, LINES, LESIONS, REPORT)
_TIME_LIMIT, _HAD_SECONDS = "time_limit", "had_seconds"
_ELSEWHERE = "Choose another folder, or replace the results with `overwrite` (--overwrite)."

# `written` holds a digest of every file that was ever put here, to tell ours from the user's.
_SCHEMA = f"""
BEGIN;
CREATE TABLE runs (id INTEGER PRIMARY KEY, settings TEXT UNIQUE);
CREATE TABLE rows (
    run INTEGER, key TEXT, source BLOB, row TEXT, labels BLOB, preview TEXT, UNIQUE (run, key)
);
CREATE TABLE written (digest TEXT PRIMARY KEY);
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""


def is_output(folder: Path) -> bool:
    """The regions of an earlier run are not scans."""
    return folder.name in MAP_FOLDERS and folder.with_name(DATABASE).exists()


@contextlib.contextmanager
def open_store(folder: Path, settings: str, overwrite: bool) -> Iterator[Store]:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with contextlib.closing(_connect(folder)) as database:
            yield Store(folder, database, settings, overwrite)
    except sqlite3.Error as error:
        if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
            raise OptionError(f"Another run is writing to {folder}.") from None
        if error.sqlite_errorcode in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            raise OptionError(f"{folder / DATABASE} is damaged. Choose another folder.") from error
        try:
            (folder / DATABASE).open("ab").close()  # SQLite does not say why it could not write
        except OSError as cause:
            raise _cannot_write(folder / DATABASE, f"{cause.strerror}.") from error
        raise _cannot_write(folder, f"{error}; is the disk or your quota full?") from error
    except OSError as error:
        if error.filename is None:  # not about this folder, such as a closed pipe
            raise
        raise _cannot_write(folder, f"{error.strerror}.") from error


def _connect(folder: Path) -> sqlite3.Connection:
    if _has_locks(folder):
        return sqlite3.connect(folder / DATABASE, timeout=0.2, isolation_level=None)
    warnings.warn(
        f"The file system of {folder} has no locks, so nothing keeps a second run out of it. "
        "Start only one.",
        stacklevel=1,
    )
    address = f"{(folder / DATABASE).absolute().as_uri()}?vfs=unix-none"
    return sqlite3.connect(address, isolation_level=None, uri=True)


def _has_locks(folder: Path) -> bool:
    """Asked first, since SQLite reports a missing lock service as a busy database or a bad disk."""
    if sys.platform == "win32":
        return True
    import fcntl

    with tempfile.TemporaryFile(dir=folder, prefix=".") as probe:
        try:
            fcntl.lockf(probe, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            return False
    return True


def _cannot_write(folder: Path, cause: str) -> OptionError:
    return OptionError(
        f"Cannot write to {folder}: {cause} Any finished rows are kept, and a rerun resumes."
    )


class Store:
    def __init__(self, folder: Path, database: Any, settings: str, overwrite: bool) -> None:
        self.folder, self._sql, self._overwrite = folder, database.execute, overwrite
        self._kept: set[Path] = set()
        # The lock keeps other runs out, and spares the shared memory that network disks lack.
        self._sql("PRAGMA locking_mode = EXCLUSIVE")
        version = self._sql("PRAGMA user_version").fetchone()[0]
        if version not in (0, FORMAT_VERSION):
            raise OptionError(f"{folder} has format version {version}, which is not supported.")
        for setting in ("journal_mode = WAL", "synchronous = NORMAL", "secure_delete = ON"):
            self._sql(f"PRAGMA {setting}")
        if version == 0:
            database.executescript(_SCHEMA)
        self._settings = json.loads(settings)
        self._run, self._first_limit = self._join_run(settings)
        query = "SELECT 1 FROM rows WHERE run = ?"
        self.is_resumed = self._sql(query, [self._run]).fetchone() is not None
        self._require_same()
        self.require_own_files()
        patterns = [f".{name}.*.partial" for name in _OUTPUTS]
        for pattern in patterns + [f"{name}/**/.*.partial" for name in MAP_FOLDERS]:
            for leftover in folder.glob(pattern):
                leftover.unlink()

    def _join_run(self, settings: str) -> tuple[int, float]:
        """The run with these settings, which may be new, and the time limit that it began with."""
        for number, text in self._sql("SELECT id, settings FROM runs ORDER BY id").fetchall():
            if not self._changes(stored := json.loads(text)):
                return number, _time_limit(stored)
        added = self._sql("INSERT INTO runs (settings) VALUES (?)", [settings])
        return added.lastrowid, _time_limit(self._settings)

    def _changes(self, other: dict[str, Any]) -> list[str]:
        """A finished row is the same under any time limit."""
        return [
            f"{name} was {other.get(name)}, and is now {self._settings.get(name)}"
            for name in self._settings | other
            if other.get(name) != self._settings.get(name) and name != _TIME_LIMIT
        ]

    def _other_settings(self) -> list[Any]:
        query = "SELECT settings FROM runs WHERE id IN (SELECT run FROM rows)"
        return list(filter(self._changes, (json.loads(text) for (text,) in self._sql(query))))

    def _require_same(self) -> None:
        for other in [] if self._overwrite else self._other_settings():
            raise OptionError(
                f"{self.folder} holds results of another model or other settings: "
                f"{'; '.join(self._changes(other))}. {_ELSEWHERE}"
            )

    def require_own_files(self) -> None:
        for path in [] if self._overwrite else self._outputs():
            if not self._is_ours(path):
                raise OptionError(
                    f"{path} was not written by this run, or was edited since. Move it away, "
                    "choose another folder, or allow replacing it with `overwrite` (--overwrite)."
                )

    def require_no_scan_left_out(self, samples: Iterable[Sample]) -> None:
        named = set(map(_source, samples))
        stored = self._sql("SELECT DISTINCT source FROM rows ORDER BY source")
        left_out = [path for (path,) in stored if path not in named and os.path.exists(path)]
        if left_out and not self._overwrite:
            raise OptionError(
                f"{self.folder} holds results of {len(left_out)} scan(s) that this run leaves out, "
                f"such as {os.fsdecode(left_out[0])}. Name them too. Or: {_ELSEWHERE}"
            )

    def get(self, sample: Sample) -> Tested | None:
        """None too for a row that ran out of time, if this run allows more."""
        query = "SELECT row, labels, preview FROM rows WHERE run = ? AND key = ?"
        if (found := self._sql(query, [self._run, _key(sample)]).fetchone()) is None:
            return None
        row = json.loads(found[0])
        had = row.pop(_HAD_SECONDS, self._first_limit)
        if row["status"] == "incomplete" and had < _time_limit(self._settings):
            return None
        return Tested(row, *found[1:])

    def put(self, sample: Sample, tested: Tested) -> None:
        row = tested.row
        if row["status"] == "incomplete":
            row = row | {_HAD_SECONDS: _time_limit(self._settings)}
        values = [_key(sample), _source(sample), json.dumps(row), *tested[1:3]]
        self._sql("INSERT OR REPLACE INTO rows VALUES (?, ?, ?, ?, ?, ?)", [self._run, *values])

    def begin_outputs(self) -> None:
        """Files from other settings go first, so that a kill cannot leave the two kinds mixed."""
        self.require_own_files()  # again, since the run may have taken hours
        if self._other_settings():
            self._remove_our_other_files()

    def write(self, name: str | Path, chunks: Iterable[bytes]) -> None:
        path, digest = self.folder / name, hashlib.sha256()
        path.parent.mkdir(parents=True, exist_ok=True)
        with new_file(path, overwrite=True) as file:
            for chunk in chunks:
                file.write(chunk)
                digest.update(chunk)
            self._sql("INSERT OR IGNORE INTO written VALUES (?)", [digest.hexdigest()])
        self._kept.add(path)

    def drop_all_but(self, samples: Collection[Sample], failed: Iterable[Sample]) -> None:
        """A scan that failed this time keeps its old row, for when it can be read again."""
        self._remove_our_other_files()
        sources, spared = (
            {_key(sample): _source(sample) for sample in samples},
            set(map(_source, failed)),
        )
        self._sql("BEGIN")
        self._sql("DELETE FROM rows WHERE run != ?", [self._run])
        self._sql("DELETE FROM runs WHERE id != ?", [self._run])
        for number, key, source in self._sql("SELECT rowid, key, source FROM rows").fetchall():
            if key not in sources and source not in spared:
                self._sql("DELETE FROM rows WHERE rowid = ?", [number])
            elif sources.get(key, source) != source:
                self._sql("UPDATE rows SET source = ? WHERE rowid = ?", [sources[key], number])
        self._sql("COMMIT")

    def _outputs(self) -> list[Path]:
        regions = filter(
            _may_be_region,
            (path for name in MAP_FOLDERS for path in self.folder.glob(f"{name}/**/*")),
        )
        return list(filter(Path.is_file, [*(self.folder / name for name in _OUTPUTS), *regions]))

    def _is_ours(self, path: Path) -> bool:
        query = "SELECT 1 FROM written WHERE digest = ?"
        return bool(self._sql(query, [file_digest(path)]).fetchone())

    def _remove_our_other_files(self) -> None:
        for path in self._outputs():
            if path not in self._kept and self._is_ours(path):
                path.unlink()


def _time_limit(settings: dict[str, Any]) -> float:
    return math.inf if settings.get(_TIME_LIMIT) is None else float(settings[_TIME_LIMIT])


def _may_be_region(path: Path) -> bool:
    """File browsers leave files of their own in a folder."""
    return split_name(path)[1] is not None and not path.name.startswith("._")


def _key(sample: Sample) -> str:
    return f"{sample.fingerprint}/{sample.slice}"


def _source(sample: Sample) -> bytes:
    return os.fsencode(os.path.realpath(sample.case.scan.files[0]))
