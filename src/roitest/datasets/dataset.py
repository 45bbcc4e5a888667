"""A study's files as samples: each a scan or a slice, with its masks, maps and references."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from roitest.arrays import Array, long_axes
from roitest.caching import RecentItems
from roitest.controls.pipeline import Pipeline
from roitest.datasets.arranging import (
    as_channels,
    measured_in_all,
    model_image,
    on_grid_of,
    slice_count,
    slice_of,
)
from roitest.datasets.cases import Case, PathLike, as_paths, find_cases
from roitest.datasets.modalities import Joiner, as_modalities
from roitest.datasets.names import modality_key
from roitest.datasets.partners import Search
from roitest.errors import ImageError, OptionError, RoitestError
from roitest.frontend.images import ImageInput
from roitest.frontend.predictions import Prediction
from roitest.frontend.sources import Source
from roitest.hypotheses.contrasts import Reference
from roitest.inference.analysis import method_of
from roitest.inference.gaps import filled, within, without_dust
from roitest.inference.specification import Record, Specification
from roitest.io.files import Scan, naming, open_source, read_source, require_volume
from roitest.io.sources import Source as Files

Places = list[tuple[str, PathLike]]
"""Where the files of each role lie: mask, sigma, template, reference, repeat or prediction."""

# These are scans like the tested one, and are read as it is.
_SCANS = ("scan", "reference", "repeat")


def take_places(spec: Specification, reference: Any) -> tuple[Specification, Places]:
    """Part the settings that name files from those that hold for every scan."""
    places: Places = [("reference", place) for place in as_paths(reference)]
    if places and spec.comparison.references() is None:
        spec = replace(spec, contrast=Reference(None, contrast=spec.contrast))
    method_of(spec)  # while the options that it refuses are still there
    for role in ("mask", "sigma", "template"):
        if isinstance(place := getattr(spec, role), str | os.PathLike) and place != "estimate":
            nothing: dict[str, Any] = {role: None}
            spec, places = replace(spec, **nothing), [*places, (role, place)]
    return spec, places


def prediction_places(source: Source) -> Places:
    if not isinstance(source, Prediction):
        return []
    if isinstance(source.values, list | tuple):
        raise OptionError('The predictions of files are files too: Prediction("folder").')
    return [] if source.place is None else [("prediction", source.place)]


class Sample(NamedTuple):
    case: Case
    slice: int | None = None
    fingerprint: str | None = None
    """Of the case's files, if something will be stored under it."""


@dataclass(frozen=True)
class Reader:
    """How files become the arrays that `layout` takes. Workers each get a copy."""

    layout: ImageInput | None
    """None takes them as they are stored."""
    channel: int | None = None
    slices: int | None = None
    key: str | None = None
    modalities: str | Sequence[str] | None = None
    """The files of a case that become its channels, by the ends of their names."""
    join_series: bool = True
    """Without a layout: take a DICOM series as one volume."""
    _volumes: RecentItems = field(default_factory=lambda: RecentItems(capacity=1), compare=False)

    def find(
        self, images: Any, places: Places, skip: Callable[[Path], bool] = lambda folder: False
    ) -> list[Sample]:
        """One for each scan or slice. It reads only headers."""
        rank = 2 if self.layout is None else len(self.layout.space)
        has_volumes = self.join_series if self.layout is None else rank > 2
        samples = []
        search = Search(has_volumes or self.slices is not None, self._joiner())
        for case in find_cases(as_paths(images), places, search, skip):
            count = None
            if self.slices is not None and case.problem is None:
                try:
                    stored = open_source(case.scan, self.key)[1]
                    with naming(case.scan.name):
                        count = slice_count(stored.space, self.slices, rank)
                        if count and self.slices % len(stored.space):
                            require_volume(stored)
                except RoitestError as error:
                    case, count = case._replace(problem=str(error)), None
            samples += [Sample(case, index) for index in range(count)] if count else [Sample(case)]
        return samples

    def scans(self, sample: Sample) -> list[Scan]:
        """The scan, then its partners on its grid."""
        if sample.case.problem is not None:
            raise ImageError(sample.case.problem)
        if sample.slice is None or self.slices is None:
            return self._read(sample)
        # A volume's slices come one after another.
        volumes = self._volumes.get((sample.case, sample.fingerprint), lambda: self._try(sample))
        if isinstance(volumes, str):
            raise ImageError(volumes)
        return [slice_of(each, volumes[0].space, self.slices, sample.slice) for each in volumes]

    def arrays(self, sample: Sample, scans: list[Scan] | None = None) -> dict[str, list[Array]]:
        """By role, the scan's being "scan". Give the sample's `scans` if they are read already."""
        arrays: dict[str, list[Array]] = {}
        scans, case = scans or self.scans(sample), sample.case
        for (role, source), scan in zip((("scan", case.scan), *case.partners), scans, strict=True):
            with naming(source.name):
                values = self._arranged(role, scan)
                if role in _SCANS[1:]:
                    if long_axes(values.shape) != long_axes(arrays["scan"][0].shape):
                        raise ImageError(f"Its shape is {scan.space}, not {scans[0].space}.")
                    values = values.reshape(arrays["scan"][0].shape)
            arrays.setdefault(role, []).append(values)
        roles = ("scan", *(role for role, _ in case.partners))
        alike = [scan for role, scan in zip(roles, scans, strict=True) if role in _SCANS]
        if (measured := measured_in_all(alike)) is not None:
            with naming(case.scan.name):
                arrays["mask"] = [within(arrays.get("mask", [None])[0], measured)]
        return _without_gaps(arrays) if "mask" in arrays else arrays

    def record(self, sample: Sample) -> Record:
        arrays = self.arrays(sample, scans := self.scans(sample))
        references = np.stack(arrays.pop("reference")) if "reference" in arrays else None
        others: dict[str, Any] = {role: each for role, (each,) in arrays.items()}
        record = Record(others.pop("scan"), references=references, **others)
        case = sample.case
        return record._replace(patient=case.owner, stratum=case.stratum, grid=scans[0].grid)

    def pipeline(self) -> Pipeline:
        """What controls must agree with."""
        channel = None if self.channel is None else str(self.channel)
        modalities = ",".join(map(modality_key, as_modalities(self.modalities) or ()))
        return Pipeline(channel=channel, modalities=modalities or None)

    def _joiner(self) -> Joiner:
        modalities = as_modalities(self.modalities)
        if self.layout is None:
            return Joiner(modalities, channels=None, rank=3)
        rank = len(self.layout.space) + (self.slices is not None)
        return Joiner(modalities, self.layout.channels, rank)

    def _arranged(self, role: str, scan: Scan) -> Array:
        if role == "mask":
            mask = scan.pixels.max(axis=-1) if scan.has_channels else scan.pixels
            return np.asarray(without_dust(mask))
        if role == "prediction":
            if scan.has_channels and scan.pixels.dtype == np.uint8 and scan.pixels.shape[-1] == 3:
                raise ImageError(
                    "It is a colour picture, which does not say what each colour stands for. Save "
                    "the labels as grey values, without a palette."
                )
            return scan.pixels
        if role not in _SCANS and self.channel is not None:  # a grey map serves any channel
            scan = replace(scan, grey_channels=self.channel + 1)
        if self.layout is None:
            require_volume(scan)
            return (scan if self.channel is None else scan.channel(self.channel)).pixels
        is_plain_map = role not in _SCANS and not scan.has_channels and self.channel is None
        return scan.pixels if is_plain_map else model_image(scan, self.layout, self.channel)

    def _try(self, sample: Sample) -> list[Scan] | str:
        """Or the message, so that a damaged volume is not decoded again for each slice."""
        try:
            return self._read(sample)
        except ImageError as error:
            return str(error)

    def _read(self, sample: Sample) -> list[Scan]:
        case = sample.case
        scans = [_read_parts(case.scan, self.key)]
        for role, source in case.partners:
            other = _read_parts(source, self.key if role in _SCANS else None)
            with naming(source.name):
                if role == "mask" and not other.pixels.any():
                    raise ImageError("The mask is zero everywhere.")
                scans.append(on_grid_of(scans[0], other))
        if sample.fingerprint is not None and sample.fingerprint != case.fingerprint():
            raise ImageError(f"{case.scan.name}: It changed while it was being tested.")
        return scans


def _without_gaps(arrays: dict[str, list[Array]]) -> dict[str, list[Array]]:
    """Outside the mask, NaN becomes 0; in a map of the noise, which must be positive, 1."""
    (mask,) = arrays["mask"]
    return {
        role: [filled(values, mask, float(role == "sigma")) for values in each]
        for role, each in arrays.items()
    }


def _read_parts(source: Files, key: str | None) -> Scan:
    if len(source.parts) < 2:
        return read_source(source, key)
    scans = [read_source(part, key) for part in source.parts]
    return as_channels(scans, [part.name for part in source.parts])


@dataclass(frozen=True)
class LazyList(Sequence[Any]):
    """Reads each item when it is asked for, so that they need not all fit in memory."""

    items: Sequence[Any]
    read: Callable[[Any], Any]

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, index: Any) -> Any:
        return self.read(self.items[index])


def is_blank(sample: Sample, record: Record) -> bool:
    """A slice that its mask leaves nothing of."""
    return sample.slice is not None and record.mask is not None and not np.any(record.mask)


def require_apart(samples: Iterable[Sample], *outputs: Path) -> None:
    """No output may be an input, or a folder that holds one."""
    existing = [path.resolve() for path in outputs if path.exists()]
    for case in dict.fromkeys(sample.case for sample in samples) if existing else ():
        for source in (case.scan, *(source for _, source in case.partners)):
            for path in existing:
                if any(file.resolve().is_relative_to(path) for file in source.files):
                    raise OptionError(f"{source.name} is an input, so nothing can go to {path}.")
