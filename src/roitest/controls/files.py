"""Controls on disk: JSON with a format version. It holds no pixels, and digests for names."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any

import numpy as np

from roitest.controls.pipeline import Pipeline
from roitest.controls.table import ROW, Controls, Patterns
from roitest.errors import OptionError
from roitest.writing import new_file

VERSION = 1
_VERSION_KEY = "roitest_controls_version"
_CODES = ("patient", "stratum", "scan")
_LARGEST_FILE = 2**28


def save_controls(
    controls: Controls, path: str | os.PathLike[str], *, overwrite: bool = False
) -> None:
    """Write controls for `load_controls` and `--controls`, under exactly this name.

    Examples:
        >>> from roitest import demo
        >>> controls = roitest.fit_controls(demo.NETWORK, map(demo.anatomy_image, range(20)))
        >>> roitest.save_controls(controls, "controls.json")
    """
    if not isinstance(controls, Controls):
        raise OptionError("Give the controls from `fit_controls` first, and then the path.")
    content = {
        _VERSION_KEY: VERSION,
        "pipeline": controls.pipeline._asdict(),
        "needs_mask": controls.needs_mask,
        "patterns": controls.patterns._asdict(),
        "scans": {name: _texts(controls.rows[name]) for name in ROW.names or ()},
    }
    with new_file(Path(path).expanduser(), overwrite) as file:
        file.write(json.dumps(content, indent=1).encode() + b"\n")


def _texts(column: Any) -> list[str]:
    """As text, since JSON's numbers hold neither infinity nor, for many readers, 64 bits."""
    return [" ".join(map(repr, cells)) for cells in column.reshape(len(column), -1).tolist()]


def load_controls(path: str | os.PathLike[str]) -> Controls:
    """Read what `save_controls` or `roitest controls` wrote.

    Returns:
        The `Controls`, to pass as `controls`.

    Examples:
        >>> from roitest import demo
        >>> controls = roitest.fit_controls(demo.NETWORK, map(demo.anatomy_image, range(20)))
        >>> roitest.save_controls(controls, "clear.json")
        >>> roitest.load_controls("clear.json").patients
        20
    """
    try:
        if (path := Path(path).expanduser()).stat().st_size > _LARGEST_FILE:
            raise ValueError("it is too large")
        content = json.loads(path.read_bytes())
        if (version := content[_VERSION_KEY]) == VERSION:
            return _controls(content)
    except OSError as error:
        raise OptionError(f"Cannot read {path}: {error.strerror}.") from error
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError) as error:
        raise OptionError(f"{path} is not a whole file of controls: {error}.") from error
    raise OptionError(f"{path} has format version {version}, and this roitest reads {VERSION}.")


def _controls(content: dict[str, Any]) -> Controls:
    columns = content["scans"]
    rows = np.zeros(len(columns["patient"]), ROW)
    for name in ROW.names or ():
        number = int if name in _CODES else float
        cells = [list(map(number, text.split())) for text in columns[name]]
        rows[name] = np.array(cells, ROW[name].base).reshape(rows[name].shape)
    if not len(rows) or np.isnan([rows["whole"], rows["lesion"]]).any():
        raise ValueError("scores are missing")
    rows.setflags(write=False)
    pipeline, patterns = Pipeline(**content["pipeline"]), Patterns(**content["patterns"])
    if None in pipeline[:4]:
        raise ValueError("it does not say what was fitted")
    return Controls(rows, pipeline, bool(content["needs_mask"]), patterns)
