"""Gets memory, and gives each node a place in it that is reused once its last reader has run."""

import contextlib
import mmap
from collections.abc import Sequence

import numpy as np

from roitest.arrays import Array
from roitest.engine.lanes import LANES


def whole_vectors(size: int) -> int:
    return -(-size // LANES) * LANES


def aligned_zeros(size: int, dtype: type) -> Array:
    """Zeros that start on a cache line, so that no vector straddles two."""
    padded: Array = np.zeros(size + 64, dtype)
    start = -padded.ctypes.data % 64 // padded.itemsize
    return padded[start : start + size]


def sparse_zeros(size: int, dtype: type, dense: int = 0) -> Array:
    """Aligned zeros of which few will be written, but for the first `dense`.

    NumPy's own come in huge pages, and each write would claim a whole one.
    """
    itemsize = np.dtype(dtype).itemsize
    try:
        pages = mmap.mmap(-1, max(size, 1) * itemsize, access=mmap.ACCESS_COPY)
    except OSError as error:
        raise MemoryError from error
    with contextlib.suppress(AttributeError, OSError):  # only some systems have huge pages
        pages.madvise(mmap.MADV_HUGEPAGE, 0, dense * itemsize)
    return np.frombuffer(pages, dtype, size)


def last_readers(sources: Sequence[Sequence[int]], outputs: Sequence[int]) -> list[int]:
    """For each node, given what each reads. An output is read after the last node."""
    last = list(range(len(sources)))
    for number, read in enumerate([*sources, outputs]):
        for source in read:
            last[source] = number
    return last


def first_fit(sizes: Sequence[int], readers: Sequence[int]) -> tuple[list[int], int]:
    """Where each node starts, given its size and its last reader, and where the furthest ends."""
    starts, end = [], 0
    live: list[tuple[int, int, int]] = []
    for number, size in enumerate(sizes):
        live, start = sorted(place for place in live if readers[place[2]] >= number), 0
        for taken_from, taken_to, _ in live:
            if start + size <= taken_from:
                break
            start = taken_to
        starts.append(start)
        live.append((start, start + size, number))
        end = max(end, start + size)
    return starts, end
