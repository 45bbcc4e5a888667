"""NIfTI-1 and NIfTI-2 files, Analyze's pairs of files, and FreeSurfer's MGH files."""

import contextlib
import gzip
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured

from roitest.arrays import Array, Floats
from roitest.io import formats
from roitest.io.stored import Stored, require_real, scaled, volume_of

_KINDS = {
    b"n+1": nibabel.Nifti1Image,
    b"n+2": nibabel.Nifti2Image,
    b"ni1": nibabel.Nifti1Pair,
    b"ni2": nibabel.Nifti2Pair,
}
# By NIfTI's codes for the metre, the millimetre and the micrometre.
_UNITS = {1: 1e3, 2: 1.0, 3: 1e-3}
_GEOMETRY = ("srow", "quatern", "qoffset", "qform", "sform", "pixdim", "xyzt")
# A qform cannot hold a shear. It is written only if no voxel is further off than this many voxels.
_SHEAR_TOLERANCE = 0.1


def open_nifti(path: Path, kind: formats.Format) -> Stored:
    with _opened(path, kind) as image:
        header, dtype = image.header, image.get_data_dtype()
    is_colour = dtype.names is not None and dtype.names[:3] == ("R", "G", "B")
    require_real(dtype["R"] if is_colour else dtype)
    space = tuple(map(int, image.shape[:3]))
    channels = math.prod(map(int, image.shape[3:])) * (3 if is_colour else 1)

    def decode() -> Array:
        with _opened(path, kind) as image:
            values = image.dataobj
            if is_colour:
                pixels = structured_to_unstructured(values.get_unscaled())[..., :3]
            else:
                is_scaled = (values.slope, values.inter) != (1, 0)
                pixels = np.asarray(values, np.float64 if is_scaled else None)
            image.file_map["image"].fileobj.read(1024)  # gzip compares its checksum only at the end
        return np.reshape(pixels, (*space, channels), order="F")

    is_nifti = isinstance(header, nibabel.Nifti1Header)
    unit = _UNITS.get(int(header["xyzt_units"]) & 7) if is_nifti else 1.0
    affine = scaled(image.affine, unit or 1.0)
    # Analyze's header gives the voxels' size, but not which way they run.
    is_placed = (
        (header["sform_code"] or header["qform_code"]) if is_nifti else kind is not formats.PAIR
    )
    volume = volume_of(affine) if len(space) == 3 else None
    return Stored(space, channels, decode, affine if is_placed else None, header, volume, unit)


@contextlib.contextmanager
def _opened(path: Path, kind: formats.Format) -> Iterator[Any]:
    """From streams, since nibabel would go by the suffix and its capitals."""
    with contextlib.ExitStack() as stack:
        first, *rest = (
            stack.enter_context((gzip.open if formats.is_gzipped(file) else open)(file, "rb"))
            for file in (path, *formats.data_files(path))
        )
        start = first.read(348)
        first.seek(0)
        if kind in (formats.MGH, formats.MGZ):
            reader = nibabel.MGHImage
        else:
            reader = _KINDS.get(start[4:7]) or _KINDS.get(start[344:347], nibabel.Spm2AnalyzeImage)
        streams = {"header": first, "image": rest[0]} if rest else {"image": first}
        files = reader.make_file_map(streams)
        if "mat" in files:
            files["mat"].filename = ""  # SPM's optional third file is not read
        yield reader.from_file_map(files, mmap=False)


def encode_nifti(values: Array, affine: Floats | None, header: Any) -> bytes:
    """Only the geometry of `header` is copied: its free text may name the patient."""
    kind = nibabel.Nifti2Image if isinstance(header, nibabel.Nifti2Header) else nibabel.Nifti1Image
    image = kind(values, None)
    if isinstance(header, nibabel.Nifti1Header):
        for field in header:
            if field.startswith(_GEOMETRY):
                image.header[field] = header[field]
        return bytes(image.to_bytes())
    image.header.set_xyzt_units("mm")
    affine = affine if header is None else header.get_best_affine()
    if affine is not None:
        image.set_qform(affine, "scanner")
        drift = np.linalg.solve(affine, image.get_qform()) - np.eye(4)
        if (np.abs(drift) @ [*(*values.shape, 1)[:3], 1]).max() > _SHEAR_TOLERANCE:
            image.header["qform_code"] = 0  # ITK would trust it, and misplace the region
        image.set_sform(affine, "scanner")
    return bytes(image.to_bytes())


def encode_mgh(values: Array, affine: Floats | None) -> bytes:
    is_storable = values.dtype in (np.uint8, np.float32)
    return bytes(
        nibabel.MGHImage(values if is_storable else values.astype("i4"), affine).to_bytes()
    )
