"""`cohort_test`: from a model and many scans to a table."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, Unpack

import numpy as np

from roitest.cohort.collect import Collector
from roitest.cohort.layout import MAP_FOLDERS, Row
from roitest.cohort.record import record_of, settings_text
from roitest.cohort.rows import Job
from roitest.cohort.store import is_output, open_store
from roitest.cohort.table import Cohort, add_corrections
from roitest.controls.ranking import why_too_few
from roitest.controls.table import Controls
from roitest.datasets.cases import PathLike
from roitest.datasets.dataset import (
    Places,
    Reader,
    Sample,
    prediction_places,
    require_apart,
    take_places,
)
from roitest.datasets.patients import for_controls
from roitest.drawing.wording import LEVEL
from roitest.errors import OptionError
from roitest.inference.analysis import Analysis
from roitest.inference.frame import as_noise_model
from roitest.inference.specification import Keywords, LesionRule, Specification
from roitest.parallel.pools import open_pool
from roitest.parallel.progress import progress_bar


def cohort_test(
    model: Any,
    images: PathLike | Iterable[PathLike],
    *,
    out: PathLike | None = None,
    overwrite: bool = False,
    channel: int | None = None,
    slices: int | None = None,
    key: str | None = None,
    modalities: Sequence[str] | None = None,
    reference: PathLike | Iterable[PathLike] | None = None,
    lesions: bool = False,
    min_size: int = 1,
    correction: Literal["holm"] = "holm",
    condition_on: Literal["region"] = "region",
    confidence_level: float | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    on_row: Callable[[Row], object] | None = None,
    **keywords: Unpack[Keywords],
) -> Cohort:
    """Test every scan. One that cannot be tested gets a "failed" row with the reason.

    Args:
        model: As for `region_test`. A `Prediction` names a place, as `mask` may.
        images: Files, folders (searched to any depth) and patterns such as "data/*/flair.nii".
        out: A folder for the tables, the regions and the report. A rerun resumes from it.
        overwrite: Allow replacing results of other settings or scans, and edited files.
        channel: The one channel of each file that the model sees.
        slices: Test a volume slice by slice, along this axis of `read_scan`'s array.
        key: The array to read from .npz files that have several.
        modalities: The files of a case that become its channels, in order: ["flair", "t1"].
        reference: One or more places, as for `mask`: each region's mean, or else `contrast`, is
            compared with the same in those scans.
        lesions: Use `lesion_tests`. A scan's p-value is then its least Holm-adjusted one.
        min_size, correction, condition_on: As there. A cohort needs the defaults of the last two.
        confidence_level: Also give an interval and an estimate for each effect.
        workers: How many processes; by default one for each core. 0 works in this process.
        scheduler: The address of a Dask scheduler, whose workers see the same files.
        on_row: Called with each row in order, as soon as it is known.
        keywords: As for `region_test`. `mask`, `sigma` and `template` may also be a place: one
            file for all scans, a folder of files that are named as the scans are, or a pattern
            with {name} and {folder}, such as "{folder}/{name}_mask.png". `patient` and
            `stratum` are regular expressions to find in each scan's path.

    Returns:
        A `Cohort`: its `rows`, their `counts` by status, `findings()` and `to_pandas()`.

    Examples:
        >>> from roitest import demo
        >>> np.save("scan.npy", demo.lesion_image())
        >>> roitest.cohort_test(demo.NETWORK, "scan.npy", sigma=1.0, out="results")
        Cohort(ok=1, no_region=0, incomplete=0, failed=0)
    """
    rule = LesionRule(min_size, correction, condition_on)
    if not lesions and rule != LesionRule():
        raise OptionError("`min_size` goes with `lesions`.")
    spec, places = take_places(
        Specification(**keywords, lesions=rule if lesions else None), reference
    )
    analysis = Analysis(model, spec)
    reader = Reader(analysis.source.input, channel, slices, key, modalities)
    job = Job(analysis, reader, confidence_level)
    return run_cohort(job, images, places, out, overwrite, workers, scheduler, on_row)


def run_cohort(
    job: Job,
    images: Any,
    places: Places,
    out: PathLike | None,
    overwrite: bool,
    workers: int | None,
    scheduler: str | None,
    on_row: Callable[[Row], object] | None,
) -> Cohort:
    progress, job = job.analysis.spec.progress, _checked(job)
    places = [*places, *prediction_places(job.analysis.source)]
    spec = job.analysis.spec
    samples = for_controls(job.reader.find(images, places, is_output), job.reader, spec)
    if spec.controls is not None:
        _warn_if_too_few(spec.controls, samples, spec.alpha or LEVEL)
    record = record_of(job, [role for role, _ in places])
    pool = open_pool(job, len(samples), workers, scheduler, is_local=job.analysis.source.is_local)
    with contextlib.ExitStack() as stack:
        store = None
        if out is not None:
            folder = Path(out).expanduser()
            require_apart(samples, *(folder / name for name in MAP_FOLDERS))
            store = stack.enter_context(open_store(folder, settings_text(record), overwrite))
            store.require_no_scan_left_out(samples)
        with pool as opened, progress_bar("Testing", len(samples), progress) as advance:
            rows = Collector(samples, store, on_row or (lambda row: None)).run(opened, advance)
        add_corrections(rows)
        cohort = Cohort(rows, record)
        if store is not None:
            from roitest.report.outputs import write_outputs

            write_outputs(store, job, samples, cohort)
    return cohort


def _warn_if_too_few(controls: Controls, samples: list[Sample], level: float) -> None:
    if (reason := why_too_few(controls.fewest_patients(), level, len(samples))) is not None:
        warnings.warn(reason, stacklevel=4)


def _checked(job: Job) -> Job:
    """Refuses all that can be refused without a scan, and quietens the single tests."""
    spec = job.analysis.spec
    if spec.lesions is not None and spec.lesions.correction != "holm":
        raise OptionError(
            "A cohort's corrections need the number of lesions fixed, so its lesions cannot be "
            "tested alone (--alone) or uncorrected. Test such scans one at a time."
        )
    if isinstance(spec.rng, np.random.Generator):
        raise OptionError("In a cohort `rng` must be a number, so that no row depends on another.")
    covariance = None if spec.covariance is None else as_noise_model(spec.covariance)
    spec = replace(spec, covariance=covariance, progress=False)
    return replace(job, analysis=Analysis(job.analysis.source, spec))
