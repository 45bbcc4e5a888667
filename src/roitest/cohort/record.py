"""The record of a run: the versions, the model and the settings."""

from __future__ import annotations

import json
import platform
from importlib import metadata
from typing import Any

import numpy as np

from roitest.cohort.layout import FORMAT_VERSION
from roitest.cohort.rows import Job
from roitest.datasets.modalities import as_modalities
from roitest.hypotheses.contrasts import Contrast
from roitest.hypotheses.maps import ScoreMap
from roitest.stats.descriptions import shown
from roitest.stats.fingerprints import code_digest
from roitest.stats.noise import NoiseModel

_LIBRARIES = (
    "imagecodecs nibabel numba numpy onnx onnxruntime pillow pydicom scipy simpleitk tifffile"
)


def record_of(job: Job, roles: list[str]) -> dict[str, Any]:
    """`roles` are those of each scan's partners. Rows are reused only with equal "settings"."""
    spec, reader, source = job.analysis.spec, job.reader, job.analysis.source
    identity = _described(source.identity())
    settings = vars(spec) | {"contrast": spec.comparison, "lesions": spec.lesions is not None}
    settings |= {"min_size": spec.lesions.min_size} if spec.lesions else {}
    settings |= {"channel": reader.channel, "slices": reader.slices, "key": reader.key}
    if modalities := as_modalities(reader.modalities):
        settings["modalities"] = ",".join(modalities)
    settings |= dict.fromkeys(roles, "from files") | {"reference": roles.count("reference")}
    del settings["progress"]
    return {
        "format_version": FORMAT_VERSION,
        "versions": {name: metadata.version(name) for name in _LIBRARIES.split()}
        | {"python": platform.python_version(), "roitest": metadata.version("roitest")},
        "settings": {
            "roitest": metadata.version("roitest"),
            "model_sha256": identity.pop("sha256"),
            "channel_axis": source.input and source.input.channel_axis,
            "confidence_level": job.confidence_level,
            **_described(settings),
        },
        "model": identity,
    }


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
    if isinstance(value, dict):
        return {name: _described(item) for name, item in value.items()}
    if type(value).__module__.startswith("roitest."):
        # It may hold a user's function or rule, whose repr would not say what that does.
        return _described(vars(value)) if _is_foreign(value) else repr(value)
    if isinstance(value, list | tuple) or hasattr(value, "__array__"):
        return shown(np.asarray(value, np.float64))
    name = getattr(value, "__qualname__", type(value).__name__)
    return f"{name} <sha256 {code_digest(value)[:16]}>"


def _is_foreign(value: Any) -> bool:
    if type(value).__module__.startswith("roitest.stats"):  # these describe even an operator
        return False
    if type(value).__module__.startswith("roitest."):
        return any(map(_is_foreign, getattr(value, "__dict__", {}).values()))
    return callable(value) or isinstance(value, Contrast | ScoreMap | NoiseModel)
