"""A private copy of the user's module, which nothing that happens to theirs can change."""

from __future__ import annotations

import contextlib
import copy
import hashlib
import io
import itertools
import pickle
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

import cloudpickle
import numpy as np
import torch
from torch.nn.utils import parametrize, prune
from torch.nn.utils.spectral_norm import SpectralNorm
from torch.nn.utils.weight_norm import WeightNorm

from roitest.errors import ModelError, OptionError
from roitest.frontend.images import ImageInput
from roitest.frontend.layered import unknown_name
from roitest.frontend.modules.fingerprint import design_digest, tensor_digest
from roitest.frontend.network import LoadOptions

_LAYER = "layer "
_CONVOLUTIONS = {f"Conv{kind}{rank}d" for kind in ("", "Transpose") for rank in (1, 2, 3)}


class Snapshot:
    """In evaluation mode, on the module's own device and in its own type."""

    def __init__(self, module: Any, options: LoadOptions) -> None:
        self.options = options
        with torch.inference_mode(False):
            self.module = _frozen_copy(getattr(module, "_orig_mod", module))  # from torch.compile
        weights = itertools.chain(self.module.parameters(), self.module.buffers())
        first = next((each for each in weights if each.is_floating_point()), torch.zeros(()))
        self.device, self.dtype = first.device, first.dtype
        self.image = _image_input(self.module, options)
        # Some modules keep their last results as attributes, so this cannot wait for a run.
        self._design = design_digest(self.module, vars(options), self.device.type)

    def __getstate__(self) -> dict[str, Any]:
        file = io.BytesIO()
        try:
            _ModulePickler(file).dump(self.module)
        except Exception as error:  # whatever an attribute's own pickling raises
            raise ModelError(
                f"The module cannot be sent to other processes: {error}. Use `workers=0`."
            ) from error
        state = vars(self) | {"module": file.getvalue()}
        return {name: value for name, value in state.items() if name != "layers"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, module=pickle.loads(state["module"]))

    @cached_property
    def layers(self) -> dict[str, Any]:
        return {name: layer for name, layer in self.module.named_modules() if name}

    @cached_property
    def digest(self) -> str:
        """SHA-256 of the weights, the structure, the code and the load options."""
        held = [self.module.state_dict(), list(self.module.buffers())]  # some buffers are not saved
        weights = "".join(tensor_digest(tensor) for _, tensor in named_tensors(held))
        return hashlib.sha256((self._design + weights).encode()).hexdigest()

    @property
    def is_on_accelerator(self) -> bool:
        return bool(self.device.type != "cpu")

    def fixed_inputs(self, device: Any, dtype: Any) -> dict[str, Any]:
        def converted(value: Any) -> Any:
            if value is None or isinstance(value, bool | str):
                return value
            tensor = torch.as_tensor(value if torch.is_tensor(value) else np.array(value))
            return tensor.to(device, dtype if tensor.is_floating_point() else None)

        return {name: converted(value) for name, value in self.options.fixed_inputs.items()}

    def named_outputs(self, result: Any) -> dict[str, Any]:
        """The tensors in what the module returned: "output", or "output.0", "output.logits"."""
        outputs = dict(named_tensors(result, "output"))
        if not outputs:
            raise ModelError(
                f"The module returns {type(result).__name__}, and no tensor. Wrap it in a function."
            )
        return outputs

    def tensor_named(self, name: str, outputs: list[str]) -> str:
        """A layer comes before an output of the same name."""
        if name in self.layers:
            if isinstance(self.layers[name], torch.jit.ScriptModule):
                raise OptionError(
                    f"The layer {name!r} is TorchScript, whose results cannot be read. Load the "
                    "module from before it was scripted or traced, or export it to ONNX."
                )
            return layer_tensor(name)
        if found := [each for each in outputs if each in (name, f"output.{name}")]:
            return found[0]
        advice = f"`named_modules()` lists its layers, and its outputs are {outputs}."
        raise unknown_name("layer or output", name, [*self.layers, *outputs], advice)


def layer_tensor(layer: str) -> str:
    """The name of a layer's result, which no other tensor can have."""
    return _LAYER + layer


def layer_of(tensor: str) -> str | None:
    return tensor.removeprefix(_LAYER) if tensor.startswith(_LAYER) else None


def named_tensors(value: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    if torch.is_tensor(value):
        yield name, value
    elif isinstance(value, Mapping | list | tuple):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from named_tensors(item, f"{name}.{key}")


def first_tensor(value: Any) -> Any:
    """What stands for a layer that returns several things; None if none is a tensor."""
    return next((tensor for _, tensor in named_tensors(value)), None)


def silent_layer(layer: str) -> OptionError:
    return OptionError(f"The layer {layer!r} is never called, or gives no tensor. Name another.")


def _frozen_copy(module: Any) -> Any:
    if any(each.is_meta or torch.nn.parameter.is_lazy(each) for each in module.parameters()):
        raise ModelError("The module is lazy or on the meta device: it has no weights. Load them.")
    # deepcopy refuses tensors with a history, such as the weights that pruning computes.
    computed = {
        id(tensor): tensor.detach().clone()
        for layer in module.modules()
        for _, tensor in named_tensors(vars(layer))
        if not tensor.is_leaf
    }
    try:
        frozen = copy.deepcopy(module, computed)
    except Exception as error:  # whatever an attribute's own copying raises
        raise ModelError(
            f"The module cannot be copied: {error}. Pass a function that calls it instead."
        ) from error
    with contextlib.suppress(NotImplementedError):  # torch.export has fixed the mode already
        frozen.eval()
    for layer in list(frozen.modules()):
        _settle_weights(layer)
    for parameter in frozen.parameters():
        parameter.detach_()
    return frozen


def _settle_weights(layer: Any) -> None:
    """Compute once the weights that a layer would derive for each pass."""
    for key, hook in list(layer._forward_pre_hooks.items()):
        if isinstance(hook, prune.BasePruningMethod | WeightNorm | SpectralNorm):
            hook.remove(layer)
            del layer._forward_pre_hooks[key]
    if parametrize.is_parametrized(layer):
        # PyTorch's own removal edits a class that the copy shares with the user's module.
        weights = {name: getattr(layer, name).detach() for name in layer.parametrizations}
        layer.__class__ = parametrize.type_before_parametrizations(layer)
        del layer.parametrizations
        for name, weight in weights.items():
            layer.register_parameter(name, torch.nn.Parameter(weight))


def _image_input(module: Any, options: LoadOptions) -> ImageInput:
    taken, given = _first_convolution_takes(module), options.input_shape
    if given is not None:
        agrees = taken is not None and len(taken) == len(given) and taken[1] == given[1]
        return ImageInput.of("image", tuple(given), options.channel_axis, 1 if agrees else None)
    if taken is None:
        raise OptionError(
            "The module has no convolution that tells its input's shape. Pass `input_shape`, "
            "such as (1, 1, 64, 64)."
        )
    if options.channel_axis == "last":
        taken = (1, *taken[2:], taken[1])
    elif options.channel_axis == "none":
        taken = (1, *taken[2:])
    return ImageInput.of("image", taken, options.channel_axis, evident=1)


def _first_convolution_takes(module: Any) -> tuple[int | None, ...] | None:
    for layer in module.modules():
        # A TorchScript layer keeps only the name of its class, and a traced one only its weights.
        kinds = {getattr(layer, "original_name", ""), *(c.__name__ for c in type(layer).__mro__)}
        weight: Any = getattr(layer, "weight", None) if kinds & _CONVOLUTIONS else None
        if torch.is_tensor(weight):
            shape = weight.shape
            return (1, getattr(layer, "in_channels", shape[1]), *[None] * (len(shape) - 2))
    return None


def _empty_layer(kind: Any) -> Any:
    layer = kind.__new__(kind)
    torch.nn.Module.__init__(layer)
    return layer


class _ModulePickler(cloudpickle.Pickler):  # type: ignore[misc]
    """TorchScript has only its own format, and a quantized convolution forgets it is a module."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, torch.jit.ScriptModule):
            torch.jit.save(value, file := io.BytesIO())
            return torch.jit.load, (io.BytesIO(file.getvalue()),)
        if isinstance(value, torch.nn.Module) and type(value).__module__.startswith("torch.ao."):
            return _empty_layer, (type(value),), value.__getstate__()
        return super().reducer_override(value)
