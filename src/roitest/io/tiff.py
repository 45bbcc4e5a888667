"""TIFF files: single pictures and stacks."""

import logging
import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from roitest.arrays import Array
from roitest.errors import ImageError
from roitest.io.stored import Stored, require_real


def open_tiff(path: Path) -> Stored:
    with _opened(path) as (file, parts):
        first, page = parts[0], parts[0].keyframe
        if any((part.shape, part.dtype) != (first.shape, first.dtype) for part in parts):
            raise ImageError("It holds pictures of different sizes or types. Save them apart.")
        require_real(first.dtype)
        shape, axes = (len(parts), *first.shape), "I" + first.axes
        colours = None
        # ImageJ's palette only tints the display: the indices are the measurements.
        if page.photometric == tifffile.PHOTOMETRIC.PALETTE and not file.is_imagej:
            colours = _colours(page.colormap)
        has_alpha = page.extrasamples[-1:] in ((1,), (2,))
    channel_axes = [axis for axis, letter in enumerate(axes) if letter in "CS"]
    space = tuple(n for axis, n in enumerate(shape) if axis not in channel_axes)
    space = space[1:] if len(parts) == 1 else space
    channels = math.prod(shape[axis] for axis in channel_axes) * (1 if colours is None else 3)

    def decode() -> Array:
        with _opened(path) as (_, parts):
            stack = np.stack([part.asarray(maxworkers=1) for part in parts])
        stack = np.moveaxis(stack, channel_axes, range(-len(channel_axes), 0))
        # Libraries label any fourth channel as alpha, so only a flat one is dropped.
        if has_alpha and np.ptp(stack[..., -1]) == 0:
            stack = stack[..., :-1]
        return np.reshape(stack if colours is None else colours[stack], (*space, -1))

    return Stored(space, channels, decode)


def _colours(colormap: Array) -> Array:
    """A palette is stored in 16 bits; an 8-bit one was multiplied by 256 or 257."""
    is_8_bit = not (colormap % 256).any() or not (colormap % 257).any()
    return (colormap.T >> 8).astype(np.uint8) if is_8_bit else colormap.T


class _Complaints(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.ERROR)
        self.messages: list[str] = []
        self._thread = threading.get_ident()

    def emit(self, record: logging.LogRecord) -> None:
        if threading.get_ident() == self._thread:  # another may be reading another file
            self.messages.append(record.getMessage())


@contextmanager
def _opened(path: Path) -> Iterator[tuple[Any, list[Any]]]:
    """The file and its series. Of a damaged file, tifffile logs an error and returns a part."""
    complaints, logger = _Complaints(), tifffile.logger()
    logger.addHandler(complaints)
    try:
        # An OME header may name other files; only the one that was asked for is read.
        with tifffile.TiffFile(path, _multifile=False) as file:
            parts = [part for part in file.series if not part.keyframe.is_reduced]
            for page in (page for part in parts for page in part.pages):
                if page is None:
                    raise ValueError("some of its pages are missing")
                ends = np.add(page.dataoffsets, page.databytecounts)
                if ends.max() > file.filehandle.size:
                    raise ValueError("its pixels run past the end of the file")
            if not parts:
                raise ValueError("it has no whole page")
            yield file, parts
    finally:
        logger.removeHandler(complaints)
    if complaints.messages:
        raise ValueError(complaints.messages[0])
