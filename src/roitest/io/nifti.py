"""NIfTI-1 and NIfTI-2 files."""

import gzip
import math
from pathlib import Path
from typing import IO, Any

import nibabel
import numpy as np

from roitest.arrays import Array, Floats
from roitest.io.stored import Stored, require_real


def open_nifti(path: Path, is_compressed: bool) -> Stored:
    opener: Any = gzip.open if is_compressed else open
    with opener(path, "rb") as stream:
        image = _image(stream)
    header = image.header
    require_real(header.get_data_dtype())
    space, channels = image.shape[:3], math.prod(image.shape[3:])

    def decode() -> Array:
        with opener(path, "rb") as stream:
            values = _image(stream).dataobj
            is_scaled = (values.slope, values.inter) != (1, 0)
            pixels = np.asarray(values, np.float64 if is_scaled else None)
            stream.read(1)  # gzip compares its checksum only at the end
        return pixels.reshape(*space, channels, order="F")

    is_placed = header["sform_code"] or header["qform_code"]
    return Stored(space, channels, decode, image.affine if is_placed else None, header)


def _image(stream: IO[bytes]) -> Any:
    is_second_version = stream.read(8)[4:7] == b"n+2"
    stream.seek(0)
    kind = nibabel.Nifti2Image if is_second_version else nibabel.Nifti1Image
    return kind.from_file_map(kind.make_file_map({"image": stream}), mmap=False)


def encode_nifti(labels: Array, affine: Floats | None, header: Any) -> bytes:
    """Only the geometry of `header` is copied: its free text may name the patient."""
    kind = nibabel.Nifti2Image if isinstance(header, nibabel.Nifti2Header) else nibabel.Nifti1Image
    image = kind(labels, None)
    if header is None:
        image.header.set_xyzt_units("mm")
        if affine is not None:
            image.set_qform(affine, "scanner")
            image.set_sform(affine, "scanner")
    else:
        for field in header:
            if field.startswith(("srow", "quatern", "qoffset", "qform", "sform", "pixdim", "xyzt")):
                image.header[field] = header[field]
    return bytes(image.to_bytes())
