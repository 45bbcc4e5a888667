"""`roitest test`."""

import json
import sys
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import roitest
from roitest.cli.control_options import PatientOptions
from roitest.cli.groups import with_option_groups
from roitest.cli.inference_options import InferenceOptions
from roitest.cli.model_options import MODEL_HELP, ModelOptions
from roitest.cli.printing import print_lesions, print_result
from roitest.cli.rows import RowPrinter, printable
from roitest.cli.selection_options import SelectionOptions

if TYPE_CHECKING:
    from roitest.cohort.rows import Job
    from roitest.datasets.dataset import Places

SOME_FAILED, SOME_INCOMPLETE = 1, 3
"""Exit codes. Bad input is 2."""

_files = partial(typer.Option, rich_help_panel="Files", show_default=False)
_cohort = partial(typer.Option, rich_help_panel="Output and cohorts", show_default=False)


def named_path(text: str) -> Path:
    """An empty name, as from a shell variable that is not set, would mean the current folder."""
    if not text:
        raise typer.BadParameter("The name is empty.")
    return Path(text)


@dataclass(frozen=True)
class FileOptions:
    channel: Annotated[
        int | None, _files(metavar="N", help="Use only this channel of each file, from 0.")
    ] = None
    slices: Annotated[
        int | None, _files(metavar="AXIS", help="Test volumes slice by slice along this axis.")
    ] = None
    key: Annotated[
        str | None, _files(metavar="NAME", help="The array of an .npz file that has several.")
    ] = None
    modalities: Annotated[
        str | None, _files(metavar="A,B", help="The files of a case that are its channels.")
    ] = None


@dataclass(frozen=True)
class CohortOptions:
    out: Annotated[
        Path | None,
        _cohort(
            metavar="DIR",
            parser=named_path,
            help="Write tables, regions and a report here. A rerun resumes.",
        ),
    ] = None
    overwrite: Annotated[
        bool, _cohort("--overwrite", help="Replace what --out holds from other settings or scans.")
    ] = False
    workers: Annotated[
        int | None, _cohort(metavar="N", help="Worker processes; by default one for each core.")
    ] = None
    scheduler: Annotated[
        str | None, _cohort(metavar="ADDRESS", help="Run on this Dask cluster instead.")
    ] = None


@with_option_groups
def run_tests(
    model: Annotated[str, typer.Argument(help=MODEL_HELP, show_default=False)],
    images: Annotated[
        list[Path], typer.Argument(help="Scans: files, folders or patterns.", show_default=False)
    ],
    inference: InferenceOptions,
    patients: PatientOptions,
    selection: SelectionOptions,
    files: FileOptions,
    cohort: CohortOptions,
    loading: ModelOptions,
    as_json: Annotated[bool, _cohort("--json", help="Print one JSON object a line.")] = False,
) -> None:
    """Test the region that a model marks in each scan.

    Exits with 1 if some scans failed, 2 for bad input, and 3 if some tests ran out of time.
    """
    if not model.endswith(".onnx") and any(path.suffix == ".onnx" for path in images):
        raise roitest.OptionError("The model comes first: roitest test MODEL.onnx IMAGE...")
    from roitest.cohort.rows import Job
    from roitest.datasets.dataset import Reader, take_places
    from roitest.inference.analysis import Analysis, method_of
    from roitest.requirements import require_count

    spec, places = take_places(
        inference.specification(selection.selection(), patients), inference.reference
    )
    is_one_image = len(images) == 1 and images[0].is_file() and files.slices is None
    is_one_image &= cohort.out is None and cohort.scheduler is None
    if not is_one_image and sys.stdout.isatty():
        spec = replace(spec, progress=False)  # the rows show the progress
    analysis = Analysis(loading.load(model, method_of(spec).needs_proof), spec)
    job = Job(analysis, Reader(analysis.source.input, **vars(files)), inference.confidence)
    require_count("--workers", cohort.workers or 0, least=0)
    if is_one_image:
        statuses = {_test_one(job, images[0], places, as_json)}
    else:
        statuses = _test_many(job, images, places, cohort, as_json)
    if statuses & {"failed", "incomplete"}:
        raise typer.Exit(SOME_FAILED if "failed" in statuses else SOME_INCOMPLETE)


def _test_one(job: "Job", image: Path, places: "Places", as_json: bool) -> str:
    from roitest.cohort.rows import row_of
    from roitest.datasets.dataset import prediction_places
    from roitest.datasets.patients import for_controls
    from roitest.io.files import naming

    analysis, confidence = job.analysis, job.confidence_level
    samples = job.reader.find([image], places + prediction_places(analysis.source))
    (sample,) = for_controls(samples, job.reader, analysis.spec)
    record = job.reader.record(sample)
    with naming(sample.case.scan.name):
        result = job.analysis.test(record)
    row = row_of(result, confidence if as_json else None)
    if as_json:
        typer.echo(json.dumps({"image": str(image), **row}))
    elif isinstance(result, roitest.Result):
        print_result(printable(str(image)), result, confidence)
    else:
        print_lesions(printable(str(image)), result, confidence)
    return str(row["status"])


def _test_many(
    job: "Job", images: list[Path], places: "Places", options: CohortOptions, as_json: bool
) -> set[str]:
    from roitest.studies import run_cohort

    printer = RowPrinter(as_json, has_controls=job.analysis.spec.controls is not None)
    try:
        cohort = run_cohort(job, images, places, on_row=printer.row, **vars(options))
    except KeyboardInterrupt:
        if options.out is not None:
            typer.echo("Stopped. The same command resumes from the finished rows.", err=True)
        raise
    printer.summary(cohort, options.out)
    return {status for status, count in cohort.counts.items() if count}
