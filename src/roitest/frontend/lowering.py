"""Runs an ONNX graph on symbolic tensors: constants fold, loops unroll, the rest becomes nodes."""

from __future__ import annotations

import math
from collections import ChainMap, Counter
from collections.abc import Mapping, MutableMapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import onnx
from onnx import GraphProto, NodeProto, numpy_helper

from roitest.errors import LimitError, RoitestError, UnsupportedModelError
from roitest.frontend import operators as _registered  # noqa: F401
from roitest.frontend.protos import (
    SHAPE_ONLY,
    attributes_of,
    describe,
    is_standard,
    nodes_for,
    opset_of,
    reads_of,
)
from roitest.frontend.registry import OPERATORS, Operator
from roitest.frontend.runtime import run_node
from roitest.graph.tensor import Tensor, Value, rearrange
from roitest.limits import MAX_GRAPH_NODES, require_values

Scope: TypeAlias = MutableMapping[str, Any]


class MisfitError(Exception):
    """A node's inputs do not have the shapes it needs: the image's fault, or the model's."""


def lower(model: onnx.ModelProto, given: Mapping[str, Value], wanted: Sequence[str]) -> list[Value]:
    """The named values, in terms of the given ones."""
    return Lowering(model).run(model.graph, given, wanted, outer={})


def _varies(value: Any) -> bool:
    return any(map(_varies, value)) if isinstance(value, list) else isinstance(value, Tensor)


class Lowering:
    """One walk over a model. `sketching.py` makes the same walk on shapes alone."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self._model = model
        self._opset = opset_of(model)
        self._steps = 0

    def run(
        self, graph: GraphProto, given: Mapping[str, Any], wanted: Sequence[str], outer: Scope
    ) -> list[Any]:
        nodes = nodes_for(graph, wanted, given)
        last_read = {name: step for step, node in enumerate(nodes) for name in reads_of(node)}
        last_read |= dict.fromkeys(wanted, len(nodes))
        local = {t.name: numpy_helper.to_array(t) for t in graph.initializer if t.name in last_read}
        local |= given
        scope = ChainMap(local, outer)
        readers = Counter(
            name for node in nodes if node.op_type not in SHAPE_ONLY for name in set(reads_of(node))
        )
        for step, node in enumerate(nodes):
            self._count_step()
            for name, value in zip(node.output, self._apply(node, scope), strict=False):
                local[name] = value
                if readers[name] > 1 and isinstance(value, Tensor):
                    self._share(value)
            for name in reads_of(node):  # address arrays are as large as the activations
                if last_read[name] == step:
                    local.pop(name, None)
        return [scope[name] for name in wanted]

    def _share(self, value: Tensor) -> None:
        value.graph.shared.update(value.graph.owners(value.address))

    def _count_step(self) -> None:
        self._steps += 1
        if self._steps > MAX_GRAPH_NODES:
            raise LimitError(
                f"The model has over {MAX_GRAPH_NODES:,} nodes with its loops unrolled."
            )

    def _apply(self, node: NodeProto, scope: Scope) -> Sequence[Any]:
        try:
            inputs = [scope[name] if name else None for name in node.input]
            return self._evaluate(node, inputs, scope)
        except NotImplementedError as error:
            raise UnsupportedModelError(f"Cannot test through {describe(node)}: {error}.") from None
        except RoitestError:
            raise
        except (ValueError, LookupError, TypeError, ArithmeticError) as error:
            raise MisfitError(f"{describe(node)}: {error}") from error

    def _evaluate(self, node: NodeProto, inputs: list[Any], scope: Scope) -> Sequence[Any]:
        attributes = attributes_of(node)
        kind = node.op_type if is_standard(node.domain) else ""
        if kind == "If":
            branch = attributes["then_branch" if inputs[0].item() else "else_branch"]
            return self.run(branch, {}, [output.name for output in branch.output], scope)
        if kind == "Loop":
            return self._unroll(attributes["body"], inputs, scope)
        if kind == "Shape":
            return [
                np.array(inputs[0].shape[attributes.get("start") : attributes.get("end")], np.int64)
            ]
        if kind == "Size":
            return [np.array(math.prod(inputs[0].shape), np.int64)]
        if kind == "Constant" and "value" in attributes:
            return [numpy_helper.to_array(attributes["value"])]
        if kind == "ConstantOfShape":
            require_values(math.prod(inputs[0].tolist()))
        if kind in SHAPE_ONLY and isinstance(inputs[0], Tensor):
            inputs = [np.zeros(inputs[0].shape, np.float32)]
        operator, varies = OPERATORS.get(kind), any(map(_varies, inputs))
        if operator is not None and (varies or operator.family == "layout"):
            return self._call(operator, inputs, attributes, len(node.output))
        if varies:
            raise NotImplementedError("this operator has no rule")
        return run_node(node, inputs, self._model)

    def _call(
        self, operator: Operator, inputs: list[Any], attributes: dict[str, Any], output_count: int
    ) -> Sequence[Any]:
        while inputs and inputs[-1] is None:
            inputs.pop()
        context = {"opset": self._opset, "output_count": output_count}
        asked = {name: value for name, value in context.items() if name in operator.keywords}
        result = operator.lower(*inputs, **attributes, **asked)
        return result if operator.outputs is None else [result]

    def _unroll(self, body: GraphProto, inputs: list[Any], scope: Scope) -> list[Any]:
        limit, condition, *carried = inputs
        names, wanted = [v.name for v in body.input], [v.name for v in body.output]
        scans: list[list[Value]] = [[] for _ in wanted[1 + len(carried) :]]
        turn, going = 0, np.array(True) if condition is None else condition
        while going.item() and (limit is None or turn < limit.item()):
            self._count_step()
            given = dict(zip(names, [np.array(turn, np.int64), going, *carried], strict=True))
            going, *results = self.run(body, given, wanted, scope)
            carried = results[: len(carried)]
            for scan, value in zip(scans, results[len(carried) :], strict=True):
                scan.append(value)
            turn += 1
        return [*carried, *map(self._stacked, scans)]

    def _stacked(self, turns: list[Any]) -> Any:
        return rearrange(lambda *a: np.stack(a), *turns) if turns else np.zeros(0)
