"""`cohort_test`: from a model and many scans to a table."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from roitest.cohort import pools
from roitest.cohort.cases import Case, PathLike, as_paths, find_cases, take_places
from roitest.cohort.collect import Collector
from roitest.cohort.job import Job, tasks_of
from roitest.cohort.layout import REGIONS, Row
from roitest.cohort.record import record_of, settings_text
from roitest.cohort.store import is_output, open_store
from roitest.cohort.table import Cohort, add_corrections
from roitest.cores import usable_cores
from roitest.engine.warmup import ensure_compiled
from roitest.errors import OptionError
from roitest.frontend.model import Model, load_model
from roitest.hypotheses.contrasts import Background
from roitest.inference.frame import as_noise_model
from roitest.inference.options import Options, require_count, require_share


def cohort_test(
    model: Any,
    images: PathLike | Iterable[PathLike],
    *,
    out: PathLike | None = None,
    overwrite: bool = False,
    channel: int | None = None,
    slices: int | None = None,
    key: str | None = None,
    lesions: bool = False,
    confidence_level: float | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    on_row: Callable[[Row], object] | None = None,
    progress: bool | None = None,
    **keywords: Any,
) -> Cohort:
    """Test every scan. One that cannot be tested gets a "failed" row with the reason.

    Args:
        model: An ONNX file or `onnx.ModelProto`, or what `load_model` made of one.
        images: Files, folders (searched to any depth) and patterns such as "data/*/flair.nii".
        out: A folder for the tables, the regions and the report. A rerun resumes from it.
        overwrite: Allow replacing results of other settings or scans, and edited files.
        channel: The one channel of each file that the model sees.
        slices: Test a volume slice by slice, along this axis of `read_scan`'s array.
        key: The array to read from .npz files that have several.
        lesions: Use `lesion_tests`. A scan's p-value is then its least Holm-adjusted one.
        confidence_level: Also give an interval and an estimate for each effect.
        workers: How many processes; by default one for each core. 0 works in this process.
        scheduler: The address of a Dask scheduler, whose workers see the same files.
        on_row: Called with each row in order, as soon as it is known.
        progress: Show a bar. By default, only on a terminal.
        keywords: As for `region_test`, or `lesion_tests`. `mask`, `sigma` and `template` may also
            be one file for all scans, a folder of files that are named as the scans are, or a
            pattern with {name} and {folder}, such as "{folder}/{name}_mask.png". `reference` is
            one or more such places: each region's mean, or else `contrast`, is compared with the
            same in those scans.
    """
    places = take_places(keywords)
    if workers is not None:
        require_count("workers", workers, least=0)
    keywords = _checked(keywords, lesions, confidence_level)
    job = Job(
        _onnx_model(model, keywords), keywords, channel, slices, key, lesions, confidence_level
    )
    cases = find_cases(as_paths(images), places, job.has_volumes(), is_output)
    tasks = [task for case in cases for task in tasks_of(case, job)]
    record = record_of(job, [role for role, _ in places])

    with contextlib.ExitStack() as stack:
        store = None
        if out is not None:
            folder = Path(out).expanduser()
            _require_apart(cases, folder / REGIONS)
            store = stack.enter_context(open_store(folder, settings_text(record), overwrite))
            store.require_no_scan_left_out(tasks)
        with _pool(job, len(tasks), workers, scheduler) as pool, _bar(len(tasks), progress) as step:
            rows = Collector(tasks, store, on_row or (lambda row: None)).run(pool, step)
        add_corrections(rows)
        add_corrections([lesion for row in rows for lesion in row.get("lesions", ())])
        cohort = Cohort(rows, record)
        if store is not None:
            from roitest.cohort.outputs import write_outputs

            write_outputs(store, job, tasks, cohort)
    return cohort


def _checked(keywords: dict[str, Any], lesions: bool, level: float | None) -> dict[str, Any]:
    """Refuses all that can be refused without a scan."""
    if keywords.get("correction", "holm") != "holm" or "lesion" in [keywords.get("condition_on")]:
        raise OptionError(
            "A cohort's corrections need the number of lesions fixed, so its lesions cannot be "
            "tested alone (--alone) or uncorrected. Test such scans one at a time."
        )
    keywords = {k: v for k, v in keywords.items() if k not in ("correction", "condition_on")}
    options = Options(**{k: v for k, v in keywords.items() if k != "min_size"})
    if level is not None:
        require_share("confidence_level", level)
    if isinstance(options.rng, np.random.Generator):
        raise OptionError("In a cohort `rng` must be a number, so that no row depends on another.")
    if options.covariance is not None:
        keywords["covariance"] = as_noise_model(options.covariance)
    keywords["contrast"] = options.contrast or Background()
    if not lesions and "min_size" in keywords:
        raise OptionError("`min_size` goes with `lesions`.")
    return {"min_size": 1} | keywords if lesions else keywords


def _onnx_model(model: Any, keywords: dict[str, Any]) -> Model:
    source = model.source if isinstance(model, Model) else model
    if not isinstance(source, str | os.PathLike | onnx.ModelProto):
        raise OptionError(
            "A cohort needs an ONNX model, whose hash goes on record. Export the network first, "
            "for example with torch.onnx.export."
        )
    if isinstance(model, Model):
        return model
    return load_model(model, strict=keywords.get("method") != "split")


def _require_apart(cases: list[Case], regions: Path) -> None:
    if not regions.exists():
        return
    partners = [source for case in cases for _, source in case.partners]
    for source in [case.scan for case in cases] + partners:
        if source.files[0].resolve().is_relative_to(regions.resolve()):
            raise OptionError(f"{source.name} is an input, so no results can go to {regions}.")


def _pool(
    job: Job, tasks: int, workers: int | None, scheduler: str | None
) -> contextlib.AbstractContextManager[pools.Pool]:
    quiet = replace(job, keywords=job.keywords | {"progress": False})
    if scheduler is not None:
        if workers is not None:
            raise OptionError("Give `workers` (--workers) or `scheduler` (--scheduler), not both.")
        return pools.cluster(quiet, scheduler)
    ensure_compiled(lambda message: print(message, file=sys.stderr))  # once, not in each worker
    if workers == 0 or tasks == 1:
        return pools.this_process(quiet)
    return pools.processes(quiet, min(workers or usable_cores(), tasks))


@contextlib.contextmanager
def _bar(total: int, progress: bool | None) -> Iterator[Callable[[], object]]:
    if not (sys.stderr is not None and sys.stderr.isatty() if progress is None else progress):
        yield lambda: None
        return
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    console = Console(stderr=True)
    with Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("Testing", total=total)
        yield lambda: bar.advance(task)
