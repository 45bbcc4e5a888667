"""ONNX's own node tests, for every operator that we claim.

Each float input that an operator allows to depend on the image is made to, so the engine computes
the result, not the constant folder.
"""

import warnings

import numpy as np
import onnx
import pytest
from networks import runtime
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases

from roitest.engine.evaluator import Evaluator
from roitest.engine.program import Program
from roitest.errors import UnsupportedModelError
from roitest.frontend.lowering import lower
from roitest.frontend.registry import OPERATORS
from roitest.frontend.support import Support
from roitest.graph.nodes import Graph
from roitest.graph.tensor import Tensor, new_input


def as_array(value):
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def has_kind(value, kinds):
    return isinstance(value, np.ndarray | np.generic) and value.dtype.kind in kinds


def varying_inputs(case):
    """Images are finite real numbers. Other data stands in where an operator only moves it."""
    graph, (inputs, outputs) = case.model.graph, case.data_sets[0]
    values = dict(zip((value.name for value in graph.input), map(as_array, inputs), strict=True))
    operator = graph.node[0].op_type
    moves = operator in OPERATORS and OPERATORS[operator].family == "layout"
    kinds = "fiub" if moves or operator in ("And", "Or", "Not") else "f"
    if not all(has_kind(as_array(v), kinds + "b") or isinstance(v, list) for v in outputs):
        return values, []
    return values, [
        name
        for name, value in values.items()
        if has_kind(value, kinds) and value.size
        if np.isfinite(value).all() or operator.startswith("Cast")
        if not Support(graph, name).problems
    ]


with warnings.catch_warnings(action="ignore"):
    SINGLE = [case for case in collect_testcases() if len(case.model.graph.node) == 1]
CASES = [c for c in SINGLE if c.model.graph.node[0].op_type in OPERATORS and varying_inputs(c)[1]]
# ONNX's expected output counts the overhang of ceil_mode; onnxruntime and PyTorch do not.
DISPUTED = "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"


def is_refused(case):
    """Dropout while training, rounding to 8 bits, and attention with a cache."""
    node = case.model.graph.node[0]
    is_training = case.name.startswith("test_training_dropout") and "zero_ratio" not in case.name
    is_coarse = node.op_type == "CastLike" and "to_FLOAT8" in case.name
    return is_training or is_coarse or (node.op_type == "Attention" and any(node.input[4:]))


def run(case):
    values, names = varying_inputs(case)
    flat = np.concatenate([values[name].ravel() for name in names]).astype(float)
    remaining = new_input(Graph(), flat.shape, None)
    for name in names:
        size, shape = values[name].size, values[name].shape
        values[name], remaining = remaining[:size].reshape(shape), remaining[size:]

    def computed(value):
        if isinstance(value, list):
            return [computed(item) for item in value]
        if not isinstance(value, Tensor):
            return value
        return Evaluator(Program(value), flat).values().reshape(value.shape)

    return computed(lower(case.model, values, [output.name for output in case.model.graph.output]))


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_node(case):
    inputs, outputs = case.data_sets[0]
    if is_refused(case):
        with pytest.raises(UnsupportedModelError):
            run(case)
        return
    if case.name == DISPUTED:
        outputs = [runtime(case.model)(inputs[0])]
    for ours, theirs in zip(run(case), map(as_array, outputs), strict=True):
        pairs = zip(ours, theirs, strict=True) if isinstance(theirs, list) else [(ours, theirs)]
        for actual, expected in pairs:
            assert actual.shape == expected.shape
            atol = 2e-3 if expected.dtype == "f2" else 1e-5
            np.testing.assert_allclose(actual, expected, rtol=case.rtol, atol=atol)


def test_every_operator_has_cases():
    tested = {case.model.graph.node[0].op_type for case in CASES}
    # These have no case with a finite tensor for input; test_operators.py covers them.
    lists = {f"Sequence{verb}" for verb in ("At", "Construct", "Empty", "Length")}
    assert set(OPERATORS) - tested <= {*lists, "ConcatFromSequence", "IsNaN"}
