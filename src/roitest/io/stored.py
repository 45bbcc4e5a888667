"""What the reader of each format hands back."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from roitest.arrays import Array, Floats, Shape
from roitest.errors import ImageError

LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])
"""DICOM and ITK count to the left and the back, NIfTI to the right and the front."""

_MILLIMETRES = {"m": 1e3, "cm": 10.0, "mm": 1.0, "um": 1e-3, "nm": 1e-6, "inch": 25.4}
_MICROMETRE = ("µm", "μm", "\\u00b5m", "micron", "microns")


class Stored(NamedTuple):
    """A file's header. Nothing large is allocated before `decode` is called."""

    space: Shape
    """The array's shape without its channel axis; of a NumPy file, all of it."""
    channels: int
    """At most this many. If there are several, `decode` puts them last."""
    decode: Callable[[], Array]
    """A masked array, if the file marks some pixels as padding."""
    affine: Floats | None = None
    """From an index of the first three axes to millimetres right, anterior and superior."""
    header: Any = None
    """What the format's writer needs to give a region the same geometry."""
    voxel_volume: float | None = None
    """In mm³."""
    unit: float | None = 1.0
    """The millimetres in the file's unit of length. None if it names none."""
    is_plain_array: bool = False
    """The file does not say what its axes are, so one of them may hold channels."""
    not_a_volume: str | None = None
    """Why the first axis is no depth, so that the pictures along it can only be tested apart."""


def require_real(dtype: Any) -> None:
    if dtype is None or dtype.kind not in "biuf":
        kind = "pickled Python objects, which are never loaded" if dtype == "O" else f"{dtype}"
        raise ImageError(f"It must hold real numbers, but holds {kind}.")


def millimetres_in(unit: str) -> float | None:
    return _MILLIMETRES.get("um" if unit.lower() in _MICROMETRE else unit.lower())


def scaled(affine: Floats, unit: float) -> Floats:
    return np.diag([unit, unit, unit, 1.0]) @ affine


def volume_of(affine: Floats) -> float | None:
    """Of one voxel, however its axes are sheared."""
    first, second, third = affine[:3, :3].T
    return abs(float(np.cross(first, second) @ third)) or None
