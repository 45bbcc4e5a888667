"""Descriptions of settings that are the same in every process, for records of a run."""

import hashlib
from pathlib import Path
from typing import Any

import numpy as np


def describe(owner: object, **settings: Any) -> str:
    """Like a dataclass's repr, with each array replaced by its digest and None left out."""
    parts = (f"{name}={shown(value)}" for name, value in settings.items() if value is not None)
    return f"{type(owner).__name__}({', '.join(parts)})"


def shown(value: Any) -> str:
    if isinstance(value, tuple):
        return f"({', '.join(map(shown, value))})"
    if hasattr(value, "tocsr"):
        rows = value.tocsr()
        return f"sparse{shown((rows.data, rows.indices, rows.indptr))}"
    if not isinstance(value, np.ndarray):
        return repr(value)
    if value.size == 1:
        return repr(value.item())
    digest = hashlib.sha256(np.ascontiguousarray(value).data).hexdigest()
    return f"<{'×'.join(map(str, value.shape))} values, sha256 {digest[:16]}>"


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
