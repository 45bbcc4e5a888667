"""The working memory of one test. Pages of it that are never touched cost nothing."""

import mmap
from functools import cached_property

import numpy as np

from roitest.arrays import Array, Indices
from roitest.engine import terms
from roitest.engine.access import TILE
from roitest.engine.allocation import whole_vectors
from roitest.engine.lanes import LANES
from roitest.engine.program import Program, aligned_zeros
from roitest.engine.snapping import SCRATCH
from roitest.engine.unpacking import WINDOW
from roitest.graph.nodes import PLANES, Kind
from roitest.limits import MAX_UNITS

# For each thread and pass. Past these, rows are collapsed and crossings get no kinks.
MOST_ENTRIES = 2**22
MOST_KINKS = 2**18


class Workspace:
    """Several threads can work on one pass, each with its own share of the room for terms."""

    def __init__(self, program: Program, threads: int) -> None:
        nodes, plane, room = program.nodes, program.plane, program.term_room
        self.threads = threads
        self._window = WINDOW * int(nodes["taps"][nodes["segments"] > 0].max(initial=0))
        self._sizes = plane, program.total_rows, len(nodes)
        if plane + threads * room > MAX_UNITS:  # terms have 32-bit addresses too
            room = slots = 0
        else:
            slots = min(int(nodes["term_room"].sum()), MOST_ENTRIES)
        self.memory = _sparse_zeros(PLANES * plane + threads * room + LANES, np.float64, 2 * plane)
        """The planes, and after them the terms."""
        for base, constants in program.constants:
            self.memory[base : base + len(constants)] = constants

        names, first_entry = min(4 * plane, MOST_KINKS), len(terms.FIRST_ENTRIES)
        handles, entries = (
            _sparse_zeros(plane, np.int32),
            np.zeros(first_entry + threads * slots, np.int32),
        )
        entries[:first_entry] = terms.FIRST_ENTRIES
        kinks = np.zeros((terms.FINEST_GRID + threads * names, 2))
        grid = np.linspace(-1, 1, terms.FINEST_GRID + 1)[1:-1]
        kinks[1 : terms.FINEST_GRID] = np.stack([grid, 4 / (1 - grid**2)], axis=1)

        # Each thread's cursor lies on cache lines of its own.
        self._cursors, self._empty = np.zeros((2, threads, 32), np.int32)
        for i, cursor in enumerate(self._empty):
            entry, name = first_entry + i * slots, terms.FINEST_GRID + i * names
            cursor[: terms.GRID] = entry, entry + slots, name, name + names, plane + i * room
            cursor[terms.NODE] = -1
        self._targets = np.zeros((threads, len(kinks)), np.int64)
        self._grid = self._drafts = 0
        self.term_arrays = [
            (
                *(handles, entries, kinks.ravel(), cursor, targets),
                *(np.empty(2 * terms.MOST_SORTED, np.int32), aligned_zeros(SCRATCH, np.float64)),
            )
            for cursor, targets in zip(self._cursors, self._targets, strict=True)
        ]
        """For each thread, the fields of its `Terms` but `values`."""
        linear = nodes[nodes["kind"] == Kind.LINEAR]
        taps, width = (int(linear[field].max(initial=0)) for field in ("taps", "width"))
        self.tiles = [
            (
                np.arange((3 + 2 * taps) * TILE, dtype=np.int32),
                aligned_zeros(2 * TILE * whole_vectors(width), np.float64),
            )
            for _ in range(threads)
        ]
        """For each thread, what `rows.finish_rows` lists and computes for a whole tile."""
        self.windows = [np.empty(self._window, np.int32) for _ in range(threads)]

    def forget_terms(self, grid: int) -> None:
        """The next pass snaps its terms to no finer a grid than this."""
        if grid != self._grid:
            self._grid = self._empty[:, terms.GRID] = grid
        self._cursors[...] = self._empty
        self._drafts += self._sizes[1]  # at most one for each row
        if self._drafts > terms.MOST_DRAFTS:
            self._drafts, self._targets[...] = self._sizes[1], 0

    @cached_property
    def cone_scratch(self) -> tuple[Array, Indices, Indices, Indices]:
        """Marks, a window, rows and steps."""
        plane, rows, nodes = self._sizes
        window, steps = np.empty(self._window, np.int32), np.empty((nodes, 3), np.int64)
        return _sparse_zeros(plane, np.uint8), window, np.empty(rows, np.int32), steps


def _sparse_zeros(size: int, dtype: type, dense: int = 0) -> Array:
    """Of which few will be written, but for the first `dense`.

    NumPy's own come in huge pages, of which each write would claim a whole one.
    """

    itemsize = np.dtype(dtype).itemsize
    pages = mmap.mmap(-1, size * itemsize, access=mmap.ACCESS_COPY)
    if hasattr(mmap, "MADV_HUGEPAGE") and dense:
        pages.madvise(mmap.MADV_HUGEPAGE, 0, dense * itemsize)
    return np.frombuffer(pages, dtype)
