"""Runs a program on one line of images."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np

from roitest.arrays import Array, Floats, Indices
from roitest.engine.kernels import evaluate, trace_cone
from roitest.engine.program import Cone, Program

# Multiply-adds between two returns to Python, where Ctrl-C and the time limit are noticed.
SLICE_COST = 100_000_000
# Working memory up to this size is kept for the next test.
KEPT_BYTES = 64_000_000


class Evaluator:
    """The images `image + direction · offset`, flat, in the order of the graph's input."""

    def __init__(self, program: Program, image: Floats) -> None:
        self.program = program
        self.line = np.zeros((2, image.size))
        self.line[0] = image
        self.checkpoint: Callable[[], None] = lambda: None
        """Called between slices of work; it may raise to end the pass."""
        try:
            self.memory = program.spare_memory.pop()
        except IndexError:
            self.memory = program.new_memory()

    def __enter__(self) -> Evaluator:
        return self

    def __exit__(self, *exception: object) -> None:
        if self.memory.nbytes <= KEPT_BYTES:
            self.program.spare_memory.append(self.memory)

    def values(self, offset: float = 0.0) -> Floats:
        """All the outputs for one image."""
        self.run(self.program.everything, offset)
        return self.memory[self.program.outputs]

    def bands(self, centre: float, half_width: float) -> Floats:
        """The centres, slopes and radii of all the outputs over a stretch."""
        self.run(self.program.everything, centre, half_width)
        return self.memory.reshape(-1, self.program.plane)[:, self.program.outputs]

    def run(self, cone: Cone, centre: float, half_width: float | None = None) -> None:
        """Leave in memory the cone's bands over a stretch or, without a width, its values."""
        program = self.program
        plane = 0 if half_width is None else program.plane
        for steps in self._slices(cone):
            self.checkpoint()
            evaluate(
                program.nodes,
                program.indices,
                program.numbers,
                self.memory,
                plane,
                self.line,
                centre,
                half_width or 0.0,
                cone.rows,
                steps,
            )

    def cone(self, targets: Indices) -> Cone:
        """The work needed for some of the program's output addresses."""
        marks, rows, steps = self._cone_scratch
        count, first, cost = trace_cone(
            self.program.nodes, self.program.indices, targets, marks, rows, steps
        )
        return Cone(rows[:count].copy(), steps[first:].copy(), cost)

    @cached_property
    def _cone_scratch(self) -> tuple[Array, Indices, Indices]:
        program = self.program
        return (
            np.zeros(program.plane, np.uint8),
            np.empty(program.total_rows, np.int32),
            np.empty((len(program.nodes), 3), np.int64),
        )

    def _slices(self, cone: Cone) -> Iterator[Indices]:
        if cone.cost <= SLICE_COST:
            yield cone.steps
            return
        for number, first, last in cone.steps.tolist():
            stride = max(SLICE_COST // int(self.program.nodes["cost"][number]), 48)
            for start in range(first, last, stride):
                yield np.array([[number, start, min(start + stride, last)]])
