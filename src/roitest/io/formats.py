"""The supported formats, and how each is recognised."""

import os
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
# Analyze, or NIfTI in two files. Either begins with the size of its header.
PAIR = Format(
    "Analyze",
    (".hdr", ".hdr.gz", ".img", ".img.gz"),
    rb"\\\x01\0\0.{344}|\0\0\x01\\.{344}|.{4}ni2|\x1f\x8b",
    is_medical=True,
)
MGH = Format("MGH", (".mgh",), rb"\0\0\0\x01", is_medical=True)
MGZ = Format("compressed MGH", (".mgz",), rb"\x1f\x8b", is_medical=True)
NRRD = Format("NRRD", (".nrrd", ".nhdr"), rb"NRRD000", is_medical=True)
METAIMAGE = Format("MetaImage", (".mha", ".mhd"), rb"\s*[A-Z]\w+\s*=", is_medical=True)
# DICOM is first because its preamble may be a TIFF header.
FORMATS = (DICOM, NPY, NPZ, PNG, JPEG, TIFF, NIFTI, NIFTI_GZ, PAIR, MGH, MGZ, NRRD, METAIMAGE)
_BY_SUFFIX = {suffix: each for each in FORMATS for suffix in each.suffixes}
_SUFFIX = re.compile(rf"({'|'.join(map(re.escape, _BY_SUFFIX))})\Z", re.IGNORECASE | re.ASCII)
SUFFIXES = ", ".join(_BY_SUFFIX)
_LONGEST_HEADER = 2**20


def split_name(path: str | Path) -> tuple[str, Format | None]:
    """The file's name without a supported suffix, and the format that this suffix stands for."""
    name = os.path.basename(path)
    if (found := _SUFFIX.search(name)) is None:
        return name, None
    return name[: found.start()], _BY_SUFFIX[found[0].lower()]


def claimed_format(path: Path) -> Format | None:
    """By the suffix. Scanners name DICOM files with none, so those go by their content."""
    named = split_name(path)[1]
    if named is PAIR and _pair_suffix(path).startswith(".img"):
        named = None  # only a header stands for a pair, and some scanners name DICOM files so
    if named is None and path.name.upper() != "DICOMDIR" and _start(path)[128:132] == b"DICM":
        return DICOM
    return named


def header_of(path: Path) -> Path:
    """The .hdr file beside an .img file. Any other file is its own header."""
    is_data = split_name(path)[1] is PAIR and _pair_suffix(path).startswith(".img")
    return (is_data and _beside(path, ".hdr")) or path


def data_files(path: Path) -> list[Path]:
    """The file with the pixels, if the header is in a file of its own."""
    kind = split_name(path)[1]
    if kind is PAIR and _pair_suffix(path).startswith(".hdr"):
        if (found := _beside(path, ".img")) is None:
            raise ImageError("Its pixels are missing: there is no .img file beside it.")
        return [found]
    if kind not in (NRRD, METAIMAGE):
        return []
    fields = rb"(?im)^\s*(?:data ?file\s*:|ElementDataFile\s*[:=])\s*(.*?)\s*$"
    names = [os.fsdecode(name) for name in re.findall(fields, text_header(path))]
    if kind is METAIMAGE and not names:
        raise ImageError("It is cut off within its header.")
    names = [name for name in names if name.upper() != "LOCAL"]
    for name in names:
        if (
            Path(name).name != name.removeprefix("./")
            or not path.with_name(Path(name).name).is_file()
        ):
            raise ImageError(f"Its pixels must be in one file beside it, but it names {name}.")
    return [path.parent / name for name in names]


def text_header(path: Path) -> bytes:
    """Of an NRRD file, up to the empty line; of a MetaImage file, up to its last field."""
    with path.open("rb") as file:
        start = file.read(_LONGEST_HEADER)
    ending = rb"\n\r?\n" if start.startswith(b"NRRD") else rb"ElementDataFile.*\n"
    if (end := re.search(ending, start)) is None and len(start) == _LONGEST_HEADER:
        raise ImageError("Its header has no end.")
    return start[: end.end()] if end else start


def is_gzipped(path: Path) -> bool:
    return path.name.lower().endswith((".gz", ".mgz"))


def _pair_suffix(path: Path) -> str:
    return path.name[len(split_name(path)[0]) :].lower()


def _beside(path: Path, suffix: str) -> Path | None:
    suffixes = (suffix, suffix.upper(), f"{suffix}.gz", f"{suffix}.gz".upper())
    others = (path.with_name(split_name(path)[0] + each) for each in suffixes)
    return next(filter(Path.is_file, others), None)


def checked_format(path: Path) -> Format:
    """The format that both the file's name and its first bytes show."""
    claimed, start = claimed_format(path), _start(path)
    if not start:
        raise ImageError("The file is empty.")
    if claimed is None and split_name(path)[1] is PAIR:
        raise ImageError("Its header is missing: there is no .hdr file beside it.")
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
