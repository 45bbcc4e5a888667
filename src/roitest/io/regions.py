"""Encodes a region, or a map of values, so that it overlays its scan."""

import gzip
import io
import math

import numpy as np

from roitest.arrays import Array
from roitest.io import formats
from roitest.io.formats import Format
from roitest.io.stored import Stored

_IN_PLACE_OF = {formats.NPZ: formats.NPY, formats.JPEG: formats.PNG, formats.PAIR: formats.NIFTI_GZ}


def region_format(kind: Format, stored: Stored, is_map: bool = False) -> Format:
    """The scan's own format, unless that loses values, needs two files or is DICOM.

    A map holds fractions and NaN, which PNG cannot.
    """
    if kind is formats.DICOM:
        if len(stored.space) == 2 and not is_map:
            return formats.PNG
        # A viewer would space the slices of a NIfTI file evenly.
        return formats.TIFF if stored.not_a_volume else formats.NIFTI_GZ
    target = _IN_PLACE_OF.get(kind, kind)
    return formats.TIFF if is_map and target is formats.PNG else target


def encode_region(values: Array, kind: Format, stored: Stored) -> bytes:
    """`values` is boolean, numbers the lesions, or is a map of floats, which is written as float32.

    `kind` and `stored` describe the scan.
    """
    is_map = values.dtype.kind == "f"
    target = region_format(kind, stored, is_map)
    if values.size == math.prod(stored.space):
        values = values.reshape(stored.space)
    if is_map:
        values = values.astype(np.float32)
    elif values.dtype == bool and target is not formats.NPY:
        values = values * np.uint8(1 if target.is_medical else 255)
    content = _encoded(values, target, kind, stored)
    is_zipped = target in (formats.NIFTI_GZ, formats.MGZ)
    return gzip.compress(content, 6, mtime=0) if is_zipped else content


def _encoded(values: Array, target: Format, kind: Format, stored: Stored) -> bytes:
    """Each library is imported only for a file that needs it."""
    if target in (formats.NIFTI, formats.NIFTI_GZ):
        from roitest.io.nifti import encode_nifti

        affine = stored.affine
        if kind is formats.DICOM:  # column, row, slice: the order that viewers expect
            axes = [2, 1, 0, 3] if values.ndim == 3 else [1, 0, 2, 3]
            values, affine = np.atleast_3d(values.T), None if affine is None else affine[:, axes]
        return encode_nifti(values, affine, stored.header)
    if target in (formats.MGH, formats.MGZ):
        from roitest.io.nifti import encode_mgh

        return encode_mgh(values, stored.affine)
    if target in (formats.NRRD, formats.METAIMAGE):
        from roitest.io.itk import encode_itk

        return encode_itk(values, target, stored.header)
    if target is formats.TIFF:
        from roitest.io.tiff import encode_tiff

        return encode_tiff(values, stored.header)
    encoded = io.BytesIO()
    if target is formats.NPY:
        np.save(encoded, values)
    else:
        from PIL import Image

        Image.fromarray(values).save(encoded, "png")
    return encoded.getvalue()
