"""Noise models on disk: a NumPy .npz file of plain arrays, with a format version."""

from __future__ import annotations

import os
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from roitest.errors import NoiseError, OptionError, RoitestError
from roitest.limits import require_memory
from roitest.stats.fields import Separable, Stationary
from roitest.stats.matrices import Covariance
from roitest.stats.noise import NoiseModel
from roitest.writing import new_file

VERSION = 1
_VERSION_KEY = "roitest_noise_version"


def save_noise(
    model: Stationary | Separable, path: str | os.PathLike[str], *, overwrite: bool = False
) -> None:
    """Write a model for `load_noise` and `--covariance`, under exactly this name.

    Examples:
        >>> roitest.save_noise(roitest.Stationary.smoothed(sigma=2, width=1), "noise.npz")
    """
    arrays: dict[str, Any]
    if isinstance(model, Stationary):
        arrays = {"kernel": model.kernel}
    elif isinstance(model, Separable):
        arrays = {f"factor{axis}": factor for axis, factor in enumerate(model.factors)}
    else:
        raise OptionError("Only a Stationary or Separable model can be saved.")
    arrays |= {_VERSION_KEY: VERSION, "scale": model.scale, "channels": model.channels}
    with new_file(Path(path), overwrite) as file:
        np.savez(file, **{name: value for name, value in arrays.items() if value is not None})


def load_noise(path: str | os.PathLike[str]) -> NoiseModel:
    """A saved model, a dense matrix (`numpy.save`) or a sparse one (`scipy.sparse.save_npz`).

    Returns:
        A `NoiseModel`, to pass as `covariance`.

    Examples:
        >>> np.save("matrix.npy", 4 * np.eye(9))
        >>> isinstance(roitest.load_noise("matrix.npy"), roitest.Covariance)
        True
    """
    try:
        if not zipfile.is_zipfile(path):
            return Covariance(np.lib.format.open_memmap(path, mode="r"))
        with np.load(path, allow_pickle=False) as arrays:
            require_memory(sum(member.file_size for member in arrays.zip.infolist()), str(path))
            return _from_archive(arrays, path)
    except RoitestError as error:
        raise type(error)(f"{path}: {error}") from None
    except OSError as error:
        raise NoiseError(f"Cannot read {path}: {error.strerror or error}.") from error
    except (ValueError, KeyError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise NoiseError(f"{path} is not a whole noise model or matrix: {error}") from error


def _from_archive(arrays: Any, path: str | os.PathLike[str]) -> NoiseModel:
    if _VERSION_KEY not in arrays:
        from scipy.sparse import load_npz

        matrix = load_npz(path)
        if hasattr(matrix, "check_format"):
            matrix.check_format()  # SciPy trusts the indices of a damaged file
        return Covariance(matrix)
    if (version := arrays[_VERSION_KEY].tolist()) != VERSION:
        raise NoiseError(f"It has format version {version}, and this roitest reads {VERSION}.")
    shared = {name: arrays.get(name) for name in ("scale", "channels")}
    if "kernel" in arrays:
        return Stationary(arrays["kernel"], **shared)
    count = sum(name.startswith("factor") for name in arrays)
    return Separable([arrays[f"factor{axis}"] for axis in range(max(count, 1))], **shared)
