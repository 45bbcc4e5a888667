"""Compiles the kernels, or loads them from the disk cache, ahead of the first test."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from typing import cast

import numpy as np
from numba.core import event

from roitest.engine.evaluator import Evaluator
from roitest.engine.program import Program
from roitest.engine.prover import Conditions, Prover
from roitest.graph.nodes import Graph
from roitest.graph.tensor import new_input


class _Announcer(event.Listener):  # type: ignore[misc]
    def __init__(self, announce: Callable[[], object]) -> None:
        self._announce: Callable[[], object] | None = announce

    def on_start(self, _: object) -> None:
        if self._announce is not None:
            self._announce()
            self._announce = None

    def on_end(self, _: object) -> None:
        pass


def announcing(announce: Callable[[str], object], what: str) -> AbstractContextManager[object]:
    """Within it, `announce` is called with a message for the user if anything is compiled."""
    message = f"Compiling {what} for this processor. This happens only once."
    listener = _Announcer(partial(announce, message))
    return cast(AbstractContextManager[object], event.install_listener("numba:compile", listener))


def ensure_compiled(announce: Callable[[str], object]) -> None:
    """All but the kernels for curves, which few networks need."""
    with announcing(announce, "the engine"):
        evaluator = Evaluator(Program(new_input(Graph(), (1,), None)), np.ones(1))
        prover = Prover(evaluator, Conditions(evaluator.values()), origin=0.0)
        prover.prove(prover.single(0), 0.0, 1.0)
