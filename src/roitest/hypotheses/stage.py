"""Where a selection meets a model and an image."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from roitest.arrays import Bools, Floats
from roitest.engine.evaluator import Evaluator
from roitest.engine.linear_piece import with_switches
from roitest.engine.program import Program
from roitest.engine.prover import Conditions
from roitest.errors import ImageError
from roitest.frontend.model import Model
from roitest.frontend.trace import Trace, flatten, joined, trace_results
from roitest.graph.tensor import Tensor

Builder = Callable[[Trace], Sequence[Tensor]]


class Plan:
    """Tensors of one graph, laid end to end and compiled."""

    def __init__(self, tensors: Sequence[Tensor]) -> None:
        self._outputs = joined(tensors)
        self.program = Program(self._outputs)

    @cached_property
    def switches(self) -> Program:
        return with_switches(self._outputs)


@dataclass(frozen=True, eq=False)
class Event:
    """A selected region, and the signs of a plan's outputs that fix it.

    The outputs start with one for each pixel, unless `is_pixelwise` is false. Any others are
    guards, such as the predicted class.
    """

    region: Bools
    plan: Plan
    conditions: Conditions
    is_pixelwise: bool = True


class Stage:
    """Evaluates what selections build, with the whole network in the graph."""

    def __init__(self, model: Model, image: Floats, tensors: Sequence[str]) -> None:
        """`image` is channels × space; `tensors` are the names that the user gave."""
        self.model = model
        self.image = image
        self.network = model.network(image.shape, tensors)

    def trace(self, names: tuple[str, ...]) -> Trace:
        return self.model.trace(self.network, self.image, names)

    def graph_input(self, names: tuple[str, ...]) -> Floats:
        return flatten(self.image)

    def evaluate(
        self, key: Hashable | None, names: tuple[str, ...], build: Builder
    ) -> tuple[Plan, Floats]:
        """Build on the named tensors. With a key, the plan is kept for other images."""

        def compile_plan() -> Plan:
            return Plan(build(self.trace(names).fork()))

        full_key = (type(self).__name__, self.network, self.image.shape, key)
        plan = compile_plan() if key is None else self.model.cached(full_key, compile_plan)
        with Evaluator(plan.program, self.graph_input(names)) as evaluator:
            values = evaluator.values()
        if np.isnan(values).any():
            raise ImageError("The model's scores are NaN for this image.")
        return plan, values


class RuntimeStage(Stage):
    """Leaves the network to onnxruntime. It finds regions for any model, but proves nothing."""

    def __init__(self, model: Model, image: Floats, tensors: Sequence[str]) -> None:
        super().__init__(model, image, tensors)
        self._results: dict[tuple[str, ...], dict[str, Floats]] = {}

    def trace(self, names: tuple[str, ...]) -> Trace:
        return trace_results(self.network, self.image.shape[1:], self._run(names))

    def graph_input(self, names: tuple[str, ...]) -> Floats:
        return np.concatenate([value.ravel() for value in self._run(names).values()])

    def _run(self, names: tuple[str, ...]) -> dict[str, Floats]:
        if names not in self._results:
            self._results[names] = dict(
                zip(names, self.network.run(self.image, names), strict=True)
            )
        return self._results[names]
