"""Selections as more graph on a network's own, for the engine to prove things about."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from functools import cached_property

from roitest.arrays import Floats
from roitest.engine.evaluator import Evaluator
from roitest.engine.linear_piece import with_switches
from roitest.engine.program import Program
from roitest.frontend.model import Model
from roitest.frontend.network import Network
from roitest.frontend.trace import flatten, joined
from roitest.graph.tensor import Tensor
from roitest.hypotheses.scorers import Builder, Layers, Margins, Scorer
from roitest.hypotheses.values import Expression


class CompiledMargins:
    def __init__(self, tensors: Sequence[Tensor]) -> None:
        self._outputs = joined(tensors)
        self.program = Program(self._outputs)

    @cached_property
    def switches(self) -> Program:
        return with_switches(self._outputs)


class EngineScorer(Scorer):
    runner: Network

    def __init__(self, model: Model, image: Floats, tensors: Sequence[str]) -> None:
        super().__init__(model.network(image.shape, tensors), image)
        self._model = model

    def _margins(self, key: Hashable | None, names: tuple[str, ...], build: Builder) -> Margins:
        def compile_margins() -> CompiledMargins:
            traced = self._model.trace(self.runner, self.image, names).fork().tensors
            tensors = {name: Expression(t.graph, t.address) for name, t in traced.items()}
            return CompiledMargins(build(Layers(self.runner, self.space, tensors)))

        full_key = (self.runner, self.image.shape, "margins", key)
        compiled = (
            compile_margins() if key is None else self._model.cached(full_key, compile_margins)
        )
        with Evaluator(compiled.program, flatten(self.image)) as evaluator:
            return Margins(evaluator.values(), compiled)
