"""A digest of what a user's function or object does, the same in every process.

It covers the user's own code and all that this can reach: constants, arrays, weights, and files of
weights that it names. Installed libraries count by name. What the code itself changes as it runs,
such as a counter or a cache, does not count.
"""

from __future__ import annotations

import dis
import functools
import hashlib
import os
import sys
import sysconfig
import types
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from roitest.stats.descriptions import file_digest

_WEIGHTS = (".ckpt", ".h5", ".joblib", ".keras", ".onnx", ".pkl", ".pt", ".pth", ".safetensors")
_MUTATORS = {"add", "append", "clear", "extend", "insert", "pop", "setdefault", "update"}
_INSTALLED = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
_PLAIN = (type(None), bool, int, float, complex, range, slice, type(...), np.generic, np.dtype)


def code_digest(value: Any) -> str:
    digest = hashlib.sha256()
    pending, seen = [value], dict[int, Any]()  # the values stay alive, so no id is used twice
    while pending:
        value = pending.pop()
        if isinstance(value, bytes | memoryview):
            digest.update(value)
        elif isinstance(value, (str, os.PathLike, *_PLAIN)):
            digest.update(_plain(value).encode(errors="backslashreplace"))
        elif isinstance(value, tuple) or id(value) not in seen:
            seen[id(value)] = value
            pending += _contents(value)
    return digest.hexdigest()


def _plain(value: Any) -> str:
    names_weights = isinstance(value, str | os.PathLike) and str(value).endswith(_WEIGHTS)
    return file_digest(Path(value)) if names_weights and os.path.isfile(value) else f"{value!r};"


def _contents(value: Any) -> list[Any]:
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return [value.shape, value.dtype, np.ascontiguousarray(value).reshape(-1).view("u1").data]
    if isinstance(value, Mapping):
        return ["mapping", *value.items()]
    if isinstance(value, list | tuple):
        return [len(value), *value]
    if isinstance(value, set | frozenset):
        return sorted(map(code_digest, value))
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, types.MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, types.CodeType):
        constants = [each for each in value.co_consts if each != value.co_qualname]
        return [value.co_code, constants, value.co_names]
    if isinstance(value, types.ModuleType | types.FunctionType | type):
        return _definition(value)
    return _instance(value)


def _definition(value: Any) -> list[Any]:
    module = value.__name__ if isinstance(value, types.ModuleType) else value.__module__ or ""
    file = getattr(sys.modules.get(module), "__file__", None) or ""
    is_builtin = module in sys.builtin_module_names or module.partition(".")[0] == "roitest"
    is_users = not (is_builtin or file.startswith(_INSTALLED))
    if isinstance(value, types.ModuleType):
        return [file_digest(Path(file)) if is_users and os.path.isfile(file) else module]
    if isinstance(value, type):
        members = (
            each for each in vars(value).values() if callable(each) or isinstance(each, _PLAIN)
        )
        return [*members, *value.__bases__] if is_users else [module, value.__qualname__]
    # A library's function may still hold a user's, as a decorator does.
    variables = dict(
        zip(value.__code__.co_freevars, map(_held, value.__closure__ or ()), strict=True)
    )
    if not is_users:
        return [module, value.__qualname__, [each for each in variables.values() if callable(each)]]
    names = (name for code in _with_nested(value.__code__) for name in code.co_names)
    variables |= {name: value.__globals__[name] for name in names if name in value.__globals__}
    return [
        value.__code__,
        value.__defaults__,
        value.__kwdefaults__,
        _unchanging(variables, [value]),
    ]


def _instance(value: Any) -> list[Any]:
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(value, torch.Tensor):
        return [] if value.is_meta else [value.detach().cpu().to_dense().double().numpy()]
    if torch is not None and isinstance(value, torch.nn.Module):
        return [type(value), repr(value), list(value.state_dict().values())]
    if callable(getattr(type(value), "identity", None)):  # one of our own sources
        return [value.identity()["sha256"]]
    methods = [each for each in vars(type(value)).values() if isinstance(each, types.FunctionType)]
    is_handle = type(value).__module__.partition(".")[0] in ("logging", "random", "threading")
    attributes = {} if is_handle else getattr(value, "__dict__", {})
    return [type(value), _unchanging(attributes, [m for m in methods if "init" not in m.__name__])]


def _unchanging(variables: Mapping[str, Any], functions: list[Any]) -> list[Any]:
    """The values of the variables, less those that these functions assign or fill."""
    assigned, touched = set[str](), set[str]()
    for code in (code for function in functions for code in _with_nested(function.__code__)):
        stores, lines = _changes(code)
        assigned, touched = assigned | stores, touched | lines
    return [
        value
        for name, value in variables.items()
        if name not in assigned and not (name in touched and isinstance(value, list | dict | set))
    ]


@functools.lru_cache(maxsize=256)
def _changes(code: types.CodeType) -> tuple[set[str], set[str]]:
    """The names that are assigned, and those on any line that changes a container."""
    steps = [
        (s.positions and s.positions.lineno, s.opname, s.argval) for s in dis.get_instructions(code)
    ]
    lines = {at for at, op, name in steps if op == "STORE_SUBSCR" or str(name) in _MUTATORS}
    assigned = {
        name for _, op, name in steps if op in ("STORE_GLOBAL", "STORE_DEREF", "STORE_ATTR")
    }
    return assigned, {name for at, _, name in steps if at in lines and isinstance(name, str)}


def _with_nested(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _with_nested(constant)


def _held(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # not assigned yet
        return None
