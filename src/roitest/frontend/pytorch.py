"""Exports a `torch.nn.Module` to ONNX, once for each image size. PyTorch is an optional extra."""

from __future__ import annotations

import contextlib
import copy
import importlib.util
import io
import logging
import sys
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx

from roitest.arrays import Shape
from roitest.errors import ModelError, OptionError
from roitest.frontend.images import ImageInput
from roitest.frontend.network import LoadOptions, Network
from roitest.frontend.reading import read_onnx


def is_module(source: object) -> bool:
    torch = sys.modules.get("torch")  # whoever has a module has imported it
    return torch is not None and isinstance(source, torch.nn.Module)


class Exporter:
    """Holds a snapshot of the module, in evaluation mode."""

    def __init__(self, module: Any, options: LoadOptions) -> None:
        if importlib.util.find_spec("onnxscript") is None:
            raise ModelError(
                "Exporting a PyTorch module needs the `torch` extra: pip install onnxscript"
            )
        self._module = copy.deepcopy(module).cpu().float().eval()
        self.layers = {name for name, _ in self._module.named_modules() if name}
        self._options = options
        if options.input_shape is None:
            self.image = ImageInput.of(
                "image", self._shape_from_first_layer(), options.channel_axis, evident=1
            )
        else:
            self.image = ImageInput.of("image", tuple(options.input_shape), options.channel_axis)

    def _shape_from_first_layer(self) -> tuple[int | None, ...]:
        for layer in self._module.modules():
            if hasattr(layer, "in_channels") and hasattr(layer, "kernel_size"):
                return (1, layer.in_channels or None, *[None] * len(layer.kernel_size))
        raise OptionError(
            "The module has no convolution that tells its input's shape. Pass `input_shape`, "
            "such as (1, 1, 64, 64)."
        )

    def network(self, shape: Shape, layers: Sequence[str]) -> Network:
        settled: dict[str, Any] = {
            "fixed_inputs": {},
            "input_shape": None,
            "channel_axis": self.image.channel_choice,
        }
        return Network(read_onnx(self._export(shape, layers)), replace(self._options, **settled))

    def _export(self, shape: Shape, layers: Sequence[str]) -> onnx.ModelProto:
        """The outputs of `layers` become inner tensors under the layers' names."""
        import torch

        module = self._module
        given = {
            name: torch.as_tensor(np.asarray(v)) for name, v in self._options.fixed_inputs.items()
        }
        fixed = {name: v.float() if v.is_floating_point() else v for name, v in given.items()}

        class Tapped(torch.nn.Module):  # type: ignore[misc]
            def __init__(self) -> None:
                super().__init__()
                self.model = module

            def forward(self, image: Any) -> Any:
                tapped: dict[str, Any] = {}
                with contextlib.ExitStack() as hooks:
                    for name in layers:
                        hook = _recorder(tapped, name)
                        hooks.enter_context(
                            self.model.get_submodule(name).register_forward_hook(hook)
                        )
                    result = self.model(image, **fixed)
                return *(tapped[name] for name in layers), result

        example = torch.linspace(-1, 1, int(torch.tensor(shape).prod())).reshape(shape)
        try:
            with _quiet():
                program = torch.onnx.export(
                    Tapped().eval(),
                    (example,),
                    input_names=["image"],
                    output_names=[*layers, "output"],
                    dynamo=True,
                    verbose=False,
                )
        except Exception as error:  # whatever the user's forward method or the exporter raises
            cause = str(error.__cause__ or error).strip().partition("\n")[0]
            raise ModelError(
                f"PyTorch cannot export the module for an input of {shape}: {cause}"
            ) from error
        proto: onnx.ModelProto = program.model_proto
        del proto.graph.output[: len(layers)]
        return proto


def _recorder(tapped: dict[str, Any], name: str) -> Any:
    # A copy, since an in-place activation may overwrite the layer's output.
    return lambda _layer, _inputs, output: tapped.__setitem__(name, output.clone())


@contextlib.contextmanager
def _quiet() -> Any:
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stderr(io.StringIO()):
            yield
    finally:
        logger.setLevel(level)
