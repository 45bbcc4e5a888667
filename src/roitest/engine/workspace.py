"""The working memory of one test. Pages of it that are never touched cost nothing."""

from functools import cached_property

import numpy as np

from roitest.arrays import Array, Floats, Indices
from roitest.engine import terms
from roitest.engine.access import TILE
from roitest.engine.allocation import aligned_zeros, sparse_zeros, whole_vectors
from roitest.engine.lanes import LANES
from roitest.engine.program import Program
from roitest.engine.snapping import SCRATCH
from roitest.engine.unpacking import WINDOW
from roitest.graph.nodes import PLANES, Kind
from roitest.limits import MAX_UNITS

# For each thread and pass. Past these, rows are collapsed and crossings get no kinks.
MOST_ENTRIES = 2**22
MOST_KINKS = 2**18
# A draft that is followed through a switch has at most so many terms, its new ones included.
_ORDERED = 2 * terms.MOST_SORTED


class Workspace:
    """Several threads can work on one pass, each with its own share of the room for terms."""

    def __init__(self, program: Program, threads: int) -> None:
        nodes, plane = program.nodes, program.plane
        self.threads = threads
        self._plane, self._rows, self._steps = plane, program.total_rows, len(nodes)
        # A thread may take on more rows than its share, so it gets room for twice that.
        divisor = max(threads // 2, 1)
        room = whole_vectors(program.term_room // divisor)
        slots = min(int(nodes["term_room"].sum()), MOST_ENTRIES)
        if plane + threads * room > MAX_UNITS:  # terms have 32-bit addresses too
            room = slots = 0
        # Most of a large image has no radius, and small pages of radii then save memory. But the
        # first write to a page that was read stops all threads, so several threads get huge ones.
        dense = plane if threads > 1 else 0
        size = PLANES * plane + threads * room + LANES
        self.memory = sparse_zeros(size, np.float64, 2 * plane + dense)
        """The planes, and after them the terms."""
        for base, constants in program.constants:
            self.memory[base : base + len(constants)] = constants

        names, first_entry = min(4 * plane, MOST_KINKS), len(terms.FIRST_ENTRIES)
        # Each thread's cursor lies on cache lines of its own.
        self._cursors, self._empty = np.zeros((2, threads, 32), np.int32)
        for i, cursor in enumerate(self._empty):
            entry, name = first_entry + i * slots, terms.FINEST_GRID + i * names
            shares = entry, entry + slots, name, name + names, plane + i * room
            cursor[: terms.GRID], cursor[terms.NODE] = (*shares, divisor), -1
        self._cursors[...], self._grid, self._drafts = self._empty, 0, 0
        entries = sparse_zeros(first_entry + threads * slots, np.int32)
        entries[:first_entry] = terms.FIRST_ENTRIES
        kinks = _kinks_of_the_grid(terms.FINEST_GRID + threads * names)
        shared = sparse_zeros(plane, np.int32, dense), entries, kinks.ravel()
        self._targets = sparse_zeros(threads * len(kinks), np.int64).reshape(threads, -1)
        self.term_arrays = [
            (*shared, cursor, targets, np.empty(_ORDERED, np.int32), aligned_zeros(SCRATCH, float))
            for cursor, targets in zip(self._cursors, self._targets, strict=True)
        ]
        """For each thread, the fields of its `Terms` but `values`."""
        self.tiles = [_new_tile(nodes) for _ in range(threads)]
        self._window = WINDOW * int(nodes["taps"][nodes["segments"] > 0].max(initial=0))
        self.windows = [np.empty(self._window, np.int32) for _ in range(threads)]

    def forget_terms(self, grid: int) -> None:
        """The next pass snaps its terms to no finer a grid than this."""
        if grid != self._grid:
            self._grid = self._empty[:, terms.GRID] = grid
        self._cursors[...] = self._empty
        self._drafts += self._rows  # at most one for each
        if self._drafts > terms.MOST_DRAFTS:
            self._drafts, self._targets[...] = self._rows, 0

    @cached_property
    def cone_scratch(self) -> tuple[Array, Indices, Indices, Indices]:
        """Marks, a window, rows and steps."""
        marks, window = sparse_zeros(self._plane, np.uint8), np.empty(self._window, np.int32)
        return (
            marks,
            window,
            sparse_zeros(self._rows, np.int32),
            np.empty((self._steps, 3), np.int64),
        )


def _kinks_of_the_grid(names: int) -> Floats:
    """`Terms.kinks` for so many names, with those of the finest grid filled in."""
    kinks = sparse_zeros(2 * names, np.float64).reshape(-1, 2)
    grid = np.linspace(-1, 1, terms.FINEST_GRID + 1)[1:-1]
    kinks[1 : terms.FINEST_GRID] = np.stack([grid, 4 / (1 - grid**2)], axis=1)
    return kinks


def _new_tile(nodes: Array) -> tuple[Indices, Floats]:
    """Room for what `rows.finish_rows` lists, and for what it computes for a whole tile."""
    linear = nodes[nodes["kind"] == Kind.LINEAR]
    taps, width = (int(linear[field].max(initial=0)) for field in ("taps", "width"))
    lists = np.arange((3 + 2 * taps) * TILE, dtype=np.int32)
    return lists, aligned_zeros(2 * TILE * whole_vectors(width), np.float64)
