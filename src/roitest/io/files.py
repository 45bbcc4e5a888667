"""Reads an array from a file."""

from pathlib import Path

import numpy as np

from roitest.arrays import Array
from roitest.errors import ImageError


def read_array(path: Path) -> Array:
    try:
        return np.asarray(np.lib.format.open_memmap(path, mode="r"))
    except OSError as error:
        raise ImageError(f"Cannot read {path}: {error.strerror}.") from error
    except ValueError as error:
        raise ImageError(f"{path} is not a whole .npy file of numbers: {error}") from error
