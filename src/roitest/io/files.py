"""Reads a scan of any supported format."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from roitest.arrays import Array, Bools, Floats, Shape
from roitest.errors import ImageError, OptionError, RoitestError
from roitest.grids import Grid
from roitest.io import formats
from roitest.io.sources import Source, one_source
from roitest.io.stored import Stored
from roitest.limits import require_pixels

# In an array that does not say where its channels are, a longer axis is taken for space.
MOST_COLOURS = 4
_PICTURES = (formats.PNG, formats.JPEG, formats.TIFF)


@dataclass(frozen=True, eq=False)
class Scan:
    """A file's pixels and their place in space. It can be passed wherever an array can."""

    pixels: Array
    """In the file's own order of axes and units, with any channels last."""
    has_channels: bool = False
    """Whether the format says that the last axis holds channels. NumPy files never do."""
    affine: Floats | None = None
    """From an index to millimetres right, anterior and superior, if the file says."""
    voxel_volume: float | None = None
    """In mm³, if the file gives the voxels' size and the slices' thickness."""
    measured: Bools | None = None
    """False where the file marks pixels as padding, which tests leave out. None is all."""
    unit: float | None = 1.0
    """The millimetres in the file's own unit of length. None if it names none."""
    is_plain_array: bool = True
    """The file does not say what its axes are, so the first or last may hold channels."""
    not_a_volume: str | None = None
    """Why the pictures along the first axis, such as time points, cannot be tested as a volume."""
    cut: tuple[int, int] | None = None
    """Of a slice: its axis in the volume, and its index along that."""
    grey_channels: int = 1
    """How many channels a grey scan stands for: equal ones in its file, or a picture's colours."""

    @property
    def space(self) -> Shape:
        return self.pixels.shape[: -1 if self.has_channels else None]

    @property
    def grid(self) -> Grid:
        return Grid(self.space, self.affine, self.voxel_volume, self.cut)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.pixels, dtype, copy=copy)

    def position(self, index: Sequence[float]) -> Floats | None:
        """Of a voxel or a centre of voxels, in millimetres right, anterior and superior."""
        return self.grid.position(index)

    def channel(self, index: int) -> Scan:
        """Of an array that does not say, the channels are the first or last axis: the shorter."""
        pixels = self.pixels
        if not self.has_channels:
            pixels = pixels.squeeze()
            is_short = pixels.ndim > 1 and min(pixels.shape[0], pixels.shape[-1]) <= MOST_COLOURS
            if not (is_short and self.is_plain_array):
                self.require_grey_channel(index)
                return self
            pixels = np.moveaxis(pixels, 0, -1) if len(pixels) < pixels.shape[-1] else pixels
        _require_channel(index, pixels.shape[-1])
        return replace(self, pixels=pixels[..., index], has_channels=False)

    def require_grey_channel(self, index: int) -> None:
        _require_channel(index, self.grey_channels)


def _require_channel(index: int, count: int) -> None:
    if index not in range(count):
        others = f"they run from 0 to {count - 1}" if count > 1 else "it is grey"
        raise OptionError(f"It has no channel {index}: {others}.")


def read_scan(
    path: str | os.PathLike[str], *, channel: int | None = None, key: str | None = None
) -> Scan:
    """Read a file of any supported format, or a folder with one DICOM series.

    Args:
        channel: Keep only this colour, or this volume of a file that has several.
        key: The array to read from an .npz file that has several.

    Returns:
        A `Scan`: its `pixels`, and their `affine` if the file has one.

    Examples:
        >>> np.save("scan.npy", np.ones((4, 6)))
        >>> roitest.read_scan("scan.npy").space
        (4, 6)
    """
    source = one_source(path)
    scan = read_source(source, key)
    with naming(source.name):
        if len(source.files) > 1:
            require_volume(scan)
        return scan if channel is None else scan.channel(channel)


def require_volume(scan: Scan | Stored) -> None:
    if scan.not_a_volume:
        raise ImageError(f"{scan.not_a_volume} Take each alone, with `slices` (--slices 0).")


def read_array(path: str | os.PathLike[str]) -> Array:
    return read_scan(path).pixels


def read_source(source: Source, key: str | None = None) -> Scan:
    kind, stored = open_source(source, key)
    with naming(source.name), _decoding(kind):
        pixels = stored.decode().reshape(*stored.space, -1 if math.prod(stored.space) else 1)
    measured = np.asarray(~np.ma.getmaskarray(pixels).any(-1)) if np.ma.is_masked(pixels) else None
    pixels = np.asarray(pixels)
    first, *others = np.moveaxis(pixels, -1, 0)
    has_channels = not all(np.array_equal(first, each, equal_nan=True) for each in others)
    return Scan(
        pixels if has_channels else pixels[..., 0],
        has_channels,
        stored.affine,
        stored.voxel_volume,
        measured,
        stored.unit,
        stored.is_plain_array,
        stored.not_a_volume,
        grey_channels=max(pixels.shape[-1], 3 if kind in _PICTURES else 1),
    )


def open_source(source: Source, key: str | None = None) -> tuple[formats.Format, Stored]:
    """Read only the header, and refuse a scan that is past the limit on pixels.

    A scan with a file for each modality has the header of the first.
    """
    source = source.parts[0] if source.parts else source
    with naming(source.name):
        kind = formats.checked_format(source.files[0])
        with _decoding(kind):
            stored = _open(kind, source, key)
        require_pixels(math.prod(map(int, stored.space)) * int(stored.channels))
    return kind, stored


def _open(kind: formats.Format, source: Source, key: str | None) -> Stored:
    """Each library is imported only for a file that needs it."""
    path = source.files[0]
    if kind in (formats.NPY, formats.NPZ):
        from roitest.io.numpy_files import open_npy, open_npz

        return open_npy(path) if kind is formats.NPY else open_npz(path, key)
    if kind in (formats.PNG, formats.JPEG):
        from roitest.io.pictures import open_jpeg, open_png

        return open_png(path) if kind is formats.PNG else open_jpeg(path)
    if kind is formats.TIFF:
        from roitest.io.tiff import open_tiff

        return open_tiff(path)
    if kind is formats.DICOM:
        from roitest.io.dicom import open_dicom

        return open_dicom(source.files)
    if kind in (formats.NRRD, formats.METAIMAGE):
        from roitest.io.itk import open_itk

        return open_itk(path, kind)
    from roitest.io.nifti import open_nifti

    return open_nifti(path, kind)


@contextmanager
def naming(name: str) -> Iterator[None]:
    """Put the file's name before the message of any error about it."""
    try:
        yield
    except RoitestError as error:
        raise type(error)(f"{name}: {error}") from error.__cause__
    except OSError as error:
        raise ImageError(f"{name}: It cannot be read: {error.strerror}.") from error


@contextmanager
def _decoding(kind: formats.Format) -> Iterator[None]:
    try:
        yield
    except (RoitestError, MemoryError, ImportError, PermissionError):
        raise
    except Exception as error:  # decoders raise errors of every type on a damaged file
        detail = " ".join(str(error).split()).rstrip(".") or type(error).__name__
        raise ImageError(f"This {kind.name} file is cut off or damaged ({detail}).") from error
