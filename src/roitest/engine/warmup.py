"""Compiles the kernels, or loads them from the disk cache, ahead of the first test."""

from collections.abc import Callable

import numpy as np

from roitest.engine.evaluator import Evaluator
from roitest.engine.jit import announcing
from roitest.engine.program import Program
from roitest.engine.prover import Conditions, Prover
from roitest.graph.nodes import Graph
from roitest.graph.tensor import new_input


def ensure_compiled(announce: Callable[[str], object]) -> None:
    """All but the kernels for curves, which few networks need."""
    with announcing(announce, "the engine"):
        evaluator = Evaluator(Program(new_input(Graph(), (1,), None)), np.ones(1))
        prover = Prover(evaluator, Conditions(evaluator.values()), origin=0.0)
        prover.prove(prover.single(0), 0.0, 1.0)
