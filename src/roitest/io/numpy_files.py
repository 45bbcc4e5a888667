"""NumPy's .npy and .npz files."""

import zipfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import IO

from numpy.lib import format as npy

from roitest.arrays import Array
from roitest.errors import OptionError
from roitest.io.stored import Stored, require_real


def open_npy(path: Path) -> Stored:
    return _open(lambda: path.open("rb"))


def open_npz(path: Path, key: str | None) -> Stored:
    with zipfile.ZipFile(path) as archive:
        keys = [name.removesuffix(".npy") for name in archive.namelist()]
    if key is None and len(keys) == 1:
        key = keys[0]
    if key not in keys:
        raise OptionError(f"It holds the arrays {keys}. Name one with `key` (--key).")

    @contextmanager
    def member() -> Iterator[IO[bytes]]:
        with zipfile.ZipFile(path) as archive, archive.open(f"{key}.npy") as stream:
            yield stream

    return _open(member)


def _open(opener: Callable[[], AbstractContextManager[IO[bytes]]]) -> Stored:
    with opener() as stream:
        is_first_version = npy.read_magic(stream) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
        shape, _, dtype = read_header(stream)
    require_real(dtype)

    def decode() -> Array:
        with opener() as stream:
            return npy.read_array(stream, allow_pickle=False)

    return Stored(shape, 1, decode, is_plain_array=True)
