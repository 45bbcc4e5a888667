"""`fit_controls`: runs a pipeline on clear scans, and keeps what it scored."""

from __future__ import annotations

import os
import warnings
from collections.abc import Hashable, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from roitest.calibration.nulls import ClearScan, clear_scans
from roitest.controls.pipeline import Pipeline
from roitest.controls.ranking import why_too_few
from roitest.controls.table import Controls, Patterns, Scored
from roitest.datasets.dataset import Reader, Sample, is_blank, prediction_places, take_places
from roitest.datasets.patients import is_table, with_patients
from roitest.drawing.wording import LEVEL
from roitest.errors import OptionError
from roitest.frontend.sources import Source
from roitest.hypotheses.selections import Selection
from roitest.inference.scoring import Scoring, pipeline_of
from roitest.inference.selector import as_source
from roitest.inference.specification import ScoreFunction, Specification
from roitest.inference.subject import Subject
from roitest.io.files import naming
from roitest.parallel.pools import open_pool
from roitest.parallel.progress import progress_bar

_MISSING = ("None", "nan", "<NA>")


def fit_controls(
    model: Any,
    scans: Any,
    *,
    groups: Iterable[Hashable] | str | None = None,
    strata: Iterable[Hashable] | str | None = None,
    select: Selection | None = None,
    mask: Any = None,
    score: ScoreFunction | None = None,
    per_scan: Mapping[str, Sequence[Any]] | None = None,
    channel: int | None = None,
    slices: int | None = None,
    key: str | None = None,
    modalities: Sequence[str] | None = None,
    workers: int | None = 0,
    progress: bool | None = None,
) -> Controls:
    """Score clear scans, so that a finding can be ranked among them with `controls=`.

    Args:
        model: As for `region_test`. A `Prediction` holds an array for each scan, or a place.
        scans: Scans with nothing to find, which the model was not trained on: images, or else
            files, folders and patterns as for `cohort_test`.
        groups: The patient of each scan; by default each scan is one. For files, it may also be
            a regular expression, as `cohort_test`'s `patient`, and has the same default.
        strata: The same for each scan's scanner or site. A scan is ranked within its own.
        select, mask: As they will be in the tests. Images may have a list of masks.
        score: A function of an image, a region and the score map, which is higher for a stronger
            finding. By default, the region's highest score.
        per_scan: For images that each have a mask: `{"mask": masks}`.
        channel, slices, key, modalities: For files, as for `cohort_test`.
        workers: How many processes; 0 works in this one, and None starts one for each core.
        progress: Show a bar. By default, only on a terminal.

    Returns:
        The `Controls`, with the numbers of their `scans` and `patients`.

    Examples:
        >>> from roitest import demo
        >>> controls = roitest.fit_controls(demo.NETWORK, map(demo.anatomy_image, range(39)))
        >>> roitest.region_test(demo.NETWORK, demo.patient_image(), controls=controls).pvalue
        0.025
    """
    source = as_source(model, needs_proof=False)
    spec = Specification(select=select, mask=mask, score=score, progress=progress)
    reader = Reader(source.input, channel, slices, key, modalities)
    scans = [scans] if _is_path(scans) else _listed(scans, "scans")
    if len(scans) and _is_path(scans[0]):
        if per_scan:
            raise OptionError("`per_scan` is for images. For files, `mask` may name a folder.")
        spec, places = take_places(spec, reference=None)
        samples = reader.find(scans, places + prediction_places(source))
        return Fit(source, spec, reader).on_files(samples, groups, strata, workers)
    if (channel, slices, key, modalities) != (None,) * 4:
        raise OptionError("`channel`, `slices`, `key` and `modalities` are for files only.")
    if isinstance(mask, list | tuple) and len(mask) == len(scans) and np.ndim(mask[0]) > 1:
        spec, per_scan = replace(spec, mask=None), {"mask": mask, **(per_scan or {})}
    if set(per_scan or ()) - {"mask"}:
        raise OptionError('Of `per_scan`, controls take only "mask".')
    names: list[Hashable] = [f"scan {index + 1}" for index in range(len(scans))]
    patients = names if groups is None else _one_each(groups, len(scans), "groups")
    sites = None if strata is None else _one_each(strata, len(scans), "strata")
    tasks = clear_scans(source, scans, per_scan or {})
    return Fit(source, spec, reader).on(tasks, patients, sites, Patterns(), workers)


def _is_path(given: Any) -> bool:
    return isinstance(given, str | os.PathLike)


def _listed(given: Any, name: str) -> Any:
    """What can be indexed is left so, since it may read its items only when asked."""
    if isinstance(given, str | Mapping | Set) or not (
        isinstance(given, Iterable) or hasattr(given, "__len__")
    ):
        raise OptionError(f"`{name}` must be a list, with one entry for each scan.")
    is_indexed = hasattr(given, "__getitem__") and not hasattr(given, "keys")
    return given if is_indexed else list(given)


def _one_each(given: Any, count: int, name: str) -> list[Hashable]:
    if len(labels := list(_listed(given, name))) != count:
        raise OptionError(f"There are {count} scans, but {len(labels)} `{name}`.")
    if any(not isinstance(each, Hashable) or str(each) in _MISSING for each in labels):
        raise OptionError(f"Each of `{name}` must be a name or a number, and none may be missing.")
    return labels


@dataclass(frozen=True)
class Fit:
    """All that a worker needs besides the scan."""

    source: Source
    spec: Specification
    reader: Reader

    def on_files(
        self, samples: list[Sample], groups: Any, strata: Any, workers: int | None
    ) -> Controls:
        """`groups` and `strata` are patterns, or lists with an entry for each scan."""
        patient, stratum = (each if isinstance(each, str) else None for each in (groups, strata))
        samples = with_patients(samples, patient, stratum)
        cases = list(dict.fromkeys(sample.case for sample in samples))

        def for_samples(given: Any, found: list[Any], name: str) -> list[Hashable]:
            is_list = not (given is None or isinstance(given, str))
            labels = _one_each(given, len(cases), name) if is_list else found
            of_case = dict(zip(cases, labels, strict=True))
            return [of_case[sample.case] for sample in samples]

        patients = for_samples(groups, [each.owner for each in cases], "groups")
        sites = for_samples(strata, [each.stratum for each in cases], "strata")
        patterns = Patterns(patient, None if stratum is None or is_table(stratum) else stratum)
        return self.on(samples, patients, None if strata is None else sites, patterns, workers)

    def on(
        self,
        tasks: Sequence[Sample | ClearScan],
        patients: list[Hashable],
        strata: list[Hashable] | None,
        patterns: Patterns,
        workers: int | None,
    ) -> Controls:
        if not len(tasks):
            raise OptionError("There are no scans to take as controls.")
        _warn_if_too_few(patients, strata)
        pipeline = pipeline_of(self.source, self.spec).joined(self.reader.pipeline())
        scans, kept = [], []
        with (
            open_pool(self, len(tasks), workers, is_local=self.source.is_local) as pool,
            progress_bar("Scoring controls", len(tasks), self.spec.progress) as advance,
        ):
            for index, found in enumerate(pool.results(tasks)):
                if found is not None:
                    if (pipeline := pipeline.joined(found[1])).layout != found[1].layout:
                        raise OptionError(
                            f"Some controls have {pipeline.layout}, and others {found[1].layout}."
                        )
                    scans.append(found[0])
                    kept.append(index)
                advance()
        strata = None if strata is None else [strata[index] for index in kept]
        return Controls.of(scans, [patients[index] for index in kept], strata, pipeline, patterns)

    def __call__(self, task: Sample | ClearScan) -> tuple[Scored, Pipeline] | None:
        """None for a slice that its mask leaves nothing of."""
        if isinstance(task, Sample):
            if is_blank(task, record := self.reader.record(task)):
                return None
            task = ClearScan(task.case.scan.name, record, {})
        with naming(task.name):
            spec = replace(self.spec, **task.changes)
            scoring = Scoring(Subject(self.source, self.source, task.record, spec))
            return scoring.as_control(), scoring.pipeline


def _warn_if_too_few(patients: list[Hashable], strata: list[Hashable] | None) -> None:
    members: dict[Hashable, set[Hashable]] = {}
    for patient, stratum in zip(patients, strata or [None] * len(patients), strict=True):
        members.setdefault(stratum, set()).add(patient)
    for stratum, own in members.items():
        if (reason := why_too_few(len(own), LEVEL)) is not None:
            warnings.warn(f"Stratum {stratum}: " * (strata is not None) + reason, stacklevel=4)
