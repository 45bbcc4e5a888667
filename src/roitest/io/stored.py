"""What the reader of each format hands back."""

from collections.abc import Callable
from typing import Any, NamedTuple

from roitest.arrays import Array, Floats, Shape
from roitest.errors import ImageError


class Stored(NamedTuple):
    """A file's header. Nothing large is allocated before `decode` is called."""

    space: Shape
    """The array's shape without its channel axis; of a NumPy file, all of it."""
    channels: int
    """At most this many. If there are several, `decode` puts them last."""
    decode: Callable[[], Array]
    affine: Floats | None = None
    """From an index of the first three axes to millimetres right, anterior and superior."""
    header: Any = None
    """Of a NIfTI file."""


def require_real(dtype: Any) -> None:
    if dtype is None or dtype.kind not in "biuf":
        kind = "pickled Python objects, which are never loaded" if dtype == "O" else f"{dtype}"
        raise ImageError(f"It must hold real numbers, but holds {kind}.")
