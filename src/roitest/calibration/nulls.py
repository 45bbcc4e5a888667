"""Where images with nothing in them come from: a simulation, or the user's clear scans."""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from roitest.arrays import Bools, Shape
from roitest.datasets.dataset import LazyList, Places, Reader, Sample, is_blank
from roitest.errors import NoiseError, OptionError
from roitest.frontend.predictions import Prediction
from roitest.frontend.sources import Source
from roitest.hypotheses.contrasts import Reference
from roitest.inference.analysis import Analysis
from roitest.inference.noise_in_use import given_noises, is_estimated
from roitest.inference.specification import Record, Specification
from roitest.inference.statistic import Statistic
from roitest.io.files import read_array
from roitest.limits import require_pixels
from roitest.requirements import is_number, require_count
from roitest.stats.noise import NoiseModel


class ClearScan(NamedTuple):
    name: str
    record: Record
    changes: Mapping[str, Any]
    """To the specification, for this scan."""


def clear_scans(
    source: Source,
    scans: Sequence[Any],
    per_scan: Mapping[str, Sequence[Any]],
    patients: Sequence[Hashable] | None = None,
) -> LazyList:
    if isinstance(source, Prediction) and source.place is not None:
        raise OptionError("The predictions of arrays are arrays too: Prediction([first, ...]).")
    predictions = source.values if isinstance(source, Prediction) else [None] * len(scans)
    for name, values in {**per_scan, "the Prediction's values": predictions}.items():
        if len(values) != len(scans):
            raise OptionError(f"There are {len(scans)} scans, but {len(values)} of `{name}`.")

    def scan(index: int) -> ClearScan:
        changes = {name: values[index] for name, values in per_scan.items()}
        patient = None if patients is None else patients[index]
        record = Record(scans[index], prediction=predictions[index], patient=patient)
        return ClearScan(f"Scan {index + 1}", record, changes)

    return LazyList(range(len(scans)), scan)


def clear_files(reader: Reader, samples: list[Sample]) -> tuple[LazyList, list[str] | None]:
    """The scans, and their patients if any is known or a volume has several slices."""
    if reader.slices is not None:
        samples = [sample for sample in samples if not is_blank(sample, reader.record(sample))]
    patients = [sample.case.owner for sample in samples]
    is_grouped = any(sample.case.patient for sample in samples) or len(set(patients)) < len(samples)
    scans = LazyList(samples, lambda each: ClearScan(each.case.scan.name, reader.record(each), {}))
    return scans, patients if is_grouped else None


def with_files(spec: Specification, places: Places) -> Specification:
    """With no scans to pair them with, each place is one file."""
    arrays: dict[str, Any] = {role: read_array(at) for role, at in places if role != "reference"}
    if places and (given := spec.comparison.references()) is not None:
        scans = [read_array(at) for role, at in places if role == "reference"]
        arrays["contrast"] = Reference(scans, contrast=given.contrast, sigma=given.sigma)
    return replace(spec, **arrays)


class Simulation:
    """A fixed mean plus noise. References are drawn afresh too, since their noise counts."""

    def __init__(
        self, analysis: Analysis, shape: Shape | None, background: Any, noise: Any
    ) -> None:
        spec = analysis.spec
        if spec.null_value and background is None:
            raise OptionError("A flat image does not meet this `null_value`. Give a `background`.")
        if noise is not None:
            sigma, covariance = (None, noise) if isinstance(noise, NoiseModel) else (noise, None)
            spec = replace(spec, sigma=sigma, covariance=covariance)
        example = np.random.default_rng(0).random(_given_shape(analysis, shape, background))
        subject = Analysis(analysis.source, spec).subject(Record(example))
        statistic, self._frame = Statistic(subject), subject.frame
        if is_estimated(spec.sigma):
            raise NoiseError("Say what noise to simulate with `noise` (--true-sigma).")
        own, of_references = given_noises(subject, spec.sigma)
        self._noises = [own] + [of_references] * len(statistic.references)
        mean = statistic.expected
        mean = mean if background is None else self._frame.fit_mean(background, "The background")
        self._mean = np.broadcast_to(0.0 if mean is None else mean, self._frame.pixels.shape)

    def draw(self, rng: np.random.Generator) -> Record:
        draws = (noise.draw(rng, self._mean.shape) for noise in self._noises[::-1])
        *references, image = (self._frame.as_given(self._mean + draw) for draw in draws)
        return Record(image, references=references or None)


def _given_shape(analysis: Analysis, shape: Shape | None, background: Any) -> Shape:
    """The shape in which the user would pass an image."""
    spec, layout = analysis.spec, analysis.source.input
    if shape is None:
        maps: tuple[Any, ...] = (background, spec.template, spec.mask, spec.sigma)
        shape = next((np.shape(each) for each in maps if np.ndim(each) > 1), None)
    if shape is None and layout is not None and None not in layout.space:
        shape = tuple(length or 0 for length in layout.space)
    if shape is None:
        raise OptionError("Give clear scans, or the `shape` (--shape) of the images to simulate.")
    if is_number(shape):
        raise OptionError(f"`shape` needs a length for each axis, such as ({shape}, {shape}).")
    for length in shape:
        require_count("shape", length, least=1)
    require_pixels(math.prod(shape))
    if layout is not None and len(shape) == len(layout.space):
        return layout.batch_shape((layout.channels or 1, *shape))
    return tuple(shape)


def ball(space: Shape, mask: Bools | None, radius: float | None, rng: np.random.Generator) -> Bools:
    """A round lesion at a random place; wholly within the image and the mask, if it fits."""
    from scipy import ndimage

    radius = min((n for n in space if n > 1), default=1) / 6 if radius is None else radius
    allowed = np.ones(space, bool) if mask is None else mask
    edges = [(0, 0) if length == 1 else (1, 1) for length in space]
    inner = tuple(slice(pad, pad + length) for (pad, _), length in zip(edges, space, strict=True))
    depth = ndimage.distance_transform_edt(np.pad(allowed, edges))[inner]
    places = np.flatnonzero(depth > radius if depth.max() > radius else depth == depth.max())
    centre = np.unravel_index(rng.choice(places), space)
    offsets = zip(np.indices(space, sparse=True), centre, strict=True)
    return np.asarray(allowed & (sum((axis - at) ** 2 for axis, at in offsets) <= radius**2))
