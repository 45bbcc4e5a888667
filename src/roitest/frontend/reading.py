"""Reads an ONNX file and refuses one that is not whole."""

import os
from pathlib import Path

import onnx
import onnx.inliner
from google.protobuf.message import DecodeError
from onnx.external_data_helper import uses_external_data

from roitest.errors import LimitError, ModelError, UnsupportedModelError
from roitest.frontend.protos import all_nodes, describe, opset_of, subgraphs
from roitest.limits import MAX_GRAPH_NODES

OLDEST_OPSET = 7


def read_onnx(source: str | os.PathLike[str] | onnx.ModelProto) -> onnx.ModelProto:
    """A private copy of the model, with its weights loaded and its functions inlined."""
    if isinstance(source, onnx.ModelProto):
        model, name = onnx.ModelProto(), "The model"
        model.CopyFrom(source)
    else:
        model, name = _read_file(Path(source)), str(source)
    if not model.graph.output or not model.graph.input or not opset_of(model):
        raise ModelError(
            f"{name} is empty, cut off or not an ONNX model: it has no complete graph."
        )
    if opset_of(model) < OLDEST_OPSET:
        raise UnsupportedModelError(
            f"{name} uses opset {opset_of(model)}. Export it with opset {OLDEST_OPSET} or later."
        )
    if any(map(uses_external_data, model.graph.initializer)):
        raise ModelError("The model's weights are in another file. Pass the model's path instead.")
    if model.functions:
        try:
            model = onnx.inliner.inline_local_functions(model)
        except (RuntimeError, onnx.checker.ValidationError) as error:
            raise ModelError(f"{name} has a broken function: {error}") from error
    if sum(1 for _ in all_nodes(model.graph)) > MAX_GRAPH_NODES:
        raise LimitError(f"{name} has more than {MAX_GRAPH_NODES:,} nodes.")
    _require_order(model.graph, set(), name)
    return model


def _read_file(path: Path) -> onnx.ModelProto:
    try:
        # onnx itself refuses weight files outside the model's folder.
        return onnx.load(path, format="protobuf")
    except OSError as error:
        raise ModelError(
            f"Cannot read the model {error.filename or path}: {error.strerror}."
        ) from error
    except DecodeError as error:
        raise ModelError(
            f"{path} is corrupt, cut off or not an ONNX model. "
            "Export a PyTorch or Keras model to ONNX."
        ) from error
    except (ValueError, onnx.checker.ValidationError) as error:
        raise ModelError(
            f"Cannot read the external weights of {path}: {str(error).rstrip('.')}. They must be "
            "plain files in the model's folder. If they are links, as in a download cache, copy "
            "the model and its weights to a new folder (cp -L)."
        ) from error


def _require_order(graph: onnx.GraphProto, outer: set[str], name: str) -> None:
    """Every value is defined once, before it is read."""
    known = outer | {"", *(v.name for v in graph.input), *(t.name for t in graph.initializer)}
    for node in graph.node:
        if missing := [source for source in node.input if source not in known]:
            raise ModelError(
                f"{name} is corrupt: {describe(node)} reads {missing[0]!r}, "
                "which is not defined before it."
            )
        for body in subgraphs(node):
            _require_order(body, known, name)
        if repeated := [output for output in node.output if output and output in known]:
            raise ModelError(f"{name} is corrupt: {repeated[0]!r} is defined twice.")
        known.update(node.output)
    if missing := [output.name for output in graph.output if output.name not in known]:
        raise ModelError(f"{name} is corrupt: nothing computes its output {missing[0]!r}.")
