"""The working memory of one test."""

from functools import cached_property

import numpy as np

from roitest.arrays import Array, Indices
from roitest.engine.kernels import new_row_lists
from roitest.engine.lanes import LANES
from roitest.engine.program import Program, aligned_zeros
from roitest.engine.terms import ENTRY_SIZE, FEW_TERMS, MOST_STREAMS, MOST_TERMS
from roitest.graph.nodes import PLANES

# Once these are used up, rows are collapsed. Pages that are never touched cost nothing.
MOST_TERM_VALUES = 2**24
MOST_ENTRIES = 2**18
MOST_STREAM_TAPS = 2**20


class Workspace:
    """Several threads can work on one pass, each with its own share of the room for terms."""

    def __init__(self, program: Program, threads: int) -> None:
        self.threads = threads
        self._sizes = program.plane, program.total_rows, len(program.nodes)
        self.memory = aligned_zeros(PLANES * program.plane, np.float64)
        for base, constants in program.constants:
            self.memory[base : base + len(constants)] = constants

        nodes = program.nodes
        vectors = int(nodes["rows"] @ -(-nodes["width"] // LANES))
        slots = min(2 * program.total_rows, MOST_ENTRIES) * ENTRY_SIZE
        room = min(MOST_TERMS * vectors * LANES, MOST_TERM_VALUES)
        zeros = (int(nodes["depth"].max(initial=0)) // LANES + 2) * LANES
        handles = np.zeros(program.plane, np.int32)
        entries = np.zeros(1 + threads * slots, np.int32)
        values = aligned_zeros(zeros + threads * room + LANES, np.float64)
        starts = [(1 + i * slots, zeros + i * room) for i in range(threads)]
        self._empty = {
            limit: np.array([(a, a + slots, b, b + room, 0, limit) for a, b in starts], np.int32)
            for limit in (FEW_TERMS, MOST_TERMS)
        }
        self._cursors = np.zeros((threads, 32), np.int32)[:, :6]  # on separate cache lines
        streams = min(MOST_STREAMS * int(nodes["taps"].max(initial=0)), MOST_STREAM_TAPS)
        self.term_arrays = [
            (handles, entries, values, cursor, np.empty(streams, np.int32))
            for cursor in self._cursors
        ]
        self.row_lists = [new_row_lists() for _ in range(threads)]

    def forget_terms(self, limit: int) -> None:
        """The next pass keeps up to `limit` terms for each row."""
        self._cursors[...] = self._empty[limit]

    @cached_property
    def cone_scratch(self) -> tuple[Array, Indices, Indices]:
        """Marks, rows and steps."""
        plane, rows, nodes = self._sizes
        return np.zeros(plane, np.uint8), np.empty(rows, np.int32), np.empty((nodes, 3), np.int64)
