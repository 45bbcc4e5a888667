"""`roitest test`."""

import contextlib
import json
import sys
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

import roitest
from roitest.cli.groups import with_option_groups
from roitest.cli.inference_options import InferenceOptions
from roitest.cli.model_options import ModelOptions
from roitest.cli.printing import print_lesions, print_result
from roitest.cli.rows import RowPrinter, printable
from roitest.cli.selection_options import SelectionOptions

SOME_FAILED, SOME_INCOMPLETE = 1, 3
"""Exit codes. Bad input is 2."""

_files = partial(typer.Option, rich_help_panel="Files", show_default=False)
_cohort = partial(typer.Option, rich_help_panel="Output and cohorts", show_default=False)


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


@dataclass(frozen=True)
class CohortOptions:
    out: Annotated[
        Path | None,
        _cohort(metavar="DIR", help="Write tables, regions and a report here. A rerun resumes."),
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
    model: Annotated[Path, typer.Argument(help="An ONNX file.", show_default=False)],
    images: Annotated[
        list[Path], typer.Argument(help="Scans: files, folders or patterns.", show_default=False)
    ],
    inference: InferenceOptions,
    selection: SelectionOptions,
    files: FileOptions,
    cohort: CohortOptions,
    loading: ModelOptions,
    as_json: Annotated[bool, _cohort("--json", help="Print one JSON object a line.")] = False,
) -> None:
    """Test the region that a model marks in each scan.

    Exits with 1 if some scans failed, 2 for bad input, and 3 if some tests ran out of time.
    """
    if model.suffix != ".onnx" and any(path.suffix == ".onnx" for path in images):
        raise roitest.OptionError("The model comes first: roitest test MODEL.onnx IMAGE...")
    keywords = paired_keywords(inference) | {"select": selection.selection()}
    if inference.lesions:
        keywords |= inference.lesion_keywords()
    network = roitest.load_model(model, strict=inference.method != "split", **loading.keywords())
    reading = vars(files) | {"lesions": inference.lesions, "confidence_level": inference.confidence}
    is_one_image = len(images) == 1 and images[0].is_file() and files.slices is None
    if is_one_image and cohort.out is None and cohort.scheduler is None:
        statuses = {_test_one(network, images[0], inference, keywords, reading, as_json)}
    else:
        statuses = _test_many(network, images, keywords | reading, cohort, as_json)
    if statuses & {"failed", "incomplete"}:
        raise typer.Exit(SOME_FAILED if "failed" in statuses else SOME_INCOMPLETE)


def paired_keywords(inference: InferenceOptions) -> dict[str, Any]:
    """Files are passed on by name, to be paired with each scan and put on its grid."""
    places = {name: getattr(inference, name) for name in ("mask", "template", "reference")}
    if inference.sigma is not None and ("{" in inference.sigma or Path(inference.sigma).exists()):
        with contextlib.suppress(ValueError):
            places["sigma"] = inference.sigma
            places["sigma"] = float(inference.sigma)  # a folder named 1 is not --sigma 1
    left_out: dict[str, Any] = dict.fromkeys(places)
    rest = replace(inference, **left_out)
    # A number holds the place of each scan's references.
    return rest.keywords(references=0.0 if inference.reference else None) | places


def _test_one(
    network: "roitest.Model",
    image: Path,
    inference: InferenceOptions,
    keywords: dict[str, Any],
    reading: dict[str, Any],
    as_json: bool,
) -> str:
    from roitest.cohort.cases import find_cases, take_places
    from roitest.cohort.job import Job, Task, Tester, row_of
    from roitest.engine.warmup import ensure_compiled

    places = take_places(keywords)
    job = Job(network, keywords, **reading)
    (case,) = find_cases([image], places, job.has_volumes())
    ensure_compiled(partial(typer.echo, err=True))
    result = Tester(job).test(Task(case))
    row = row_of(result, inference.confidence if as_json else None)
    if as_json:
        typer.echo(json.dumps({"image": str(image), **row}))
    elif isinstance(result, roitest.Result):
        print_result(printable(str(image)), result, inference.confidence)
    else:
        print_lesions(printable(str(image)), result, inference.confidence)
    return str(row["status"])


def _test_many(
    network: "roitest.Model",
    images: list[Path],
    keywords: dict[str, Any],
    options: CohortOptions,
    as_json: bool,
) -> set[str]:
    from roitest.cohort.run import cohort_test

    printer = RowPrinter(as_json)
    try:
        cohort = cohort_test(
            network,
            images,
            on_row=printer.row,
            progress=False if sys.stdout.isatty() else None,  # the rows show the progress
            **vars(options),
            **keywords,
        )
    except KeyboardInterrupt:
        if options.out is not None:
            typer.echo("Stopped. The same command resumes from the finished rows.", err=True)
        raise
    printer.summary(cohort, options.out)
    return {status for status, count in cohort.counts.items() if count}
