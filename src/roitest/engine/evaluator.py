"""Runs a program on one line of images."""

from __future__ import annotations

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np

from roitest.arrays import Floats, Indices
from roitest.cores import allowed_threads
from roitest.engine.addressing import trace_cone
from roitest.engine.kernels import evaluate
from roitest.engine.lanes import LANES
from roitest.engine.pacing import FIRST_GRID
from roitest.engine.program import Cone, Program
from roitest.engine.sharing import WORK, abandon, new_progress
from roitest.engine.workspace import Workspace
from roitest.graph.nodes import PLANES

# Multiply-adds between two returns to Python, where Ctrl-C and the time limit are noticed.
SLICE_COST = 60_000_000
# A cheaper pass is not worth waking another thread for.
SHARE_COST = 1_000_000
# Working memory is kept for the next test if its planes are small, and the work left few terms.
KEPT_BYTES, KEPT_WORK = 64_000_000, 20_000_000_000


class Evaluator:
    """The images `line[0] + line[1] · offset`, flat, in the order of the graph's input."""

    def __init__(self, program: Program, image: Floats) -> None:
        self.program = program
        # Kernels read whole vectors, so there is a spare one after it.
        self.line = np.zeros(2 * image.size + LANES)[:-LANES].reshape(2, -1)
        self.line[0] = image
        self.checkpoint: Callable[[], None] = lambda: None
        """Called between slices of work; it may raise to end the pass."""
        self.work = 0
        """Roughly, the multiply-adds of all passes so far."""
        self.grid = FIRST_GRID
        """The finest to which a pass snaps its terms: a power of two."""
        threads = allowed_threads() if program.everything.cost > 16 * SHARE_COST else 1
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
        if half_width is not None:
            self._workspace.forget_terms(self.grid)
        threads = 1 if cone.cost < SHARE_COST else self._workspace.threads
        progress = new_progress(len(cone.steps), threads)
        plane = 0 if half_width is None else self.program.plane
        job = cone, plane, float(centre), float(half_width or 0), progress
        if self._helpers is None or threads == 1:
            self._take_part(0, 1, *job)
        else:
            tasks = [
                self._helpers.submit(self._take_part, i, threads, *job) for i in range(1, threads)
            ]
            try:
                self._take_part(0, threads, *job)
            except BaseException:
                abandon(progress)
                wait(tasks)
                raise
        self.work += progress.item(WORK)

    def _take_part(
        self,
        thread: int,
        threads: int,
        cone: Cone,
        plane: int,
        centre: float,
        half_width: float,
        progress: Indices,
    ) -> None:
        """Work on a pass until it is done, by whichever threads."""
        program, workspace = self.program, self._workspace
        while True:
            if thread == 0:
                self.checkpoint()
            if evaluate(
                program.nodes,
                program.indices,
                program.numbers,
                workspace.memory,
                plane,
                workspace.term_arrays[thread],
                workspace.tiles[thread],
                workspace.windows[thread],
                self.line,
                centre,
                half_width,
                cone.rows,
                cone.steps,
                progress,
                thread,
                threads,
                SLICE_COST,
            ):
                return
            if threads > 1:
                time.sleep(0)  # it may be waiting for a thread which has no core

    def cone(self, targets: Indices) -> Cone:
        """The work needed for some of the program's output addresses."""
        marks, window, rows, steps = self._workspace.cone_scratch
        count, first, cost = trace_cone(
            self.program.nodes, self.program.indices, targets, marks, window, rows, steps
        )
        return Cone(rows[:count].copy(), steps[first:].copy(), cost)


def _workspace_for(program: Program, threads: int) -> Workspace:
    try:
        spare: Workspace = program.spare_workspaces.pop()
    except IndexError:
        return Workspace(program, threads)
    return spare if spare.threads == threads else Workspace(program, threads)
