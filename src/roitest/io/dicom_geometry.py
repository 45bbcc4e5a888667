"""Where the frames of a DICOM file or series lie, and how they stack into volumes."""

from __future__ import annotations

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from roitest.arrays import Floats
from roitest.errors import ImageError
from roitest.io.stored import LPS_TO_RAS, volume_of

# Positions are written with few decimals. A missing slice is off by a half or more.
_SPACING_TOLERANCE = 0.05
_SAME_POSITION = 1e-3
"""In millimetres."""
_UNEVEN = (
    "The slices are not parallel and evenly spaced: one is missing or repeated, their spacing "
    "changes, or there are several echoes or times."
)


class Frame(NamedTuple):
    path: Path
    dataset: Any
    number: int

    def holder(self, group: str) -> Any:
        """Where this frame's elements of a group are: enhanced files nest them."""
        own = self.dataset.get("PerFrameFunctionalGroupsSequence", [])
        shared = self.dataset.get("SharedFunctionalGroupsSequence", [])
        for groups in (*([own[self.number]] if self.number < len(own) else []), *shared):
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
        placement = np.array([along_column * spacing[0], along_row * spacing[1], position], float)
        if self.number and self.holder("PlanePositionSequence") is self.dataset:
            # The position is the first frame's. Only dose grids say where the others lie.
            if not (offsets := self.dataset.get("GridFrameOffsetVector")):
                return None
            placement[2] += float(offsets[self.number] - offsets[0]) * _normal(placement)
        return placement if np.isfinite([*placement, _normal(placement)]).all() else None

    def thickness(self) -> float | None:
        """The depth that this slice stands for in its series."""
        measures = self.holder("PixelMeasuresSequence")
        depth = measures.get("SpacingBetweenSlices") or measures.get("SliceThickness")
        return abs(float(depth)) if depth else None

    def moment(self) -> tuple[int, ...]:
        """Orders the frames that share a position."""
        content = self.holder("FrameContentSequence")
        indices = np.ravel(content.get("DimensionIndexValues") or [])
        return (int(content.get("TemporalPositionIndex") or 0), *map(int, indices))


class Stack(NamedTuple):
    slices: list[list[Frame]]
    """For each position, the frame of each volume."""
    affine: Floats | None = None
    voxel_volume: float | None = None
    not_a_volume: str | None = None


def stacked(frames: list[Frame], is_series: bool) -> Stack:
    """Along the normal of the slices, or else by instance number, or as the file has them."""
    found = [frame.placement() for frame in frames]
    if any(each is None for each in found):
        return Stack([[frame] for frame in (_by_number(frames) if is_series else frames)])
    placements = np.array(found)
    if len(frames) == 1:
        return _single(frames[0], placements[0])
    is_parallel = np.allclose(placements[:, :2], placements[0, :2], atol=1e-3)
    depths = placements[:, 2] @ _normal(placements[0])
    order = np.argsort(depths, kind="stable")
    groups = np.split(order, np.flatnonzero(np.diff(depths[order]) > _SAME_POSITION) + 1)
    counts = {len(group) for group in groups}
    # Only within one file are repeats known to belong together.
    has_volumes = len(groups) > 1 and len(counts) == 1 and (counts == {1} or not is_series)
    if is_parallel and has_volumes:
        corners = placements[np.array(groups), 2]
        affine = _regular_grid(corners, placements[0])
        if affine is not None:
            slices = [sorted((frames[i] for i in sorted(g)), key=Frame.moment) for g in groups]
            return Stack(slices, affine, volume_of(affine))
    return Stack([[frames[index]] for index in order], not_a_volume=_UNEVEN)


def _by_number(frames: list[Frame]) -> list[Frame]:
    numbers = [int(frame.dataset.get("InstanceNumber") or 0) for frame in frames]
    if not (np.diff(sorted(numbers)) == 1).all():
        raise ImageError("The slices have neither positions nor consecutive instance numbers.")
    return [frames[index] for index in np.argsort(numbers)]


def _single(frame: Frame, placement: Floats) -> Stack:
    down, across, origin = placement
    thickness = frame.thickness()
    affine = _affine(down, across, _normal(placement) * (thickness or 1.0), origin)
    return Stack([[frame]], affine, volume_of(affine) if thickness else None)


def _regular_grid(corners: Floats, placement: Floats) -> Floats | None:
    """`corners` has the first pixel of each slice of each volume. None unless they are even."""
    step = (corners[-1, 0] - corners[0, 0]) / (len(corners) - 1)
    expected = corners[0, 0] + np.arange(len(corners))[:, None, None] * step
    # Steps that are each nearly right could still add up to a slice in the wrong place.
    errors = (np.diff(corners, axis=0) - step, (corners - expected) / 4)
    if max(np.abs(each).max() for each in errors) >= _SPACING_TOLERANCE * np.linalg.norm(step):
        return None
    return _affine(step, placement[0], placement[1], corners[0, 0])


def _normal(placement: Floats) -> Floats:
    normal = np.cross(placement[1], placement[0])
    return np.asarray(normal / np.linalg.norm(normal))


def _affine(*columns: Floats) -> Floats:
    return np.asarray(LPS_TO_RAS @ np.vstack([np.column_stack(columns), [0, 0, 0, 1]]))
