"""TIFF files: single pictures and stacks."""

import copy
import io
import logging
import math
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import tifffile

from roitest.arrays import Array
from roitest.errors import ImageError
from roitest.io.stored import Stored, millimetres_in, require_real

# tifffile's letters for the axes of time and of a file's separate images.
_NO_DEPTH = {"T": "time points", "R": "separate images"}
_IMAGEJ = ("unit", "yunit", "zunit", "spacing", "xorigin", "yorigin", "zorigin")
# Left to itself, tifffile makes one from the clock and the network card.
_NO_UUID = "00000000-0000-0000-0000-000000000000"


def open_tiff(path: Path) -> Stored:
    """Several volumes in one file become channels."""
    with _opened(path) as (file, parts):
        first, page = parts[0], parts[0].keyframe
        if any((part.shape, part.dtype) != (first.shape, first.dtype) for part in parts):
            raise ImageError("It holds pictures of different sizes or types. Save them apart.")
        require_real(first.dtype)
        shape, axes = (len(parts), *first.shape), ("R" if file.is_ome else "I") + first.axes
        colours = None
        # ImageJ's palette only tints the display: the indices are the measurements.
        if page.photometric == tifffile.PHOTOMETRIC.PALETTE and not file.is_imagej:
            colours = _colours(page.colormap)
        has_alpha = page.extrasamples[-1:] in ((1,), (2,))
        geometry, volume = _geometry(file, page)
    long = [letter for letter, length in zip(axes, shape, strict=True) if length > 1]
    stacks = [letter for letter in long if letter not in "CSYX"]
    # One axis of pages stays: the depth if there is one, or else the innermost.
    kept = "Z" if "Z" in stacks else "".join(stacks[-1:])
    channel_letters = ["C", "S", *(each for each in stacks if each in _NO_DEPTH and each != kept)]
    channel_axes = [axis for axis, letter in enumerate(axes) if letter in channel_letters]
    left_out = (*channel_axes, *([0] if len(parts) == 1 else []))
    space = tuple(length for axis, length in enumerate(shape) if axis not in left_out)
    channels = math.prod(shape[axis] for axis in channel_axes) * (1 if colours is None else 3)
    pages = _NO_DEPTH.get(kept)

    def decode() -> Array:
        with _opened(path) as (_, parts):
            stack = np.stack([part.asarray(maxworkers=1) for part in parts])
        stack = np.moveaxis(stack, channel_axes, range(-len(channel_axes), 0))
        # Libraries label any fourth channel as alpha, so only a flat one is dropped.
        if has_alpha and np.ptp(stack[..., -1]) == 0:
            stack = stack[..., :-1]
        return np.reshape(stack if colours is None else colours[stack], (*space, -1))

    if "metadata" in geometry:
        geometry["metadata"]["axes"] = ("TYX" if pages else "TZYX")[-len(space) :]
    return Stored(
        space,
        channels,
        decode,
        header=geometry,
        voxel_volume=None if pages else volume,
        is_plain_array="Q" in long,
        not_a_volume=pages and f"Its pages are {pages}, not the slices of a volume.",
    )


def _geometry(file: Any, page: Any) -> tuple[dict[str, Any], float | None]:
    """The options that make `imwrite` place its pixels as these are, and a voxel's mm³."""
    options: dict[str, Any] = {}
    if orientation := page.tags.valueof("Orientation"):
        options["extratags"] = [("Orientation", "H", 1, int(orientation), False)]
    resolution = [page.tags.valueof(f"{axis}Resolution", (0, 0)) for axis in "XY"]
    if np.all(resolution):
        unit = page.resolutionunit if page.resolutionunit in list(tifffile.RESUNIT) else "none"
        options |= {"resolution": resolution, "resolutionunit": unit}
    sizes: list[tuple[Any, str]] = []
    if file.is_ome:
        pixels = ElementTree.fromstring(file.ome_metadata).find(".//{*}Pixels")
        known = {} if pixels is None else pixels.attrib
        known = {name: value for name, value in known.items() if name.startswith("PhysicalSize")}
        options |= {"ome": True, "metadata": known | {"UUID": _NO_UUID}}
        names = [f"PhysicalSize{axis}" for axis in "XYZ"]
        sizes = [(known.get(name), known.get(f"{name}Unit", "µm")) for name in names]
    elif file.is_imagej:
        known = {name: value for name, value in file.imagej_metadata.items() if name in _IMAGEJ}
        # The description must be ASCII, and ImageJ writes µm as \u00B5m too.
        plain = {name: re.sub("[^ -~]", _escaped, str(value)) for name, value in known.items()}
        options |= {"imagej": True, "metadata": plain}
        lengths = [length / count if count else None for count, length in resolution]
        units = [known.get(f"{axis}unit", known.get("unit", "")) for axis in ("", "y", "z")]
        sizes = list(zip([*lengths, known.get("spacing")], units, strict=True))
    edges = [float(size or 0) * (millimetres_in(str(unit)) or 0) for size, unit in sizes]
    return options, (abs(math.prod(edges)) or None) if edges else None


def _escaped(sign: re.Match[str]) -> str:
    return f"\\u{ord(sign[0]):04X}"


def encode_tiff(values: Array, geometry: dict[str, Any] | None) -> bytes:
    options = copy.deepcopy(geometry or {})
    if options.get("imagej") and values.dtype not in (np.uint8, np.uint16):
        values = values.astype(np.float32)  # ImageJ has no other type
    encoded = io.BytesIO()
    tifffile.imwrite(encoded, values, photometric="minisblack", compression="zlib", **options)
    return encoded.getvalue()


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
