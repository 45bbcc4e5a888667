"""A graph packed into the flat arrays that the kernels read."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from roitest.arrays import Array, Floats, Indices
from roitest.engine.access import NODE
from roitest.engine.addressing import relocate_table
from roitest.engine.allocation import aligned_zeros, first_fit, last_readers, whole_vectors
from roitest.engine.curves import CURVE_PLANES, MOST_TRAILS
from roitest.engine.lanes import LANES
from roitest.engine.term_plan import plan_terms
from roitest.errors import LimitError
from roitest.graph.nodes import BYTES_PER_VALUE, PLANES, ZERO, Graph, Kind, Node
from roitest.graph.tables import PackedTable, distinct_rows, whole
from roitest.graph.tensor import Tensor
from roitest.limits import MAX_UNITS, require_engine_memory

_CURVED = (Kind.PRODUCT, Kind.SMOOTH, Kind.VARIANCE, Kind.HARD_SWISH)


@dataclass(frozen=True, eq=False)
class Cone:
    """The rows of each node that some outputs depend on."""

    rows: Indices
    steps: Indices
    """Node number, first and last position in `rows`."""
    cost: int
    """Roughly, the multiply-adds for one plane."""


class Program:
    """Computes `outputs`. It holds no image, so threads can share it."""

    def __init__(self, outputs: Tensor) -> None:
        graph = outputs.graph
        needed = graph.ancestors(outputs.address)
        kept = graph.owners(outputs.address)
        computed = [number for number in needed if graph.nodes[number].kind != Kind.CONSTANT]
        places = {number: place for place, number in enumerate(computed)}
        sources = [[places[n] for n in graph.sources(number) if n in places] for number in computed]
        self.last_readers = last_readers(sources, [places[n] for n in kept if n in places])
        bases, first_free = _place_constants(graph, needed)
        sizes = [whole_vectors(graph.nodes[number].size) + LANES for number in computed]
        starts, end = first_fit(sizes, self.last_readers)
        bases |= {number: first_free + at for number, at in zip(computed, starts, strict=True)}
        # Planes a whole number of pages apart would compete for the same cache sets.
        self.plane = ((first_free + end) // 512 + 1) * 512 + 21 * LANES
        tables = sum(graph.nodes[number].table.nbytes for number in computed)
        self._bytes = BYTES_PER_VALUE * self.plane + 2 * tables
        require_engine_memory(self._bytes)

        self.outputs = graph.relocate(outputs.address, {n: bases[n] for n in kept}).ravel()
        self.constants = [
            (bases[number], graph.nodes[number].bias.ravel())
            for number in needed
            if graph.nodes[number].kind == Kind.CONSTANT
        ]
        self.is_piecewise_linear = not any(graph.nodes[number].kind in _CURVED for number in needed)
        self.nodes = np.zeros(len(computed), NODE)
        indices, numbers = _Pool(np.int32), _Pool(np.float64)
        for record, number, read in zip(self.nodes, computed, sources, strict=True):
            node = graph.nodes[number]
            record["sources"], record["source_count"] = indices.add(np.array(read)), len(read)
            record["is_output"] = number in kept
            record["base"] = bases[number]
            record["table"] = indices.reserve(distinct_rows(node.table).size)
            if isinstance(node.table, PackedTable):
                record["segments"], record["period"] = len(node.table.starts), node.table.period
                record["edges"], record["steps"] = map(
                    indices.add, (node.table.edges, node.table.steps)
                )
            record["runs"] = indices.add(node.runs)
            for name, value in _describe(node, numbers).items():
                record[name] = value
        self.indices, self.numbers = indices.pack(), numbers.pack()
        for record, number in zip(self.nodes, computed, strict=True):
            table = self.indices[record["table"] :]
            record["carries_terms"] = _write_table(graph, number, bases, table)
        self.term_room = plan_terms(self.nodes, sources, self.last_readers)
        bends = (self.nodes["leak"] != 1) | (self.nodes["kind"] == Kind.MAX)
        self.nonlinear_nodes = int(np.count_nonzero(bends | (self.nodes["is_curved"] != 0)))
        self.total_rows = int(self.nodes["rows"].sum())
        self.spare_workspaces: list[Any] = []
        """Working memory that finished tests handed back, which saves its page faults."""

    @cached_property
    def has_room_for_curves(self) -> bool:
        planes = PLANES if self.is_piecewise_linear else CURVE_PLANES  # the rest stay untouched
        packed = self.nodes[self.nodes["segments"] > 0]
        tables = 4 * int(packed["rows"] @ packed["taps"])
        try:
            require_engine_memory(
                self._bytes + tables + 8 * planes * (2 + MOST_TRAILS) * self.plane
            )
        except LimitError:
            return False
        return True

    def with_whole_tables(self) -> tuple[Array, Indices]:
        """`nodes` and `indices` for kernels that cannot read packed ones."""
        if not self.nodes["segments"].any():
            return self.nodes, self.indices
        nodes, indices = self.nodes.copy(), _Pool(np.int32)
        indices.add(self.indices)
        for node in (nodes[number] for number in np.flatnonzero(nodes["segments"])):
            shape = node["segments"], node["period"] * node["taps"]
            starts, steps = (
                self.indices[node[at] :][: math.prod(shape)].reshape(shape)
                for at in ("table", "steps")
            )
            edges = self.indices[node["edges"] :][: shape[0] + 1]
            table = whole(PackedTable(node["period"], edges, starts, steps))
            node["table"], node["segments"] = indices.add(table), 0
        return nodes, indices.pack()

    @cached_property
    def everything(self) -> Cone:
        counts = self.nodes["rows"]
        rows = np.arange(counts.max(initial=0), dtype=np.int32)
        steps = np.stack([np.arange(len(counts)), np.zeros_like(counts), counts], axis=1)
        return Cone(rows, steps, int(counts @ self.nodes["cost"]))


class _Pool:
    """Many arrays laid end to end."""

    def __init__(self, dtype: type) -> None:
        self._dtype = dtype
        self._parts: list[tuple[int, Array]] = []
        self._size = 0

    def reserve(self, size: int) -> int:
        start = self._size
        self._size += whole_vectors(size)
        return start

    def add(self, array: Array) -> int:
        start = self.reserve(array.size)
        self._parts.append((start, array))
        return start

    def pack(self) -> Array:
        packed = aligned_zeros(self._size + LANES, self._dtype)
        while self._parts:
            start, array = self._parts.pop()
            packed[start : start + array.size].reshape(array.shape)[...] = array
        return packed


def _write_table(graph: Graph, number: int, bases: dict[int, int], out: Indices) -> bool:
    """Does each of the node's taps stay within one row of its source?"""
    node = graph.nodes[number]
    sources = [(graph.bases[n], graph.nodes[n].width, bases[n]) for n in graph.sources(number)]
    places = np.array([(ZERO, 0, ZERO), *sources, (MAX_UNITS + 1, 0, 0)], np.int64)
    table = np.require(distinct_rows(node.table), np.int32, ["C", "W"])
    return relocate_table(table, node.runs.astype(np.int32), places, out)


def _describe(node: Node, numbers: _Pool) -> dict[str, float]:
    taps, depth, vectors = len(node.runs), int(node.runs.sum()), whole_vectors(node.width)
    fields: dict[str, float] = {
        "kind": node.kind,
        "is_curved": node.kind in _CURVED,
        "rows": node.rows,
        "width": node.width,
        "taps": taps,
        "depth": depth,
        "function": node.function,
        "exponent": node.exponent,
        "leak": node.leak,
        "ceiling": node.ceiling,
        "low": node.knots[0],
        "high": node.knots[1],
    }
    if node.kind == Kind.LINEAR:
        padded = np.zeros((depth, vectors))
        padded[:, : node.width] = node.weights[0]
        slabs = padded.reshape(depth, -1, LANES).swapaxes(0, 1)
        return fields | {
            "weights": numbers.add(slabs),
            "magnitudes": numbers.add(np.abs(slabs)),
            "bias": numbers.add(np.broadcast_to(node.bias, (1, node.width))),
            "bias_lane": 1,
            "cost": (depth + 8) * vectors,
        }
    weights = node.weights
    if node.kind == Kind.SUM and len(weights) == 1 and (node.runs > 1).all():
        fields["is_regular"] = True
        weights = np.broadcast_to(weights, (*weights.shape[:2], node.width))
    per_row, per_tap, per_lane = _strides(weights)
    bias_row, bias_lane = _strides(node.bias)
    costs = {
        Kind.INPUT: 4 * node.width,
        Kind.SMOOTH: 100 * node.width,
        Kind.VARIANCE: 8 * (taps + 1) * vectors,
    }
    return fields | {
        "weights": numbers.add(weights),
        "magnitudes": numbers.add(np.abs(weights)),
        "weights_row": per_row,
        "weights_tap": per_tap,
        "weights_lane": per_lane,
        "bias": numbers.add(node.bias),
        "bias_row": bias_row,
        "bias_lane": bias_lane,
        "cost": costs.get(node.kind, 4 * (taps + 1) * vectors),
    }


def _strides(array: Floats) -> list[int]:
    """Strides in C order, and 0 along the axes that broadcast."""
    return [
        int(np.prod(array.shape[axis + 1 :])) if length > 1 else 0
        for axis, length in enumerate(array.shape)
    ]


def _place_constants(graph: Graph, needed: list[int]) -> tuple[dict[int, int], int]:
    """Where each starts, and where they end."""
    # `ZERO` must read as zero along the longest run.
    end = whole_vectors(max((int(graph.nodes[n].runs.max(initial=1)) for n in needed), default=1))
    bases, end = {}, end + LANES
    for number in needed:
        if graph.nodes[number].kind == Kind.CONSTANT:
            bases[number], end = end, end + whole_vectors(graph.nodes[number].size)
    return bases, end
