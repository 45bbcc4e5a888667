"""Digests of a module that are the same in every process. Its pickle is not: it holds addresses."""

from __future__ import annotations

import hashlib
from typing import Any

import torch

from roitest.stats.fingerprints import code_digest

# Weights and inner layers count elsewhere. einops derives the last in an order that varies.
_LEFT_OUT = ("_parameters", "_buffers", "_modules", "_multirecipe")


def tensor_digest(tensor: Any) -> str:
    plain = tensor.detach().cpu()
    plain = plain.dequantize() if plain.is_quantized else plain.to_dense()
    content = plain.contiguous().reshape(-1).view(torch.uint8).numpy()
    return f"{tensor.dtype}{tuple(tensor.shape)}{hashlib.sha256(content).hexdigest()}"


def design_digest(module: Any, *settings: Any) -> str:
    """Of the layers' classes, attributes and hooks, but not their weights."""
    return code_digest([_design(module), settings])


def _design(layer: Any) -> list[Any]:
    if isinstance(layer, torch.jit.ScriptModule):
        return _script_steps(layer)
    attributes = vars(layer).items()
    kept = {k: v for k, v in attributes if "_hooks" not in k and k not in _LEFT_OUT}
    # Hooks are kept under numbers that count all the hooks of the process.
    hooks = [*layer._forward_pre_hooks.values(), *layer._forward_hooks.values()]
    inner = {name: _design(child) for name, child in layer.named_children()}
    return [type(layer), list(layer._modules), kept, hooks, inner]


def _script_steps(module: Any) -> list[Any]:
    """The graph's own text names source files, and classes by how many the process has compiled."""
    numbers: dict[str, int] = {}
    steps = []
    nodes = list(module.inlined_graph.nodes()) if hasattr(module, "forward") else []
    for node in nodes:
        nodes += [inner for block in node.blocks() for inner in block.nodes()]
        values = (*node.inputs(), *node.outputs())
        wiring = [numbers.setdefault(value.debugName(), len(numbers)) for value in values]
        setting = node.output().toIValue() if node.kind() == "prim::Constant" else None
        if node.kind() == "prim::GetAttr":
            name = node.s("name")
            held = (getattr(layer, name, None) for layer in module.modules())
            setting = [
                name,
                *(each for each in held if isinstance(each, int | float | str | list | tuple)),
            ]
        steps.append((node.kind(), wiring, setting))
    return steps
