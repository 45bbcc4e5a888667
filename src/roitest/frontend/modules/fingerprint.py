"""Digests of a module that are the same in every process. Its pickle is not: it holds addresses."""

from __future__ import annotations

import dis
import functools
import hashlib
import logging
import sys
import types
from collections.abc import Iterator, Mapping
from enum import Enum
from pathlib import Path, PurePath
from typing import Any

import numpy as np
import torch

from roitest.stats.descriptions import file_digest, shown

_PLAIN = (int, float, complex, str, bytes, range, slice, Enum, PurePath, np.generic, type(None))


def tensor_digest(tensor: Any) -> str:
    plain = tensor.detach().cpu()
    plain = plain.dequantize() if plain.is_quantized else plain.to_dense()
    content = plain.contiguous().reshape(-1).view(torch.uint8).numpy()
    return f"{tensor.dtype}{tuple(tensor.shape)}{hashlib.sha256(content).hexdigest()}"


def design_digest(value: Any) -> str:
    """Of everything that can be reached from `value`, except the layers' parameters."""
    return hashlib.sha256("\0".join(_words(value)).encode(errors="replace")).hexdigest()


def _words(root: Any) -> Iterator[str]:
    # Numbers the objects met so far, and keeps them alive so that no id is reused.
    seen: dict[int, tuple[int, Any]] = {}
    waiting = [root]
    while waiting:
        value = waiting.pop()
        if isinstance(value, (*_PLAIN, np.ndarray, torch.dtype, logging.Logger)):
            yield shown(value)
        elif torch.is_tensor(value):
            yield tensor_digest(value)
        elif id(value) in seen:
            yield f"object {seen[id(value)][0]}"
        else:
            if not isinstance(value, tuple):  # whether equal tuples are one object is up to Python
                seen[id(value)] = len(seen), value
            parts = _parts(value)
            yield f"{type(value).__name__} of {len(parts)}"
            waiting += parts


def _parts(value: Any) -> list[Any]:
    if isinstance(value, list | tuple):
        return list(value)
    if isinstance(value, set | frozenset):  # their order differs between processes
        return sorted(
            repr(x) if isinstance(x, (*_PLAIN, tuple)) else type(x).__name__ for x in value
        )
    if isinstance(value, Mapping):
        return [part for item in value.items() for part in item]
    if isinstance(value, torch.jit.ScriptModule):
        graph = value.inlined_graph if hasattr(value, "forward") else None
        return [dict(value.named_buffers()), graph and _script_steps(value, graph)]
    if isinstance(value, torch.nn.Module):
        # Hooks are kept under numbers that count all the hooks of the process.
        hooks = [*value._forward_pre_hooks.values(), *value._forward_hooks.values()]
        kept = {k: v for k, v in vars(value).items() if "_hooks" not in k and k != "_parameters"}
        return [type(value), kept, list(value._parameters), hooks]
    if isinstance(value, type | types.FunctionType | types.ModuleType):
        return _code(value)
    if isinstance(value, types.CodeType):
        return [value.co_code, value.co_consts, value.co_names]
    if isinstance(value, types.MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, property):
        return [value.fget]
    if isinstance(value, staticmethod | classmethod):
        return [value.__func__]
    return [type(value), getattr(value, "__name__", None), getattr(value, "__dict__", None)]


def _script_steps(module: Any, graph: Any) -> list[Any]:
    """The graph's own text names source files, and classes by how many the process has compiled."""
    numbers: dict[str, int] = {}
    steps, layers = [], dict(module.named_modules())
    nodes = list(graph.nodes())
    for node in nodes:
        nodes += [inner for block in node.blocks() for inner in block.nodes()]
        values = (*node.inputs(), *node.outputs())
        wiring = [numbers.setdefault(value.debugName(), len(numbers)) for value in values]
        setting = node.output().toIValue() if node.kind() == "prim::Constant" else None
        if node.kind() == "prim::GetAttr":
            name = node.s("name")
            held = (getattr(layer, name, None) for layer in layers.values())
            setting = [name, *(each for each in held if isinstance(each, (*_PLAIN, list, tuple)))]
        steps.append((node.kind(), wiring, setting))
    return steps


def _code(value: Any) -> list[Any]:
    """What was imported counts by its file. A script or notebook counts by what is used of it."""
    home = value.__name__ if isinstance(value, types.ModuleType) else value.__module__
    file = getattr(sys.modules.get(home), "__file__", None)
    is_own = home == "__main__" or home not in sys.modules
    parts: list[Any] = [value.__name__]
    if not is_own and file and Path(file).is_file():
        parts.append(_source_digest(Path(file)))
    if isinstance(value, type):
        members = {k: v for k, v in vars(value).items() if callable(v) or not k.startswith("__")}
        is_local = "<locals>" in value.__qualname__
        parts += [value.__bases__, members if is_own or is_local else None]
    elif isinstance(value, types.FunctionType):
        cells = [cell.cell_contents for cell in value.__closure__ or () if cell != types.CellType()]
        used = [value.__globals__.get(name) for name in _globals(value.__code__)] if is_own else []
        parts += [value.__code__, value.__defaults__, value.__kwdefaults__, cells, used]
    return parts


def _globals(code: types.CodeType) -> list[str]:
    own = [step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL"]
    inner = (each for each in code.co_consts if isinstance(each, types.CodeType))
    return own + [name for each in inner for name in _globals(each)]


_source_digest = functools.cache(file_digest)
