"""onnxruntime: plain forward passes, the check on ours, and the evaluator of constants."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import onnxruntime

from roitest.arrays import Array
from roitest.errors import ImageError, ModelError

# Single nodes need nothing newer, and onnx itself may stamp a version that onnxruntime lacks.
_IR_VERSION = 10


def open_session(model: onnx.ModelProto, threads: int = 1) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads = threads, 1
    # Idle threads would otherwise burn the cores that the rest of the test needs.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    options.log_severity_level = 4
    try:
        return onnxruntime.InferenceSession(
            model.SerializeToString(), options, providers=["CPUExecutionProvider"]
        )
    except Exception as error:  # onnxruntime's errors share no narrower base
        is_double = any(
            v.type.tensor_type.elem_type == onnx.TensorProto.DOUBLE for v in model.graph.input
        )
        advice = " It lacks many float64 operators; export the model in float32." * is_double
        raise ModelError(f"onnxruntime cannot load the model: {error}{advice}") from error


def run_session(session: Any, names: Sequence[str], feeds: Mapping[str, Array]) -> list[Array]:
    try:
        return list(session.run(list(names), dict(feeds)))
    except Exception as error:
        if isinstance(error, MemoryError) or re.search("Failed to allocate|bad_alloc", str(error)):
            raise MemoryError from error
        shapes = ", ".join(str(value.shape) for value in feeds.values())
        raise ImageError(
            f"The model cannot run on an input of shape {shapes}: {error}\nMany networks need one "
            "size, or sizes divisible by a power of two."
        ) from error


def run_node(
    node: onnx.NodeProto, inputs: Sequence[Array | None], model: onnx.ModelProto
) -> list[Array]:
    """The outputs of one of a model's nodes whose inputs are all constant."""
    feeds = {
        name: np.asarray(value, order="C")
        for name, value in zip(node.input, inputs, strict=True)
        if value is not None
    }
    declared = [
        onnx.helper.make_tensor_value_info(
            name, onnx.helper.np_dtype_to_tensor_dtype(a.dtype), a.shape
        )
        for name, a in feeds.items()
    ]
    names = [name for name in node.output if name]
    graph = onnx.helper.make_graph(
        [node], "constant", declared, [onnx.ValueInfoProto(name=n) for n in names]
    )
    single = onnx.helper.make_model(graph, opset_imports=model.opset_import, ir_version=_IR_VERSION)
    results = iter(run_session(open_session(single), names, feeds))
    return [next(results) if name else np.zeros(0) for name in node.output]
