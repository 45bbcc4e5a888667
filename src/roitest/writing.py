"""Writes single files without losing what is there."""

import contextlib
import io
import os
from collections.abc import Iterator
from pathlib import Path

from roitest.errors import OptionError


def require_writable(path: Path, overwrite: bool) -> None:
    """Call it before long work too, so that the work is not lost at the end."""
    if os.path.lexists(path) and not (overwrite and path.is_file()):
        raise OptionError(f"{path} exists. Choose another name, or pass `overwrite` (--overwrite).")
    if not path.parent.is_dir():
        raise OptionError(f"Cannot write {path}: there is no folder {path.parent}.")


@contextlib.contextmanager
def new_file(path: Path, overwrite: bool) -> Iterator[io.BufferedWriter]:
    """The file appears whole or not at all."""
    require_writable(path, overwrite)
    # The name may already be as long as a name can be.
    partial = path.with_name(f".{path.name[:40]}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            yield file
        partial.replace(path)
    except OSError as error:
        raise OptionError(f"Cannot write {path}: {error.strerror}.") from error
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()
