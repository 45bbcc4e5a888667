"""NRRD and MetaImage files, through SimpleITK."""

import contextlib
import math
import re
import tempfile
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import SimpleITK as itk

from roitest.arrays import Array
from roitest.io import formats
from roitest.io.stored import LPS_TO_RAS, Stored, millimetres_in, require_real, scaled, volume_of

_LIBRARIES = {formats.NRRD: "NrrdImageIO", formats.METAIMAGE: "MetaImageIO"}


class _Geometry(NamedTuple):
    """As ITK has it, in the file's own unit."""

    origin: Sequence[float]
    spacing: Sequence[float]
    direction: Sequence[float]
    unit: bytes | None


def open_itk(path: Path, kind: formats.Format) -> Stored:
    """The axes are in the file's order, x first, as those of a NIfTI file are."""
    text, data_files = formats.text_header(path), formats.data_files(path)
    reader = itk.ImageFileReader()
    reader.SetImageIO(_LIBRARIES[kind])
    reader.SetFileName(str(path))
    with _briefly():
        reader.ReadImageInformation()
    size, rank = reader.GetSize(), min(reader.GetDimension(), 3)
    space, channels = size[:3], math.prod(size[3:]) * reader.GetNumberOfComponents()

    def decode() -> Array:
        if kind is formats.METAIMAGE and re.search(rb"(?im)^CompressedData\s*=\s*T", text):
            _require_whole_stream(*((data_files[0], 0) if data_files else (path, len(text))))
        with _briefly():
            pixels = itk.GetArrayFromImage(reader.Execute())
        require_real(pixels.dtype)
        pixels = np.moveaxis(pixels.reshape(*size[::-1], -1), -1, 0).T
        return np.reshape(pixels, (*space, channels))

    direction = np.reshape(reader.GetDirection(), (len(size), -1))[:rank, :rank]
    spacing, origin = reader.GetSpacing()[:rank], reader.GetOrigin()[:rank]
    affine = np.eye(4)
    affine[:rank, :rank], affine[:rank, 3] = direction * spacing, origin
    named = re.search(rb'(?im)^space units:\s*"(.*?)"', text)  # ITK passes over these
    unit = millimetres_in(named[1].decode(errors="replace")) if named else None
    affine = LPS_TO_RAS @ scaled(affine, unit or 1.0)
    # ITK makes up a place and a spacing for a file that gives none.
    is_placed = re.search(rb"(?im)^(space directions|Offset|Position|Origin)\s*[:=]", text)
    has_volume = rank == 3 and (is_placed or re.search(rb"(?im)^(spacings|ElementSpacing)", text))
    volume = volume_of(affine) if has_volume else None
    geometry = _Geometry(
        origin, spacing, direction.ravel().tolist(), named[1] if unit and named else None
    )
    return Stored(space, channels, decode, affine if is_placed else None, geometry, volume, unit)


def _require_whole_stream(path: Path, start: int) -> None:
    """Of a damaged stream, ITK returns whatever lay in its buffer."""
    stream = zlib.decompressobj(wbits=47)
    with path.open("rb") as file:
        file.seek(start)
        while not stream.eof and (chunk := file.read(2**14)):
            stream.decompress(chunk)
    if not stream.eof:
        raise ValueError("its compressed pixels end too soon")


def encode_itk(values: Array, kind: formats.Format, geometry: _Geometry) -> bytes:
    image = itk.GetImageFromArray(values.T)
    image.SetOrigin(geometry.origin)
    image.SetSpacing(geometry.spacing)
    image.SetDirection(geometry.direction)
    with tempfile.TemporaryDirectory() as folder:  # ITK writes only to files
        path = Path(folder, f"region{kind.suffixes[0]}")
        itk.WriteImage(image, str(path), useCompression=True)
        content = path.read_bytes()
    if geometry.unit is None:
        return content
    units = b"\nspace units:" + b' "%s"' % geometry.unit * values.ndim
    return content.replace(b"\n\n", units + b"\n\n", 1)


@contextlib.contextmanager
def _briefly() -> Iterator[None]:
    """ITK's errors name its own source files, and may quote the header."""
    try:
        yield
    except RuntimeError:
        raise ValueError("its header or its pixels are incomplete or invalid") from None
