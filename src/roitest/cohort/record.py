"""The record of a run: the versions, the model and the settings."""

from __future__ import annotations

import contextlib
import hashlib
import inspect
import json
import platform
from dataclasses import fields
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

from roitest.cohort.cases import file_digest
from roitest.cohort.job import Job
from roitest.cohort.layout import FORMAT_VERSION
from roitest.hypotheses.contrasts import Reference
from roitest.inference.options import Options
from roitest.stats.descriptions import shown

_LIBRARIES = "imagecodecs nibabel numba numpy onnx onnxruntime pillow pydicom scipy tifffile"


def record_of(job: Job, roles: list[str]) -> dict[str, Any]:
    """`roles` are those of each scan's partners. Rows are reused only with equal "settings"."""
    model, source = job.model, job.model.source
    defaults = {field.name: field.default for field in fields(Options)}
    settings = defaults | job.keywords | vars(job)
    for name in ("model", "keywords", "progress"):
        settings.pop(name, None)
    settings |= dict.fromkeys(roles, "from files")
    settings["reference"] = roles.count("reference")
    return {
        "format_version": FORMAT_VERSION,
        "versions": {name: metadata.version(name) for name in _LIBRARIES.split()}
        | {"python": platform.python_version(), "roitest": metadata.version("roitest")},
        "model": {
            **(_file_of(source) if isinstance(source, Path) and source.is_file() else {}),
            "input": model.input.describe(),
            "options": _described(vars(model.options)),
        },
        "settings": {
            "roitest": metadata.version("roitest"),
            "model_sha256": model.network(()).digest,
            "channel_axis": model.input.channel_axis,
            **_described(settings),
        },
    }


def _file_of(model: Path) -> dict[str, str]:
    return {"file": model.name, "file_sha256": file_digest(model)}


def settings_text(record: dict[str, Any]) -> str:
    return json.dumps(record["settings"], sort_keys=True)


def _described(value: Any) -> Any:
    """For JSON. Equal in two processes only if the values behave the same."""
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, bool | str):
        return value
    if isinstance(value, int | float):
        is_whole = isinstance(value, int) or value.is_integer()
        return int(value) if is_whole else value if np.isfinite(value) else str(value)
    if isinstance(value, dict | Reference):
        items = value if isinstance(value, dict) else vars(value)
        return {name: _described(item) for name, item in items.items()}
    if type(value).__module__.startswith("roitest."):
        return repr(value)
    if isinstance(value, list | tuple) or hasattr(value, "__array__"):
        return shown(np.asarray(value, np.float64))
    return f"{getattr(value, '__qualname__', type(value).__name__)} <{_code_digest(value)}>"


def _code_digest(value: Any) -> str:
    """Of a user's function or object. An importable one pickles as its name, so add its file."""
    import cloudpickle

    content = cloudpickle.dumps(value)
    with contextlib.suppress(OSError, TypeError):
        module = inspect.getmodule(value) or inspect.getmodule(type(value))
        if module is not None and module.__name__ != "__main__":
            content += inspect.getsource(module).encode()
    return f"sha256 {hashlib.sha256(content).hexdigest()[:16]}"
