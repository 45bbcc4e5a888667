"""One forward pass of a snapshot, and the settings that make it a fixed function of the image."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from roitest.errors import ImageError, RoitestError
from roitest.frontend.modules.snapshot import Snapshot

# Hooks belong to the module and PyTorch's generators to the process, so passes take turns.
_ONE_AT_A_TIME = threading.RLock()


@contextlib.contextmanager
def steady(snapshot: Snapshot, with_gradients: bool = False) -> Iterator[None]:
    """Random layers draw the same numbers in each pass, and the user's generators do not move."""
    device, seed = snapshot.device, snapshot.options.seed
    accelerators = [device] if snapshot.is_on_accelerator else []
    with (
        _ONE_AT_A_TIME,
        torch.random.fork_rng(accelerators, device_type=device.type if accelerators else "cuda"),
        torch.inference_mode(False),
        torch.set_grad_enabled(with_gradients),
        torch.jit.optimized_execution(False),  # it would round otherwise after a few passes
    ):
        torch.default_generator.manual_seed(seed)
        for each in accelerators:
            state = torch.Generator(each).manual_seed(seed).get_state()
            torch.get_device_module(each).set_rng_state(state, each)
        yield


@contextlib.contextmanager
def unfused_attention() -> Iterator[None]:
    """PyTorch's fused kernels never form the attention matrix."""
    was_enabled = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        with sdpa_kernel(SDPBackend.MATH):
            yield
    finally:
        torch.backends.mha.set_fastpath_enabled(was_enabled)


@contextlib.contextmanager
def hooked(layers: Mapping[str, Any], see: Callable[[str, Any], Any]) -> Iterator[None]:
    """`see` gets each layer's name and result, and may return another result."""

    def hook(layer: str, _module: Any, _inputs: Any, result: Any) -> Any:
        return see(layer, result)

    with contextlib.ExitStack() as hooks:
        for layer, submodule in layers.items():
            if not isinstance(submodule, torch.jit.ScriptModule):
                hooks.enter_context(submodule.register_forward_hook(partial(hook, layer)))
        yield


def forward(snapshot: Snapshot, batch: Any, fixed_inputs: dict[str, Any]) -> dict[str, Any]:
    """The outputs by name."""
    try:
        return snapshot.named_outputs(snapshot.module(batch, **fixed_inputs))
    except RoitestError:
        raise
    except Exception as error:  # whatever the user's forward method raises
        raise ImageError(
            f"The module cannot run on an input of shape {tuple(batch.shape)}: "
            f"{type(error).__name__}: {str(error).strip()[-500:]}\nMany networks need one size, or "
            "sizes divisible by a power of two. If it takes another layout, give `input_shape`; "
            "if it takes other arguments, give `fixed_inputs`."
        ) from error
