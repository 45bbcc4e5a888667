"""Encodes a region so that it overlays its scan."""

import gzip
import io
import math

import numpy as np

from roitest.arrays import Array
from roitest.io import formats
from roitest.io.formats import Format
from roitest.io.stored import Stored


def region_format(kind: Format, stored: Stored) -> Format:
    """The scan's own format, unless that loses values or is DICOM."""
    if kind is formats.DICOM:
        return formats.PNG if len(stored.space) == 2 else formats.NIFTI_GZ
    return {formats.NPZ: formats.NPY, formats.JPEG: formats.PNG}.get(kind, kind)


def encode_region(labels: Array, kind: Format, stored: Stored) -> bytes:
    """`labels` is boolean, or numbers the lesions. `kind` and `stored` describe the scan."""
    target, encoded = region_format(kind, stored), io.BytesIO()
    if labels.size == math.prod(stored.space):
        labels = labels.reshape(stored.space)
    if target is formats.NPY:
        np.save(encoded, labels)
        return encoded.getvalue()
    is_nifti = target in (formats.NIFTI, formats.NIFTI_GZ)
    if labels.dtype == bool:
        labels = labels * np.uint8(1 if is_nifti else 255)
    if is_nifti:
        from roitest.io.nifti import encode_nifti

        affine = stored.affine
        if kind is formats.DICOM:  # column, row, slice: the order that viewers expect
            labels, affine = labels.T, None if affine is None else affine[:, [2, 1, 0, 3]]
        content = encode_nifti(labels, affine, stored.header)
        return content if target is formats.NIFTI else gzip.compress(content, 6, mtime=0)
    if target is formats.TIFF:
        import tifffile

        tifffile.imwrite(encoded, labels, photometric="minisblack", compression="zlib")
    else:
        from PIL import Image

        Image.fromarray(labels).save(encoded, "png")
    return encoded.getvalue()
