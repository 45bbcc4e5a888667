"""Runs a program on one line of images."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from roitest.arrays import Floats, Indices
from roitest.cores import allowed_threads
from roitest.engine.kernels import evaluate, trace_cone
from roitest.engine.pacing import FIRST_GRID
from roitest.engine.program import Cone, Program
from roitest.engine.weights import BLOCK
from roitest.engine.workspace import Workspace
from roitest.graph.nodes import PLANES

# Multiply-adds between two returns to Python, where Ctrl-C and the time limit are noticed.
SLICE_COST = 60_000_000
# Less work than this is not worth handing to another thread.
SHARE_COST = 400_000
# Working memory is kept for the next test if its planes are small, and the work left few terms.
KEPT_BYTES, KEPT_WORK = 64_000_000, 20_000_000_000


class Evaluator:
    """The images `line[0] + line[1] · offset`, flat, in the order of the graph's input."""

    def __init__(self, program: Program, image: Floats) -> None:
        self.program = program
        self.line = np.zeros((2, image.size))
        self.line[0] = image
        self.checkpoint: Callable[[], None] = lambda: None
        """Called between slices of work; it may raise to end the pass."""
        self.work = 0
        """Roughly, the multiply-adds of all passes so far."""
        self.grid = FIRST_GRID
        """The finest to which a pass snaps its terms: a power of two."""
        threads = allowed_threads() if program.everything.cost > 40 * SHARE_COST else 1
        self._workspace = _workspace_for(program, threads)
        self._helpers = ThreadPoolExecutor(threads - 1) if threads > 1 else None
        self.memory = self._workspace.memory[: PLANES * program.plane]

    def __enter__(self) -> Evaluator:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._helpers is not None:
            self._helpers.shutdown()
        if self.memory.nbytes <= KEPT_BYTES and self.work <= KEPT_WORK:
            self.program.spare_workspaces.append(self._workspace)

    def values(self, offset: float = 0.0) -> Floats:
        """All the outputs for one image."""
        self.run(self.program.everything, offset)
        return self.memory.take(self.program.outputs)

    def bands(self, centre: float, half_width: float) -> Floats:
        """The centres, slopes and radii of all the outputs over a stretch."""
        self.run(self.program.everything, centre, half_width)
        return self.memory.reshape(-1, self.program.plane)[:, self.program.outputs]

    def run(self, cone: Cone, centre: float, half_width: float | None = None) -> None:
        """Leave in memory the cone's bands over a stretch or, without a width, its values."""
        program, workspace = self.program, self._workspace
        workspace.forget_terms(self.grid)
        term_work = [0] * workspace.threads

        def compute(thread: int, steps: Indices) -> None:
            term_work[thread] += evaluate(
                program.nodes,
                program.indices,
                program.numbers,
                workspace.memory,
                0 if half_width is None else program.plane,
                workspace.term_arrays[thread],
                workspace.tiles[thread],
                self.line,
                centre,
                half_width or 0.0,
                cone.rows,
                steps,
            )

        if cone.cost <= (SLICE_COST if self._helpers is None else 10 * SHARE_COST):
            self.checkpoint()
            compute(0, cone.steps)
        else:
            costs = program.nodes["cost"].tolist()
            for number, first, last in cone.steps.tolist():
                self._share(compute, number, range(first, last), costs[number])
        self.work += cone.cost * (1 if half_width is None else PLANES) + sum(term_work)

    def cone(self, targets: Indices) -> Cone:
        """The work needed for some of the program's output addresses."""
        marks, rows, steps = self._workspace.cone_scratch
        count, first, cost = trace_cone(
            self.program.nodes, self.program.indices, targets, marks, rows, steps
        )
        return Cone(rows[:count].copy(), steps[first:].copy(), cost)

    def _share(
        self, compute: Callable[[int, Indices], None], node: int, rows: range, cost: int
    ) -> None:
        """Compute some of a node's rows in slices, which the threads take as they come free."""
        work = len(rows) * cost
        threads = max(min(self._workspace.threads, work // SHARE_COST), 1)
        # Terms make some rows far dearer than others, so each thread gets several slices.
        slices = threads * min(max(work // (8 * SHARE_COST * threads), 1), 6) if threads > 1 else 1
        size = -(-min(work // slices, SLICE_COST) // (cost * BLOCK)) * BLOCK
        starts = iter(rows[::size])

        def take_slices(thread: int) -> None:
            for start in starts:
                if thread == 0:
                    self.checkpoint()
                compute(thread, np.array([[node, start, min(start + size, rows.stop)]]))

        helpers = self._helpers
        tasks = [helpers.submit(take_slices, i) for i in range(1, threads)] if helpers else []
        try:
            take_slices(0)
        finally:
            list(starts)  # after an interruption, leave the others nothing to take
            for task in tasks:
                task.result()


def _workspace_for(program: Program, threads: int) -> Workspace:
    try:
        spare: Workspace = program.spare_workspaces.pop()
    except IndexError:
        return Workspace(program, threads)
    return spare if spare.threads == threads else Workspace(program, threads)
