"""Runs a program on curves, each pass as far along the line as they hold.

A switch ends only the curves of the nodes after it. So where few values are live, at a *waist* of
the graph, their curves are saved, and the next step starts from the last waist that still holds.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from roitest.arrays import Floats
from roitest.engine.access import Record
from roitest.engine.allocation import aligned_zeros
from roitest.engine.curve_kernels import SCRATCH, evaluate_curves, restore_curves
from roitest.engine.curves import CURVE_PLANES, MOST_DEGREE, MOST_TRAILS
from roitest.engine.evaluator import SLICE_COST, Evaluator
from roitest.engine.program import Program

# Waists lie at least this share of the work apart.
LEAST_STAGE = 1 / 20


class _Saved(NamedTuple):
    """The curves of the nodes that are live at a waist."""

    waist: int
    """The number of the first node after it."""
    start: float
    stride: float
    end: float
    """The curves hold from `start`, where τ is 0, to here. τ would be 1 a `stride` from there."""
    allowance: float
    curves: list[Floats]


class Step(NamedTuple):
    end: float
    allowance: float
    """The one in effect, which is an earlier step's if its curves were used."""


class Walker:
    """It computes the whole graph on one thread. The observed image lies at `origin`."""

    def __init__(self, evaluator: Evaluator, origin: float) -> None:
        self._evaluator, self._origin = evaluator, origin
        self._program = program = evaluator.program
        nodes, plane = program.nodes, program.plane
        self._nodes, self._indices = program.with_whole_tables()
        self._memory = aligned_zeros(CURVE_PLANES * plane + SCRATCH, np.float64)
        self._planes = self._memory[:-SCRATCH].reshape(-1, plane)
        for base, constants in program.constants:
            self._planes[1, base : base + len(constants)] = constants
        self._degrees = np.full((2, len(nodes)), MOST_DEGREE, np.int64)
        self._first_curved = np.flatnonzero(nodes["is_curved"])[:3]
        self._powers: Floats = np.ones(MOST_DEGREE + 1)
        self._outputs = [(i, _place(node)) for i, node in enumerate(nodes) if node["is_output"]]
        self._waists = _find_waists(program)
        slices = np.cumsum(nodes["rows"] * nodes["cost"]) // SLICE_COST
        pauses = (np.flatnonzero(np.diff(slices)) + 1).tolist()
        self._pauses = sorted({*pauses, *self._waists, len(nodes)})
        self._trails: dict[tuple[float, bool], list[_Saved]] = {}
        """What the last few steps saved, by where they ended and whether they went up."""
        restore_curves(np.empty((0, 0)), 0.0, 1.0, self._planes, 0)  # compiles with the first step

    def run(self, start: float, limit: float, allowance: float, rounding: float) -> Step:
        """Leave in the evaluator's memory the outputs' bands from `start` to the step's end.

        Args:
            limit: The step ends here at the latest. It may lie on either side.
            allowance: The input's radius. A larger one gives longer steps and wider bands.
            rounding: A switch this near the start counts as lying on it.
        """
        evaluator, program, goes_up = self._evaluator, self._program, limit > start
        trail = self._trails.pop((start, goes_up), [])
        while trail and abs(trail[-1].end - start) <= rounding:
            trail.pop()
        first, is_fresh = 0, not trail
        if is_fresh:  # a line has to double its degree three times to reach the highest
            self._degrees[1, self._first_curved] = MOST_DEGREE
        else:
            first, allowance = trail[-1].waist, trail[-1].allowance
            limit = min(limit, trail[-1].end) if goes_up else max(limit, trail[-1].end)
            self._restore(trail[-1], start, limit - start)
        stride, powers, end = limit - start, np.ones(MOST_DEGREE + 1), limit
        for last in self._pauses[self._pauses.index(first) + 1 if first else 0 :]:
            evaluator.checkpoint()
            evaluator.work += evaluate_curves(
                self._nodes,
                self._indices,
                program.numbers,
                self._memory,
                program.plane,
                program.everything.rows,
                self._degrees,
                powers,
                evaluator.line,
                (start - self._origin, stride, min(rounding / abs(stride), 0.01), allowance),
                is_fresh,
                first,
                last,
            )
            first, end = last, limit if powers[1] == 1 else start + float(powers[1]) * stride
            if last in self._waists:
                trail.append(_Saved(last, start, stride, end, allowance, self._copy(last)))
        self._trails[end, goes_up] = trail
        if len(self._trails) > MOST_TRAILS:
            del self._trails[next(iter(self._trails))]
        self._powers = powers
        self._write_bands(goes_up)
        return Step(end, allowance)

    def _copy(self, waist: int) -> list[Floats]:
        return [
            self._planes[: self._degrees[0, number] + 2, place].copy()
            for number, place in self._waists[waist]
        ]

    def _restore(self, saved: _Saved, start: float, stride: float) -> None:
        shift, scale = (start - saved.start) / saved.stride, stride / saved.stride
        for (number, place), curves in zip(self._waists[saved.waist], saved.curves, strict=True):
            restore_curves(curves, shift, scale, self._planes, place.start)
            self._degrees[0, number] = len(curves) - 2

    def curves(self) -> Floats:
        """The outputs' radii, then their coefficients in a τ that runs from 0 to 1 in the step."""
        degrees = self._degrees[0]
        top = max((degrees[number] for number, _ in self._outputs), default=1)
        for number, place in self._outputs:
            self._planes[degrees[number] + 2 : top + 2, place] = 0.0
        curves = self._planes[: top + 2].take(self._program.outputs, axis=1)
        curves[1:] *= self._powers[: top + 1, None]
        return curves

    def _write_bands(self, goes_up: bool) -> None:
        """A band's τ runs from −1 to 1, upwards. Higher powers join its radius, as |τᵏ| ≤ 1."""
        with np.errstate(all="ignore"):
            curves = self.curves()
            rise, radius = curves[2] / 2, curves[0] + np.abs(curves[3:]).sum(axis=0)
            bands = curves[1] + rise, rise if goes_up else -rise, radius
        self._evaluator.memory.reshape(3, -1)[:, self._program.outputs] = bands


def _place(node: Record) -> slice:
    return slice(int(node["base"]), int(node["base"] + node["rows"] * node["width"]))


def _find_waists(program: Program) -> dict[int, list[tuple[int, slice]]]:
    """The narrowest, with the nodes live at each and their places. Together they fit a plane."""
    nodes, count = program.nodes, len(program.nodes)
    sizes, numbers = nodes["rows"] * nodes["width"], np.arange(count)
    last_reader = np.array(program.last_readers)
    changes = np.concatenate([[0], sizes])
    np.subtract.at(changes, np.minimum(last_reader, count - 1) + 1, sizes)
    live = np.cumsum(changes)
    done = np.concatenate([[0], np.cumsum(nodes["rows"] * nodes["cost"])])
    waists: dict[int, list[tuple[int, slice]]] = {}
    room = program.plane
    for waist in (np.argsort(live[1:-1], kind="stable") + 1).tolist():
        apart = np.abs(done[[0, *waists, count]] - done[waist]).min()
        if live[waist] <= room and apart >= LEAST_STAGE * done[-1]:
            room -= live[waist]
            waists[waist] = [
                (number, _place(nodes[number]))
                for number in np.flatnonzero((numbers < waist) & (last_reader >= waist)).tolist()
            ]
    return waists
