"""A digest of what a user's function or object does, the same in every process.

It covers the user's own code and all that this can reach: constants, arrays, weights, and files of
weights or settings that it names. Installed libraries count by name. What the code itself changes
as it runs, such as a counter or a cache, does not count.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import importlib.util
import inspect
import os
import sys
import types
from collections import deque
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from roitest.stats.descriptions import file_digest
from roitest.stats.installed import is_installed
from roitest.stats.usage import Usage, usage_of

_WEIGHTS = (".ckpt", ".h5", ".joblib", ".keras", ".onnx", ".pkl", ".pt", ".pth", ".safetensors")
_SETTINGS = (".json", ".npy", ".npz", ".toml", ".yaml", ".yml")
_PLAIN = (type(None), bool, int, float, complex, range, slice, type(...), np.generic, np.dtype)
# What their objects hold differs from one process to the next.
_HANDLES = {"logging", "random", "threading"}


def code_digest(value: Any) -> str:
    digest, walk = hashlib.sha256(), _Walk(value)
    pending, seen = [value], dict[int, Any]()  # the values stay alive, so no id is used twice
    while pending:
        value = pending.pop()
        if isinstance(value, bytes | memoryview):
            digest.update(value)
        elif isinstance(value, (str, os.PathLike, *_PLAIN)):
            digest.update(_plain(value).encode(errors="backslashreplace"))
        elif isinstance(value, tuple) or id(value) not in seen:
            seen[id(value)] = value
            pending += walk.contents(value)
    return digest.hexdigest()


def _plain(value: Any) -> str:
    is_path = isinstance(value, str | os.PathLike) and str(value).endswith(_WEIGHTS + _SETTINGS)
    return file_digest(Path(value)) if is_path and os.path.isfile(value) else f"{value!r};"


class _Walk:
    """Takes values apart. The last of a value's contents is the next to be taken apart."""

    def __init__(self, start: Any) -> None:
        module = start.__module__ if isinstance(start, types.FunctionType) else None
        self._own_package = (module or "").partition(".")[0]
        """The user's own, even if they installed it."""
        self._named = {"__call__", "forward"}
        """All that the code so far names. A method of another name, such as `fit`, never runs."""

    def contents(self, value: Any) -> list[Any]:
        if isinstance(value, np.ndarray) and not value.dtype.hasobject:
            content = np.ascontiguousarray(value).reshape(-1).view("u1").data
            return [value.shape, value.dtype, content]
        if isinstance(value, Mapping):
            return ["mapping", *value.items()]
        if isinstance(value, list | tuple):
            return [len(value), *value]
        if isinstance(value, set | frozenset):
            return sorted(map(code_digest, value))
        if isinstance(value, functools.partial):
            return [value.args, value.keywords, value.func]
        if isinstance(value, types.MethodType):
            self._named.add(value.__name__)
            return [value.__self__, value.__func__]
        if isinstance(value, staticmethod | classmethod):
            return [value.__func__]
        if isinstance(value, property):
            return [value.fget]
        if isinstance(value, types.CodeType):
            constants = [each for each in value.co_consts if each != value.co_qualname]
            return [value.co_code, constants, value.co_names]
        if isinstance(value, types.ModuleType):
            return [self._file_of(value.__name__, getattr(value, "__file__", None))]
        if isinstance(value, type):
            return self._class(value)
        if isinstance(value, types.FunctionType):
            return self._function(value)
        return self._instance(value)

    def _is_users(self, module: str | None, file: str | None = None) -> bool:
        package = (module or "").partition(".")[0]
        if package in sys.builtin_module_names or package == "roitest":
            return False
        file = file or getattr(sys.modules.get(module or ""), "__file__", None)
        return package == self._own_package or not (file and is_installed(file, package))

    def _file_of(self, module: str, file: str | None) -> str:
        is_read = file is not None and self._is_users(module, file) and os.path.isfile(file)
        return file_digest(Path(file or "")) if is_read else module

    def _class(self, kind: type) -> list[Any]:
        if not self._is_users(kind.__module__):
            return [kind.__module__, kind.__qualname__]
        members = {k: v for k, v in vars(kind).items() if callable(v) or not k.startswith("__")}
        return [*self._unchanged_by(kind, members), *kind.__bases__]

    def _function(self, function: types.FunctionType) -> list[Any]:
        code, cells = function.__code__, map(_held, function.__closure__ or ())
        variables, usage = dict(zip(code.co_freevars, cells, strict=True)), usage_of(code)
        if not self._is_users(function.__module__):
            # A library's function may still hold a user's, as a decorator does.
            held = [each for each in variables.values() if callable(each)]
            return [function.__module__, function.__qualname__, held]
        self._named.update(usage.names)
        known = function.__globals__
        variables |= {name: known[name] for name in usage.globals_read if name in known}
        values = _unchanging(variables, usage.variables_set, usage.filled)
        values += self._members_of_modules(values, usage)
        values += [self._imported(module) for module in usage.imports]
        return [code, function.__defaults__, function.__kwdefaults__, values]

    def _members_of_modules(self, values: list[Any], usage: Usage) -> list[Any]:
        """What a function reads from the user's modules, as in `settings.threshold`."""
        modules, members = [each for each in values if isinstance(each, types.ModuleType)], []
        for module in modules:
            if self._is_users(module.__name__):
                named = {name: vars(module)[name] for name in usage.names if name in vars(module)}
                members += (found := _unchanging(named, usage.attributes_set, usage.filled))
                modules += [
                    m for m in found if isinstance(m, types.ModuleType) and m not in modules
                ]
        return members

    def _imported(self, module: str) -> str:
        """For an import inside a function, which may not have run yet."""
        with contextlib.suppress(ImportError, ValueError):
            package = importlib.util.find_spec(module.partition(".")[0])
            if package is not None and self._is_users(package.name, package.origin):
                found = importlib.util.find_spec(module)
                return self._file_of(module, found.origin if found else None)
        return module

    def _instance(self, value: Any) -> list[Any]:
        kind, torch = type(value), sys.modules.get("torch")
        if torch is not None and isinstance(value, torch.Tensor):
            plain = value.dequantize() if value.is_quantized else value.detach()
            return [] if value.is_meta else [plain.cpu().to_dense().double().numpy()]
        if torch is not None and isinstance(value, torch.nn.Module):
            layers = list(map(self._layer, value.modules()))
            return [layers, repr(value), list(value.state_dict().values())]
        if kind.__module__.startswith("roitest.") and hasattr(kind, "identity"):  # a source
            return [value.identity()["sha256"]]
        if isinstance(value, np.ufunc):
            return [kind, value.__name__]
        if isinstance(value, Iterator) or _HANDLES.intersection(kind.__module__.split(".")):
            return [kind]
        if (attributes := _attributes(value)) or hasattr(value, "__dict__"):
            return [self._unchanged_by(kind, attributes), kind]
        with contextlib.suppress(Exception):  # compiled objects refuse in any way
            state = value.__reduce_ex__(4)
            return [kind, *(list(each) if isinstance(each, Iterator) else each for each in state)]
        return [kind]

    def _layer(self, layer: Any) -> list[Any]:
        """Of a PyTorch module. A library's layers may fill each other's lists as they run."""
        kind, is_users = type(layer), self._is_users(type(layer).__module__)
        public = {k: v for k, v in vars(layer).items() if not k.startswith("_")}
        settings = {k: v for k, v in public.items() if is_users or not isinstance(v, list | dict)}
        return [kind, self._unchanged_by(kind, settings)]

    def _unchanged_by(self, kind: type, attributes: Mapping[str, Any]) -> list[Any]:
        """The attributes' values, less those that the methods which can run assign or fill."""
        members = (member for base in kind.__mro__ for member in vars(base).items())
        methods = [(k, code) for k, v in members if k != "__init__" and (code := _code_of(v))]
        assigned, filled = set[str](), set[str]()
        while running := [code for name, code in methods if name in self._named]:
            methods = [(name, code) for name, code in methods if name not in self._named]
            for usage in map(usage_of, running):
                self._named.update(usage.names)
                assigned, filled = assigned | usage.attributes_set, filled | usage.filled
        return _unchanging(attributes, assigned, filled)


def _unchanging(variables: Mapping[str, Any], assigned: set[str], filled: set[str]) -> list[Any]:
    return [
        value
        for name, value in variables.items()
        if name not in assigned
        and not (name in filled and isinstance(value, list | dict | set | deque))
    ]


def _code_of(member: Any) -> types.CodeType | None:
    """Of a method, without its decorators."""
    function = member.fget if isinstance(member, property) else member
    if not isinstance(function, types.FunctionType):
        return None
    return getattr(inspect.unwrap(function), "__code__", None)


def _attributes(value: Any) -> dict[str, Any]:
    slots = (
        name
        for base in type(value).__mro__
        if "__slots__" in vars(base)
        for name, member in vars(base).items()
        if isinstance(member, types.MemberDescriptorType)
    )
    return {name: getattr(value, name, None) for name in slots} | getattr(value, "__dict__", {})


def _held(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # not assigned yet
        return None
