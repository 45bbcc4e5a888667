"""`roitest controls`."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

import roitest
from roitest.cli.control_options import PatientOptions
from roitest.cli.groups import with_option_groups
from roitest.cli.model_options import MODEL_HELP, ModelOptions
from roitest.cli.printing import print_rows
from roitest.cli.rows import printable
from roitest.cli.selection_options import SelectionOptions
from roitest.cli.test_command import FileOptions, named_path

_option = partial(typer.Option, show_default=False)


@with_option_groups
def run_controls(
    model: Annotated[str, typer.Argument(help=MODEL_HELP, show_default=False)],
    scans: Annotated[
        list[Path],
        typer.Argument(help="Clear scans: files, folders or patterns.", show_default=False),
    ],
    out: Annotated[
        Path, _option(metavar="FILE", parser=named_path, help="Where to save them, as JSON.")
    ],
    patients: PatientOptions,
    selection: SelectionOptions,
    files: FileOptions,
    loading: ModelOptions,
    mask: Annotated[
        Path | None, _option(metavar="PLACE", help="The pixels to use: one file, or one a scan.")
    ] = None,
    workers: Annotated[
        int | None, _option(metavar="N", help="Worker processes; by default one for each core.")
    ] = None,
    overwrite: Annotated[bool, _option("--overwrite", help="Replace an existing file.")] = False,
) -> None:
    """Score clear scans for --controls. The model must not have been trained on them."""
    from roitest.calibration.fit_controls import Fit
    from roitest.datasets.dataset import Reader, prediction_places, require_apart, take_places
    from roitest.datasets.patients import with_patients
    from roitest.inference.selector import as_source
    from roitest.inference.specification import Specification
    from roitest.writing import require_writable

    require_writable(out, overwrite)
    spec = Specification(select=selection.selection(), mask=mask, score=patients.function())
    spec, places = take_places(spec, reference=None)
    source = as_source(loading.load(model, needs_proof=False), needs_proof=False)
    reader = Reader(source.input, **vars(files))
    samples = reader.find(scans, places + prediction_places(source))
    require_apart(samples, out)
    controls = Fit(source, spec, reader).on_files(
        samples, patients.patient, patients.stratum, workers
    )
    roitest.save_controls(controls, out, overwrite=overwrite)
    typer.secho(f"Controls: {controls.scans} images of {controls.patients} patients", bold=True)
    rows = {"with a region": f"{controls.scans_with_region} images"}
    rows |= {"strata": str(controls.strata)} if controls.strata else {}
    print_rows(rows | {"least p-value": f"{1 / (controls.fewest_patients() + 1):.3g}"})
    if not with_patients(samples[:1], patients.patient, None)[0].case.patient:
        typer.echo("Each scan counts as one patient. If some share a patient, give --patient.")
    typer.echo(printable(f"Saved. Use it with --controls {out}, and the same model and rule."))
