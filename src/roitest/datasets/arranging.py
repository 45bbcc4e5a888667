"""Arranges a scan, and the scans that go with it, as a model takes them. Nothing is resized."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from roitest.arrays import Array, Bools, Shape, long_axes
from roitest.errors import ImageError, OptionError
from roitest.frontend.images import ImageInput
from roitest.io.files import MOST_COLOURS, Scan, naming, require_volume
from roitest.io.stored import scaled
from roitest.limits import require_pixels

# Two grids are the same if no corner is further apart than this many pixels.
_GRID_TOLERANCE = 0.1


def slice_count(space: Shape, axis: int | None, rank: int) -> int | None:
    """None if the scan is tested whole: no axis was named, or it has no more than `rank` axes."""
    if axis is None or len(long_axes(space)) <= rank:
        return None
    if not -len(space) <= axis < len(space):
        raise OptionError(f"It has shape {space}, so there is no axis {axis} to slice along.")
    return space[axis]


def slice_of(scan: Scan, space: Shape, axis: int, index: int) -> Scan:
    """A scan that does not fill `space`, such as a flat mask, serves every slice as it is."""
    if long_axes(scan.space) != long_axes(space):
        return scan
    pixels = scan.pixels.reshape(*space, *scan.pixels.shape[len(scan.space) :])
    axis, affine = axis % len(space), None
    if scan.affine is not None and scan.space == space and len(space) == 3:
        affine = scan.affine[:, [*(each for each in range(3) if each != axis), axis, 3]]
        affine[:, 3] += index * affine[:, 2]
    measured = None if scan.measured is None else np.take(scan.measured.reshape(space), index, axis)
    pixels = np.take(pixels, index, axis)
    return replace(
        scan, pixels=pixels, affine=affine, measured=measured, not_a_volume=None, cut=(axis, index)
    )


def model_image(scan: Scan, model: ImageInput, channel: int | None) -> Array:
    """An array in which `model.fit` cannot mistake the channels."""
    rank = len(model.space)
    if channel is not None and (scan.has_channels or len(long_axes(scan.space)) > rank):
        scan = scan.channel(channel)
    elif channel is not None:
        scan.require_grey_channel(channel)
    axes = long_axes(scan.space)
    # Only in a plain array can one axis too many hold channels.
    is_open = len(axes) == rank + 1 and scan.is_plain_array and not scan.has_channels
    if scan.has_channels and model.channels == 1:
        raise _needs_channel(scan.pixels.shape[-1])
    if len(axes) <= rank:
        if len(axes) > 2:
            require_volume(scan)
        if scan.has_channels:
            space = scan.space if len(scan.space) <= rank else axes
            return model.as_batch(np.moveaxis(scan.pixels.reshape(*space, -1), -1, 0))
        if model.channels not in (1, 3, None):
            raise ImageError(
                f"It is grey, but the model takes {model.channels} channels. If each channel has a "
                "file of its own, name them with `modalities` (--modalities)."
            )
    elif is_open and model.channels == 1 and axes[-1] <= MOST_COLOURS:
        colours = scan.pixels.reshape(axes)  # a picture that was saved as a plain array
        if axes[-1] == 4 and np.ptp(colours[..., 3]) == 0:
            colours = colours[..., :3]
        if not (colours == colours[..., :1]).all():
            raise _needs_channel(axes[-1])
        return colours[..., 0]
    elif len(axes) == rank + 1 and not (is_open and model.channels in (None, axes[0], axes[-1])):
        may_be_channels = is_open and axes[0] <= MOST_COLOURS
        raise OptionError(
            f"It has shape {scan.space}, but the model takes {model.describe()}. Test each slice "
            "with `slices` (--slices AXIS)"
            + (", or pick a channel with `channel` (--channel N)." if may_be_channels else ".")
        )
    return scan.pixels


def _needs_channel(count: int) -> OptionError:
    return OptionError(
        f"It has {count} different channels, but the model takes one. "
        "Choose it with `channel` (--channel N), counting from 0."
    )


def as_channels(scans: Sequence[Scan], names: Sequence[str]) -> Scan:
    """The modalities of one case as one scan, on the grid of the first."""
    first, channels, regridded = scans[0], list[Array](), []
    require_pixels(sum(scan.pixels.size for scan in scans))
    for scan, name in zip(scans, names, strict=True):
        with naming(name):
            scan = on_grid_of(first, scan)
            if long_axes(scan.space) != long_axes(first.space):
                raise ImageError(f"Its shape is {scan.space}, but {names[0]} has {first.space}.")
            pixels = scan.pixels.reshape(*first.space, -1)
            if pixels.any() and any(np.array_equal(pixels, each) for each in channels):
                raise ImageError("It is a copy of another modality, so they share their noise.")
        channels.append(pixels)
        regridded.append(scan)
    pixels = np.concatenate(channels, axis=-1)
    return replace(first, pixels=pixels, has_channels=True, measured=measured_in_all(regridded))


def measured_in_all(scans: Sequence[Scan]) -> Bools | None:
    """Of scans on one grid. None if none has padding."""
    marks = [scan.measured.reshape(scans[0].space) for scan in scans if scan.measured is not None]
    return np.all(marks, axis=0) if marks else None


def on_grid_of(scan: Scan, other: Scan) -> Scan:
    """`other` with its axes turned and flipped to match, if both say where their pixels lie."""
    if scan.affine is None or other.affine is None or np.array_equal(scan.affine, other.affine):
        return other
    is_same_size = long_axes(other.space) == long_axes(scan.space)
    if (
        other.unit is None
        and scan.unit not in (None, 1)
        and is_same_size
        and np.allclose(scan.affine, scaled(other.affine, scan.unit or 1))
    ):
        return replace(other, affine=scan.affine)  # saved with the scan's affine, but not its unit
    from nibabel import orientations

    space = (*other.space, 1, 1)[:3]
    try:
        turn = orientations.ornt_transform(
            *map(orientations.io_orientation, (other.affine, scan.affine))
        )
        moved = np.linalg.solve(scan.affine, other.affine @ orientations.inv_ornt_aff(turn, space))
    except ValueError:
        raise ImageError("Its affine, or the scan's, is not valid.") from None
    pixels = orientations.apply_orientation(other.pixels.reshape(*space, -1), turn)
    extent = [*(length - 1 for length in pixels.shape[:3]), 1]
    is_same_shape = pixels.shape[:3] == (*scan.space, 1, 1)[:3]
    if not is_same_shape or (np.abs(moved - np.eye(4)) @ extent).max() > _GRID_TOLERANCE:
        raise ImageError(
            "It does not lie on the scan's grid: their shapes or affines differ. "
            "Save it with the scan's affine if its pixels do correspond."
        )
    pixels = pixels.reshape(*scan.space, -1)
    pixels, measured = pixels if other.has_channels else pixels[..., 0], other.measured
    if measured is not None:
        measured = orientations.apply_orientation(measured.reshape(space), turn).reshape(scan.space)
    return replace(other, pixels=pixels, affine=scan.affine, measured=measured)
