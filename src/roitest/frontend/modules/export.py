"""Exports a module to ONNX for the engine, at one image size."""

from __future__ import annotations

import contextlib
import copy
import importlib.util
import io
import logging
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import onnx
import torch

from roitest.arrays import Shape
from roitest.errors import ModelError, RoitestError
from roitest.frontend.layered import probe_image
from roitest.frontend.modules.passes import hooked, steady
from roitest.frontend.modules.snapshot import Snapshot, first_tensor, layer_tensor, silent_layer
from roitest.frontend.network import Network
from roitest.frontend.reading import read_onnx


class ExportedNetwork(Network):
    """It answers to the module's names, for the outputs and for these layers."""

    def __init__(self, snapshot: Snapshot, shape: Shape, layers: Sequence[str]) -> None:
        self._snapshot = snapshot
        for layer in layers:
            snapshot.tensor_named(layer, [])
        self._returned: list[str] = []
        tapped = _Tapped(snapshot, layers, self._returned)
        example = torch.tensor(probe_image(shape)).float()
        proto = read_onnx(_export(tapped, example))
        if not self._returned:  # the exporter's second way reads the code without running it
            with steady(snapshot):
                tapped(example)
        made = [value.name for value in proto.graph.output]
        self._taps = dict(zip(map(layer_tensor, layers), made, strict=False))
        # Where a tensor is returned twice, exporters add a copy, which nothing else would read.
        copies = {n.output[0]: n.input[0] for n in proto.graph.node if n.op_type == "Identity"}
        self._taps = {name: copies.get(tensor, tensor) for name, tensor in self._taps.items()}
        del proto.graph.output[:]
        for name, tensor in zip(self._returned, made[len(layers) :], strict=True):
            self._taps[name] = own = f"/{name}"  # the exporter may have used the bare name
            proto.graph.node.append(onnx.helper.make_node("Identity", [tensor], [own]))
            proto.graph.output.append(onnx.ValueInfoProto(name=own))
        settled: dict[str, Any] = {
            "fixed_inputs": {},
            "input_shape": None,
            "channel_axis": snapshot.image.channel_choice,
        }
        super().__init__(proto, replace(snapshot.options, **settled))

    def tensor_named(self, name: str) -> str:
        tensor = self._snapshot.tensor_named(name, self._returned)
        return super().tensor_named(self._taps.get(tensor, tensor))


class _Tapped(torch.nn.Module):  # type: ignore[misc]
    """In float32 on the CPU. It returns the layers' results, then the outputs."""

    def __init__(self, snapshot: Snapshot, layers: Sequence[str], returned: list[str]) -> None:
        """A pass puts the outputs' names in `returned`. The exporter would reset an attribute."""
        super().__init__()
        with steady(snapshot):
            self.model = copy.deepcopy(snapshot.module).cpu().float()
        self.training = False
        fixed = snapshot.fixed_inputs("cpu", torch.float32)

        def tensors(model: Any, image: Any) -> tuple[Any, ...]:
            seen: dict[str, Any] = {}

            def see(layer: str, result: Any) -> None:
                if (tensor := first_tensor(result)) is not None:
                    seen[layer] = tensor.clone()  # an in-place activation may overwrite it

            with hooked({name: model.get_submodule(name) for name in layers}, see):
                outputs = snapshot.named_outputs(model(image, **fixed))
            if silent := [layer for layer in layers if layer not in seen]:
                raise silent_layer(silent[0])
            returned[:] = outputs
            return *(seen[layer] for layer in layers), *outputs.values()

        self._tensors = tensors

    def forward(self, image: Any) -> Any:
        return self._tensors(self.model, image)


def _export(module: _Tapped, image: Any) -> onnx.ModelProto:
    example, shape = (image,), tuple(image.shape)
    is_script = any(isinstance(layer, torch.jit.ScriptModule) for layer in module.modules())
    if not is_script and importlib.util.find_spec("onnxscript") is None:
        raise ModelError(
            "Exporting a PyTorch module needs the `torch` extra: pip install onnxscript"
        )
    try:
        with _quiet(), torch.random.fork_rng([]):
            if is_script:  # which only the older exporter reads, and only as a whole
                file, traced = io.BytesIO(), torch.jit.trace(module, example, check_trace=False)
                torch.onnx.export(traced, example, file, input_names=["image"], dynamo=False)
                return onnx.load_from_string(file.getvalue())
            program = torch.onnx.export(
                module, example, input_names=["image"], dynamo=True, verbose=False
            )
    except Exception as error:  # whatever the user's forward method or the exporter raises
        cause = error.__cause__ or error
        if isinstance(cause, RoitestError):
            raise cause from None
        summary = str(cause).strip().partition("\n")[0]
        raise ModelError(
            f"PyTorch cannot export the module for an input of {shape}: {summary}\n"
            "Leave `method` out: the default method needs no export."
        ) from error
    proto: onnx.ModelProto = program.model_proto
    return proto


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stderr(io.StringIO()):
            yield
    finally:
        logger.setLevel(level)
