"""DICOM files and series. No message here quotes an element, as it might identify a patient."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import imagecodecs
import numpy as np
import pydicom
from pydicom import encaps, pixels, uid

from roitest.arrays import Array, Floats
from roitest.errors import ImageError, RoitestError
from roitest.io.stored import Stored
from roitest.limits import require_pixels

# Positions are written with few decimals. A missing slice is off by a half or more.
_SPACING_TOLERANCE = 0.05
# Archives often use these, and pydicom has no decoder of its own for them.
_CODECS = {
    uid.JPEGLossless: "jpeg8_decode",
    uid.JPEGLosslessSV1: "jpeg8_decode",
    uid.JPEGExtended12Bit: "jpeg8_decode",
    uid.JPEGLSLossless: "jpegls_decode",
    uid.JPEGLSNearLossless: "jpegls_decode",
}
_LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])


class _Frame(NamedTuple):
    path: Path
    dataset: Any
    number: int

    def holder(self, group: str) -> Any:
        """Where this frame's elements of a group are: enhanced files nest them."""
        own = self.dataset.get("PerFrameFunctionalGroupsSequence", [])[self.number :][:1]
        for groups in (*own, *self.dataset.get("SharedFunctionalGroupsSequence", [])):
            if groups.get(group):
                return groups.get(group)[0]
        return self.dataset

    def placement(self) -> Floats | None:
        """Rows: the step to the next row, the step to the next column, the first pixel."""
        position = self.holder("PlanePositionSequence").get("ImagePositionPatient")
        cosines = self.holder("PlaneOrientationSequence").get("ImageOrientationPatient")
        spacing = self.holder("PixelMeasuresSequence").get("PixelSpacing")
        if not (position and cosines and spacing):
            return None
        along_row, along_column = np.array(cosines, float).reshape(2, 3)
        return np.array([along_column * spacing[0], along_row * spacing[1], position], float)


def series_of(path: Path) -> str | None:
    """What the slices of one series share; None for a file that stands alone."""
    with _discreetly():
        dataset = _read(path, with_pixels=False)
        is_slice = "Rows" in dataset and _frame_count(dataset) == 1
        return str(dataset.get("SeriesInstanceUID") or "") or None if is_slice else None


def open_dicom(paths: Sequence[Path]) -> Stored:
    """One file, or the files of one series."""
    with _discreetly():
        datasets = [_read(path, with_pixels=False) for path in paths]
        if not all("Rows" in each and "Columns" in each for each in datasets):
            raise ImageError("It holds no image, or is cut off before it.")
        layouts = {(each.Rows, each.Columns, _channels(each)) for each in datasets}
        if len(layouts) > 1:
            raise ImageError("The slices of this series differ in size.")
        rows, columns, channels = layouts.pop()
        count = sum(map(_frame_count, datasets))
        require_pixels(count * max(rows * columns * channels, 1))  # before a frame is listed
        frames = [
            _Frame(path, dataset, number)
            for path, dataset in zip(paths, datasets, strict=True)
            for number in range(_frame_count(dataset))
        ]
        frames = _in_order(frames) if len(paths) > 1 else frames
        affine = _affine(frames)
    space = (count, rows, columns) if count > 1 else (rows, columns)

    def decode() -> Array:
        with _discreetly():
            return np.stack(list(_intensities(frames))).reshape(*space, channels)

    return Stored(space, channels, decode, affine)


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


def _intensities(frames: list[_Frame]) -> Iterator[Array]:
    for frame in frames:
        if frame.number == 0:
            dataset = _read(frame.path, with_pixels=True)
            stored = _stored_values(dataset)
            stored = stored.reshape(_frame_count(dataset), dataset.Rows, dataset.Columns, -1)
        values = stored[frame.number]
        if dataset.PhotometricInterpretation == "PALETTE COLOR":
            yield pixels.apply_color_lut(values[..., 0], dataset)[..., :3]
        else:
            yield pixels.apply_rescale(values, frame.holder("PixelValueTransformationSequence"))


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
    if not pixels.get_decoder(syntax).is_available:
        raise ImageError(f"Its compression, {syntax.name}, needs: pip install python-gdcm")
    return np.asarray(pixels.pixel_array(dataset, allow_excess_frames=False))


def _in_order(frames: list[_Frame]) -> list[_Frame]:
    """Along the normal of the slices, or by instance number if they have no positions."""
    placements = _placements(frames)
    if placements is None:
        keys = [int(frame.dataset.get("InstanceNumber") or 0) for frame in frames]
        steps = np.diff(sorted(keys))
        if not (steps == 1).all():
            raise ImageError("The slices have neither positions nor consecutive instance numbers.")
    else:
        keys = list(placements[:, 2] @ _normal(placements[0]))
    frames = [frames[index] for index in np.argsort(keys)]
    if placements is not None and _affine(frames) is None:
        raise ImageError(
            "The slices of this series are not parallel and evenly spaced: one is missing or "
            "repeated, or the series has several echoes or times."
        )
    return frames


def _placements(frames: list[_Frame]) -> Floats | None:
    placements = [frame.placement() for frame in frames]
    return None if any(each is None for each in placements) else np.array(placements)


def _normal(placement: Floats) -> Floats:
    normal = np.cross(placement[1], placement[0])
    return np.asarray(normal / np.linalg.norm(normal))


def _affine(frames: list[_Frame]) -> Floats | None:
    """None unless the frames lie on one regular grid."""
    placements = _placements(frames)
    if placements is None:
        return None
    down, across, origin = placements[0]
    axes = [down, across, _normal(placements[0])]
    if len(frames) > 1:
        steps = np.diff(placements[:, 2], axis=0)
        axes = [steps.mean(axis=0), down, across]
        is_even = np.abs(steps - axes[0]).max() < _SPACING_TOLERANCE * np.linalg.norm(axes[0])
        if not (is_even and np.allclose(placements[:, :2], [down, across], atol=1e-3)):
            return None
    affine = np.eye(4)
    affine[:3] = np.column_stack([*axes, origin])
    return _LPS_TO_RAS @ affine if np.isfinite(affine).all() else None


@contextmanager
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
