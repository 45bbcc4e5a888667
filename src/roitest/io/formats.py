"""The supported formats, and how each is recognised."""

import re
from pathlib import Path
from typing import NamedTuple

from roitest.errors import ImageError


class Format(NamedTuple):
    name: str
    suffixes: tuple[str, ...]
    signature: bytes
    """A regular expression for the start of such a file."""
    is_medical: bool = False
    """Made for volumes that have a place in space."""


NPY = Format("NumPy", (".npy",), rb"\x93NUMPY")
NPZ = Format("NumPy archive", (".npz",), rb"PK\x03\x04")
PNG = Format("PNG", (".png",), rb"\x89PNG")
JPEG = Format("JPEG", (".jpg", ".jpeg"), rb"\xff\xd8\xff")
TIFF = Format("TIFF", (".tif", ".tiff"), rb"II[*+]\0|MM\0[*+]")
NIFTI = Format("NIfTI", (".nii",), rb".{344}n\+1|.{4}n\+2", is_medical=True)
NIFTI_GZ = Format("compressed NIfTI", (".nii.gz",), rb"\x1f\x8b", is_medical=True)
# Old files lack the preamble, and begin with an element of group 2 or 8.
DICOM = Format("DICOM", (".dcm", ".dicom", ".ima"), rb".{128}DICM|[\x02\x08]\0")
# DICOM is first because its preamble may be a TIFF header.
FORMATS = (DICOM, NPY, NPZ, PNG, JPEG, TIFF, NIFTI, NIFTI_GZ)
SUFFIXES = ", ".join(suffix for each in FORMATS for suffix in each.suffixes)


def split_name(path: Path) -> tuple[str, Format | None]:
    """The file's name without a supported suffix, and the format that this suffix stands for."""
    for each in FORMATS:
        for suffix in each.suffixes:
            if path.name.lower().endswith(suffix):
                return path.name[: -len(suffix)], each
    return path.name, None


def claimed_format(path: Path) -> Format | None:
    """By the suffix. Scanners name DICOM files with none, so those go by their content."""
    named = split_name(path)[1]
    if named is None and path.name.upper() != "DICOMDIR" and _start(path)[128:132] == b"DICM":
        return DICOM
    return named


def checked_format(path: Path) -> Format:
    """The format that both the file's name and its first bytes show."""
    claimed, start = claimed_format(path), _start(path)
    if not start:
        raise ImageError("The file is empty.")
    if claimed is None:
        raise ImageError(f"Its format is not supported. These are: {SUFFIXES}.")
    found = [each for each in FORMATS if re.match(each.signature, start, re.DOTALL)]
    if claimed in found:
        return claimed
    if found:
        raise ImageError(
            f"It is named as a {claimed.name} file, but starts like a {found[0].name} file. "
            f"If it is one, rename it to end in {found[0].suffixes[0]}."
        )
    raise ImageError(f"It is not a {claimed.name} file, or is cut off within its header.")


def _start(path: Path) -> bytes:
    if path.exists() and not path.is_file():  # opening a pipe would wait for ever
        raise ImageError("It is not a regular file.")
    with path.open("rb") as file:
        return file.read(352)
