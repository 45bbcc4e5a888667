"""The plain values of a test's result, which is all that drawing and printing need."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

import numpy as np

from roitest.arrays import Bools, Floats, Interval
from roitest.grids import Grid
from roitest.regions import Region

Status: TypeAlias = Literal["ok", "no_region", "incomplete"]


def _nowhere() -> Floats:
    return np.empty((0, 2))


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Finding:
    status: Status = "no_region"
    """With "no_region" (empty or full) the numbers are NaN; "incomplete" has wide bounds."""
    pvalue: float = math.nan
    """The upper bound, so it is valid even when incomplete."""
    log_pvalue: float = math.nan
    """Its natural logarithm, which does not underflow."""
    pvalue_bounds: Interval = (math.nan, math.nan)
    naive_pvalue: float = math.nan
    """Ignores the selection, so it is not valid. For comparison only."""
    statistic: float = math.nan
    standard_error: float = math.nan
    extent: Region
    """`region`, as a box around it and the pixels within."""
    truncation: Floats = field(default_factory=_nowhere)
    """k × 2, in the statistic's units: gives the same region. Of a lattice, at its points."""
    undecided: Floats = field(default_factory=_nowhere)
    """k × 2: not decided, and counted in the bounds. All else is proven to give another region."""
    image: Floats
    """The channels × space pixels that were tested."""
    method: str
    alternative: str
    search: str | None = None
    """How the truncation set was found, if it was: "engine" or "lattice"."""
    passes: int = 0
    """What that took: the engine's passes over all or part of the network, or forward passes."""
    connected_pvalue: float | None = None
    """The hybrid's conditional part, unless the other part made the search needless."""
    simultaneous_pvalue: float | None = None
    unconditional_share: float = 0.0
    """The share of the level that is spent on all scans, not only on those with a region."""
    null_value: float = 0.0
    noise: str | None = None
    """The noise that was really used, in words."""
    approximate: bool = False
    """Some of the noise model came from this image, so the p-value is not exact."""
    seed: int | None = None
    """Of "split": pass it as `rng` to repeat the test."""
    dice: float | None = None
    """Of "split": the overlap of the tested region with that of the unperturbed image."""
    permutation_pvalue: float | None = None
    """If asked for. It is not valid in general: for comparison only."""
    pvalue_given_region: float | None = None
    """Against controls: among the clear scans that have a region, where `pvalue` is among all."""
    score: float | None = None
    """Against controls: the strength that was ranked."""
    control_patients: int | None = None
    control_scores: Floats | None = None
    """Of the scans that it was ranked among; minus infinity for one with no region."""
    control_weights: Floats | None = None
    """Of those scans. Each patient's add up to one."""
    grid: Grid | None = None
    """Of the file that the image came from."""
    notes: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for array in (self.extent.inside, self.truncation, self.undecided, self.image):
            array.setflags(write=False)

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self.__post_init__()

    @property
    def region_size(self) -> int:
        return self.extent.size

    @property
    def region(self) -> Bools:
        """In the image's spatial shape."""
        return self.extent.dense()

    @property
    def volume_mm3(self) -> float | None:
        """None unless the scan's file gives the size of its voxels."""
        voxel = self.grid and self.grid.voxel_volume
        return voxel * self.region_size if voxel else None

    @property
    def centre_voxel(self) -> list[float] | None:
        """The region's mean index along each axis of the array; of a slice, in its volume."""
        centre = self._centre()
        return self.grid.in_volume(centre) if self.grid and centre else centre

    @property
    def centre_world(self) -> list[float] | None:
        """In millimetres right, anterior and superior, if the scan's file says where it lies."""
        centre = self._centre()
        position = self.grid.position(centre) if self.grid and centre else None
        return None if position is None else list(position.tolist())

    def _centre(self) -> list[float] | None:
        if not self.region_size:
            return None
        centre: list[float] = self.extent.centre().tolist()
        return self.grid.index_of(centre, self.extent.space) if self.grid else centre
