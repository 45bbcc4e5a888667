"""DICOM files and series. No message here quotes an element, as it might identify a patient."""

import contextlib
import hashlib
import math
import re
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
import pydicom
from pydicom import encaps, pixels, uid

from roitest.arrays import Array, Bools
from roitest.errors import ImageError, RoitestError
from roitest.io.dicom_geometry import Frame, stacked
from roitest.io.stored import LPS_TO_RAS, Stored, volume_of
from roitest.limits import require_pixels

# Archives often use these, and pydicom has no decoder of its own for them.
_CODECS = {
    uid.JPEGLossless: "jpeg8_decode",
    uid.JPEGLosslessSV1: "jpeg8_decode",
    uid.JPEGExtended12Bit: "jpeg8_decode",
    uid.JPEGLSLossless: "jpegls_decode",
    uid.JPEGLSNearLossless: "jpegls_decode",
}
# The kinds of object that scanners put beside their images, by words in the standard's names.
_NO_IMAGE = re.compile(
    "Directory|Presentation State|SR Storage|Document|Raw Data|Waveform|Encapsulated|Spectroscopy"
    "|Registration|Structure Set|Plan Storage|Record Storage"
    r"|^1\.3\.46\.670589\.11\.0\.0\.12\.[124]$"  # Philips's spectra, series data and exam cards
)


def holds_no_image(path: Path) -> bool:
    """By the kind that it declares, so that a damaged image is not passed over."""
    with _discreetly():
        kind = pydicom.filereader.read_file_meta_info(path).get("MediaStorageSOPClassUID")
        return bool(kind and _NO_IMAGE.search(kind.name))


def series_of(path: Path) -> str | None:
    """What the slices of one series share; None for a file that stands alone."""
    with _discreetly():
        dataset = _read(path, with_pixels=False)
        is_slice = "Rows" in dataset and _frame_count(dataset) == 1 and not _is_mosaic(dataset)
        return str(dataset.get("SeriesInstanceUID") or "") or None if is_slice else None


def patient_id(path: Path) -> str | None:
    """A digest of it, so that no message or file can quote it. None for a damaged file too."""
    with _discreetly(), contextlib.suppress(Exception):  # reading the pixels will report it
        if identity := _read(path, with_pixels=False).get("PatientID"):
            return hashlib.sha256(ascii(identity).encode()).hexdigest()[:16]
    return None


def open_dicom(paths: Sequence[Path]) -> Stored:
    """One file, or the files of one series. Several volumes in one file become channels."""
    with _discreetly():
        datasets = [_read(path, with_pixels=False) for path in paths]
        if not all("Rows" in each and "Columns" in each for each in datasets):
            raise ImageError("It holds no image, or is cut off before it.")
        layouts = {(each.Rows, each.Columns, _channels(each)) for each in datasets}
        if len(layouts) > 1:
            raise ImageError("The slices of this series differ in size.")
        rows, columns, colours = layouts.pop()
        count = sum(map(_frame_count, datasets))
        require_pixels(count * max(rows * columns * colours, 1))  # before a frame is listed
        frames = [
            Frame(path, dataset, number)
            for path, dataset in zip(paths, datasets, strict=True)
            for number in range(_frame_count(dataset))
        ]
        if _is_mosaic(datasets[0]):
            return _open_mosaic(frames[0])
        stack = stacked(frames, is_series=len(paths) > 1)
    depth, volumes = len(stack.slices), len(stack.slices[0])
    space = (depth, rows, columns) if depth > 1 else (rows, columns)

    def decode() -> Array:
        values = _intensities([frame for frames in stack.slices for frame in frames])
        values = values.reshape(depth, volumes, rows, columns, colours).transpose(0, 2, 3, 1, 4)
        return values.reshape(*space, -1)

    return Stored(
        space,
        volumes * colours,
        decode,
        stack.affine,
        voxel_volume=stack.voxel_volume,
        not_a_volume=stack.not_a_volume,
    )


def _is_mosaic(dataset: Any) -> bool:
    return "MOSAIC" in (dataset.get("ImageType") or ())


def _open_mosaic(frame: Frame) -> Stored:
    """Siemens lays the slices of a volume side by side in one picture."""
    from nibabel.nicom.dicomwrappers import wrapper_from_data

    mosaic = wrapper_from_data(frame.dataset)
    if not mosaic.is_mosaic:
        raise ImageError(
            "It is a mosaic of slices, but lacks the private header that says how many there are "
            "and where they lie. Export it again with its private elements, or as single slices."
        )
    rows, columns, count = mosaic.image_shape
    side = math.ceil(math.sqrt(count))
    if (side * rows, side * columns) != (frame.dataset.Rows, frame.dataset.Columns):
        raise ImageError("It is a mosaic whose size does not fit its number of slices.")
    affine = LPS_TO_RAS @ mosaic.affine[:, [2, 0, 1, 3]]

    def decode() -> Array:
        tiles = _intensities([frame]).reshape(side, rows, side, columns).swapaxes(1, 2)
        return tiles.reshape(-1, rows, columns)[:count]

    return Stored((count, rows, columns), 1, decode, affine, voxel_volume=volume_of(affine))


def _read(path: Path, with_pixels: bool) -> Any:
    dataset = pydicom.dcmread(path, stop_before_pixels=not with_pixels, force=True)
    if "TransferSyntaxUID" not in dataset.file_meta:
        is_implicit = dataset.original_encoding[0]
        syntax = uid.ImplicitVRLittleEndian if is_implicit else uid.ExplicitVRLittleEndian
        dataset.file_meta.TransferSyntaxUID = syntax
    return dataset


def _frame_count(dataset: Any) -> int:
    return int(dataset.get("NumberOfFrames") or 1)


def _channels(dataset: Any) -> int:
    has_palette = dataset.get("PhotometricInterpretation") == "PALETTE COLOR"
    return 3 if has_palette else int(dataset.get("SamplesPerPixel") or 1)


def _intensities(frames: list[Frame]) -> Array:
    """Frame × row × column × colour, with any padding masked."""
    pictures, padding, path = [], [], None
    with _discreetly():
        for frame in frames:
            if frame.path != path:
                path, dataset = frame.path, _read(frame.path, with_pixels=True)
                stored = _stored_values(dataset)
                stored = stored.reshape(_frame_count(dataset), dataset.Rows, dataset.Columns, -1)
            values = stored[frame.number]
            if dataset.PhotometricInterpretation == "PALETTE COLOR":
                picture = pixels.apply_color_lut(values[..., 0], dataset)[..., :3]
            else:
                rescale = frame.holder("PixelValueTransformationSequence")
                picture = pixels.apply_rescale(values, rescale)
            pictures.append(picture)
            padding.append(np.broadcast_to(_padding(values, dataset), picture.shape))
    if not any(each.any() for each in padding):
        return np.stack(pictures)
    return np.ma.masked_array(np.stack(pictures), np.stack(padding))


def _padding(stored: Array, dataset: Any) -> Bools:
    """The padding value is one of the stored values, from before the slope and intercept."""
    prefix = {"f4": "Float", "f8": "DoubleFloat"}.get(stored.dtype.str[1:], "")
    ends = [dataset.get(f"{prefix}PixelPadding{name}") for name in ("Value", "RangeLimit")]
    if ends[0] is None or stored.shape[-1] > 1:
        return np.zeros((), bool)
    ends = [end for end in ends if end is not None]
    if not prefix:  # scanners write -2000 as unsigned too, whatever the pixels are
        ends = np.array(ends).astype("i2" if dataset.PixelRepresentation else "u2").tolist()
    if np.isnan(ends[0]):
        return np.asarray(np.isnan(stored))
    return np.asarray((stored >= min(ends)) & (stored <= max(ends)))


def _stored_values(dataset: Any) -> Array:
    syntax = dataset.file_meta.TransferSyntaxUID
    if syntax in _CODECS and _channels(dataset) == 1:
        frames = encaps.generate_frames(dataset.PixelData, number_of_frames=_frame_count(dataset))
        shape, bits = (dataset.Rows, dataset.Columns), dataset.BitsStored
        decode = getattr(imagecodecs, _CODECS[syntax])
        # With `out`, a stream that is larger than the header says is refused.
        values = (
            np.stack(
                [
                    decode(frame, out=np.empty(shape, f"u{dataset.BitsAllocated // 8}"))
                    for frame in frames
                ]
            ).astype(np.int32)
            % 2**bits
        )
        return np.asarray(values - 2**bits * (values >> (bits - 1)) * dataset.PixelRepresentation)
    _require_decoder(syntax)
    return np.asarray(pixels.pixel_array(dataset, allow_excess_frames=False))


def _require_decoder(syntax: Any) -> None:
    try:
        decoder = pixels.get_decoder(syntax)
    except NotImplementedError:
        name = "a private one" if syntax.is_private else syntax.name
        raise ImageError(f"Its compression, {name}, is not supported. Export it without.") from None
    if not decoder.is_available:
        is_jpeg_2000 = syntax in uid.JPEG2000TransferSyntaxes
        packages = "pylibjpeg pylibjpeg-openjpeg" if is_jpeg_2000 else "python-gdcm"
        raise ImageError(f"Its compression, {syntax.name}, needs: pip install {packages}")


@contextlib.contextmanager
def _discreetly() -> Iterator[None]:
    """pydicom's warnings and errors quote the values of elements."""
    with warnings.catch_warnings(action="ignore"):
        try:
            yield
        except (RoitestError, MemoryError):
            raise
        except Exception as error:
            if isinstance(error, OSError) and error.strerror:
                raise
            raise ValueError("an element or the pixel data is incomplete or invalid") from None
