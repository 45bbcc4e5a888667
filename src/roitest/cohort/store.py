"""The output folder. Its database takes each row in one transaction, so a kill loses none."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import sqlite3
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any

from roitest.cohort.layout import (
    DATABASE,
    FORMAT_VERSION,
    LESIONS,
    LINES,
    RECORD,
    REGIONS,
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
    return folder.name == REGIONS and folder.with_name(DATABASE).exists()


@contextlib.contextmanager
def open_store(folder: Path, settings: str, overwrite: bool) -> Iterator[Store]:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with contextlib.closing(
            sqlite3.connect(folder / DATABASE, timeout=0.2, isolation_level=None)
        ) as database:
            yield Store(folder, database, settings, overwrite)
    except sqlite3.Error as error:
        if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
            raise OptionError(f"Another run is writing to {folder}.") from None
        if error.sqlite_errorcode in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            raise OptionError(f"{folder / DATABASE} is damaged. Choose another folder.") from error
        raise _cannot_write(folder, f"{error}; is the disk full?") from error
    except OSError as error:
        if error.filename is None:  # not about this folder, such as a closed pipe
            raise
        raise _cannot_write(folder, f"{error.strerror}.") from error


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
        self._sql("INSERT OR IGNORE INTO runs (settings) VALUES (?)", [settings])
        self._run = self._sql("SELECT id FROM runs WHERE settings = ?", [settings]).fetchone()[0]
        self._require_same(json.loads(settings))
        self.require_own_files()
        for pattern in (*(f".{name}.*.partial" for name in _OUTPUTS), f"{REGIONS}/**/.*.partial"):
            for leftover in folder.glob(pattern):
                leftover.unlink()

    def _other_settings(self) -> list[Any]:
        query = "SELECT settings FROM runs WHERE id != ? AND id IN (SELECT run FROM rows)"
        return [json.loads(text) for (text,) in self._sql(query, [self._run])]

    def _require_same(self, settings: dict[str, Any]) -> None:
        for other in [] if self._overwrite else self._other_settings():
            changes = [
                f"{name} was {other.get(name)}, and is now {settings.get(name)}"
                for name in settings | other
                if other.get(name) != settings.get(name)
            ]
            raise OptionError(
                f"{self.folder} holds results of another model or other settings: "
                f"{'; '.join(changes)}. {_ELSEWHERE}"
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
        query = "SELECT row, labels, preview FROM rows WHERE run = ? AND key = ?"
        found = self._sql(query, [self._run, _key(sample)]).fetchone()
        return None if found is None else Tested(json.loads(found[0]), *found[1:])

    def put(self, sample: Sample, tested: Tested) -> None:
        values = [_key(sample), _source(sample), json.dumps(tested.row), *tested[1:3]]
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
        regions = filter(_may_be_region, self.folder.glob(f"{REGIONS}/**/*"))
        return list(filter(Path.is_file, [*(self.folder / name for name in _OUTPUTS), *regions]))

    def _is_ours(self, path: Path) -> bool:
        query = "SELECT 1 FROM written WHERE digest = ?"
        return bool(self._sql(query, [file_digest(path)]).fetchone())

    def _remove_our_other_files(self) -> None:
        for path in self._outputs():
            if path not in self._kept and self._is_ours(path):
                path.unlink()


def _may_be_region(path: Path) -> bool:
    """File browsers leave files of their own in a folder."""
    return split_name(path)[1] is not None and not path.name.startswith("._")


def _key(sample: Sample) -> str:
    return f"{sample.fingerprint}/{sample.slice}"


def _source(sample: Sample) -> bytes:
    return os.fsencode(os.path.realpath(sample.case.scan.files[0]))
