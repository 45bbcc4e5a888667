"""The primitives, and the graph that gives each of their values an address.

A node computes a matrix of `rows` × `width` values; typically a row is a pixel and its lanes are
the channels. Each row reads a few *taps*, whose addresses stand in the node's table. Strides,
padding, upsampling and the number of dimensions are all in that table, so the engine knows none.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import cached_property

import numpy as np

from roitest.arrays import Floats, Indices
from roitest.errors import LimitError
from roitest.graph import tables
from roitest.graph.tables import CHUNK, Table, distinct_rows, packed
from roitest.limits import ENGINE_REMEDY, MAX_UNITS, require_engine_memory

ZERO = 0
"""The address that reads as zero in every lane, such as a convolution's padding."""

PLANES = 3
"""The engine keeps a centre, a slope and a radius for each value."""

BYTES_PER_VALUE = 8 * PLANES + 4
"""Those three as float64, and a handle for the value's terms."""


class Kind(IntEnum):
    CONSTANT = 0
    INPUT = 1
    LINEAR = 2  # all that the taps read, times a matrix
    SUM = 3  # a weighted sum of the taps, lane by lane
    MAX = 4  # the largest tap, lane by lane
    PRODUCT = 5  # tap 0 · tap 1 + tap 2 · tap 3 + ..., lane by lane
    SMOOTH = 6  # a function of the only tap
    VARIANCE = 7  # the mean square of the taps' distances from their mean, lane by lane
    HARD_SWISH = 8  # x · (clip(x, low, high) − low), of the only tap


_WEIGHTED = (Kind.LINEAR, Kind.SUM, Kind.PRODUCT, Kind.HARD_SWISH)


class Smooth(IntEnum):
    """Each is monotone, apart from the pole of a negative power."""

    EXP = 0
    LOG = 1
    POWER = 2
    SIGMOID = 3
    TANH = 4
    ERF = 5
    SOFTPLUS = 6
    STEP = 7  # 1 above zero, else 0


@dataclass(frozen=True, eq=False)
class Node:
    kind: Kind
    width: int
    table: Table
    """rows × taps: the address at which each tap starts. A graph may pack it."""
    runs: Indices = field(default_factory=lambda: np.zeros(0, np.int32))
    """How many consecutive values each tap reads. Lane by lane, a run of 1 is broadcast."""
    weights: Floats = field(default_factory=lambda: np.zeros((1, 1, 1)))
    """LINEAR: 1 × values read × width. SUM: rows × taps × width. PRODUCT and HARD_SWISH:
    1 × 1 × width, a factor for the result. Axes of length 1 broadcast."""
    bias: Floats = field(default_factory=lambda: np.zeros((1, 1)))
    """rows × width, broadcast likewise. A CONSTANT is its bias."""
    leak: float = 1.0
    """Nodes with weights end in max(y, leak · y): 1 does nothing, 0 is ReLU, −1 takes |y|."""
    ceiling: float = math.inf
    """After a leak of 0, they may end in min(y, ceiling) too, for a positive ceiling."""
    function: Smooth = Smooth.EXP
    exponent: float = 1.0
    knots: tuple[float, float] = (0.0, 0.0)
    """The low and the high one of a HARD_SWISH."""

    @property
    def rows(self) -> int:
        return len(self.table)

    @property
    def size(self) -> int:
        return self.rows * self.width

    @property
    def ends_in_weights(self) -> bool:
        return self.kind in _WEIGHTED and self.leak == 1


def chunks(array: Indices) -> Iterator[Indices]:
    """Flat pieces in the order of memory, which are views if the array has no gaps."""
    flat = array.ravel("K")
    return (flat[start : start + CHUNK] for start in range(0, len(flat), CHUNK))


def row_chunks(array: Indices) -> Iterator[slice]:
    """Slices of the first axis."""
    rows = max(CHUNK * len(array) // max(array.size, 1), 1)
    return (slice(start, start + rows) for start in range(0, len(array), rows))


def no_taps(rows: int) -> Indices:
    return np.empty((rows, 0), np.int32)


class Graph:
    """An append-only list of nodes, in the order of evaluation. Node 0 owns `ZERO`."""

    def __init__(self) -> None:
        self.nodes = [Node(Kind.CONSTANT, 1, no_taps(1))]
        self.bases = [ZERO]
        self.log_softmax_classes: dict[int, int] = {}
        """The nodes that subtract a softmax's normaliser, with its number of classes."""
        self.shared: set[int] = set()
        """Nodes with several readers. Folding an operation into one would compute it twice."""
        self._table_bytes = 0
        self._sources: dict[int, list[int]] = {}

    def add(self, node: Node) -> int:
        """Append a node and return the address of its first value."""
        # The spare address keeps a run of consecutive addresses within one node.
        base = self.bases[-1] + self.nodes[-1].size + 1
        if base + node.size > MAX_UNITS:
            raise LimitError(
                f"The network has over {MAX_UNITS:,} values at this image size. {ENGINE_REMEDY}."
            )
        if isinstance(node.table, np.ndarray) and node.table.size >= tables.LEAST_PACKED:
            widths = np.array([each.width for each in self.nodes])
            node = replace(node, table=packed(node.table, node.runs, self._base_array, widths))
        self._table_bytes += node.table.nbytes
        self.require_room(node.size, taps=0)
        self.nodes.append(node)
        self.bases.append(base)
        self.__dict__.pop("_base_array", None)
        return base

    def require_room(self, values: int, taps: int) -> None:
        """Refuse, before anything is built, a layer that could not be evaluated."""
        # Tables exist twice: here and in the compiled program. A new one is whole at first.
        require_engine_memory(2 * (self._table_bytes + 4 * taps) + 8 * PLANES * values)

    def fork(self) -> Graph:
        """A copy that can grow without changing this graph. The nodes are shared."""
        copy = Graph()
        copy.nodes, copy.bases = list(self.nodes), list(self.bases)
        copy.log_softmax_classes = dict(self.log_softmax_classes)
        copy.shared = set(self.shared)
        copy._table_bytes, copy._sources = self._table_bytes, dict(self._sources)
        return copy

    @cached_property
    def _base_array(self) -> Indices:
        return np.array(self.bases, np.int32)

    def owner(self, address: Indices) -> Indices:
        """The number of the node that holds each address."""
        return np.searchsorted(self._base_array, address, side="right") - 1

    def owners(self, address: Indices) -> list[int]:
        """The nodes that hold any of these addresses, `ZERO` aside."""
        found: set[int] = set()
        for chunk in chunks(address):
            last = int(self.owner(chunk.max()))
            elsewhere = chunk[(chunk < self.bases[last]) & (chunk != ZERO)]
            found.add(last)
            if len(elsewhere):
                first = int(self.owner(elsewhere.min()))
                between = elsewhere[elsewhere >= self.bases[first + 1]]
                found.update([first], np.flatnonzero(np.bincount(self.owner(between))).tolist())
        return sorted(found - {0})

    def sources(self, number: int) -> list[int]:
        """The nodes that node `number` reads."""
        if number not in self._sources:
            self._sources[number] = self.owners(distinct_rows(self.nodes[number].table))
        return self._sources[number]

    def ancestors(self, address: Indices) -> list[int]:
        """The nodes needed to compute these addresses, in the order of evaluation."""
        needed = set(self.owners(address))
        for number in range(len(self.nodes) - 1, 0, -1):
            if number in needed:
                needed.update(self.sources(number))
        return sorted(needed)

    def relocate(self, address: Indices, bases: dict[int, int]) -> Indices:
        """The same values' addresses once each of their owners starts at a new base."""
        moved = address.astype(np.int32)
        for chunk in chunks(moved):
            before = chunk.copy()
            for number, base in bases.items():
                start = self.bases[number]
                held = (before >= start) & (before < start + self.nodes[number].size)
                chunk += held * np.int32(base - start)
        return moved
