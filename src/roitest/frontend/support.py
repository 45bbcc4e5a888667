"""Finds, without knowing any shape, the nodes that the engine cannot prove anything about."""

from collections.abc import Sequence

from onnx import GraphProto, NodeProto

from roitest.frontend import operators as _registered  # noqa: F401
from roitest.frontend.protos import SHAPE_ONLY, attributes_of, describe, is_standard, reads_of
from roitest.frontend.registry import OPERATORS


class Support:
    """Anything goes on constants; only what depends on the image needs a rule."""

    def __init__(self, graph: GraphProto, image: str) -> None:
        self.varying = {image}
        self._problems: dict[str, None] = {}
        self._walk(graph)

    @property
    def problems(self) -> list[str]:
        return list(self._problems)

    def _walk(self, graph: GraphProto) -> None:
        used = {name for node in graph.node for name in reads_of(node)}
        used |= {output.name for output in graph.output}
        for node in graph.node:
            if node.op_type in ("If", "Loop"):
                self._walk_control(node)
            elif node.op_type not in SHAPE_ONLY and self.varying.intersection(reads_of(node)):
                self._report(node, self._problem(node, used))
                if node.op_type != "SequenceLength":
                    self.varying.update(name for name in node.output if name)

    def _report(self, node: NodeProto, problem: str | None) -> None:
        if problem is not None:
            self._problems[f"{describe(node)}: {problem}"] = None

    def _problem(self, node: NodeProto, used: set[str]) -> str | None:
        operator = OPERATORS.get(node.op_type) if is_standard(node.domain) else None
        if operator is None:
            return "this operator has no rule"
        for position, name in enumerate(node.input):
            if name in self.varying and position not in operator.varying:
                return f"its input {position} ({name!r}) depends on the image"
        if operator.outputs is not None and used.intersection(node.output[operator.outputs :]):
            return "an output other than its first is used"
        attributes = attributes_of(node)
        if unknown := sorted(attributes.keys() - operator.keywords):
            return f"its attribute {unknown[0]!r} is unknown"
        return operator.check(attributes) if operator.check else None

    def _walk_control(self, node: NodeProto) -> None:
        bodies = [value for value in attributes_of(node).values() if isinstance(value, GraphProto)]
        is_loop = node.op_type == "Loop"
        conditions = list(node.input[: 1 + is_loop])
        for body in bodies:
            inputs, outputs = [v.name for v in body.input], [v.name for v in body.output]
            self._pass_on(node.input[2:], inputs[2:])
            known = -1
            while known < len(self.varying):  # a carried value may start varying on a later turn
                known = len(self.varying)
                self._walk(body)
                self._pass_on(outputs[1:], inputs[2:])
            self._pass_on(outputs[is_loop:], node.output)
            conditions += outputs[:is_loop]
        self._pass_on(node.input[2:], node.output)
        if self.varying.intersection(conditions):
            self._report(node, "its condition depends on the image")

    def _pass_on(self, sources: Sequence[str], targets: Sequence[str]) -> None:
        pairs = zip(sources, targets, strict=False)
        self.varying.update(target for source, target in pairs if source in self.varying)
