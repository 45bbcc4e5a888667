"""`roitest calibrate`."""

import json
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import roitest
from roitest.cli.control_options import PatientOptions
from roitest.cli.groups import with_option_groups
from roitest.cli.inference_options import InferenceOptions, number_or_array
from roitest.cli.model_options import MODEL_HELP, ModelOptions, numbers
from roitest.cli.printing import print_calibration
from roitest.cli.selection_options import SelectionOptions
from roitest.cli.test_command import FileOptions

if TYPE_CHECKING:
    from roitest.calibration.trials import Trials

_option = partial(typer.Option, rich_help_panel="Calibration")
_simulation = partial(typer.Option, rich_help_panel="Simulation, if no scans are given")


@dataclass(frozen=True)
class SimulationOptions:
    shape: Annotated[
        str | None, _simulation(metavar="H,W", help="Unless a map or the model gives it.")
    ] = None
    trials: Annotated[
        int, _simulation(metavar="N", help="Images for the null, and again for each height.")
    ] = 1000
    background: Annotated[
        str | None, _simulation(metavar="MEAN", help="A number or a file; by default --template.")
    ] = None
    true_sigma: Annotated[
        str | None, _simulation(metavar="S", help="Simulate this noise, not what the test assumes.")
    ] = None
    true_covariance: Annotated[
        Path | None, _simulation(metavar="FILE", help="Or this noise model.")
    ] = None

    def run(self, trials: "Trials", level: float, workers: int) -> "roitest.Calibration":
        noise = number_or_array(self.true_sigma, "--true-sigma")
        if self.true_covariance is not None:
            if noise is not None:
                raise roitest.OptionError("Give only one of --true-sigma and --true-covariance.")
            noise = roitest.load_noise(self.true_covariance)
        shape = None
        if self.shape is not None:
            lengths = numbers(self.shape.replace("x", ","), "--shape")
            shape = tuple(int(n) if n.is_integer() else n for n in lengths)
        background = number_or_array(self.background, "--background")
        return trials.on_simulation(self.trials, shape, background, noise, level, workers)


@with_option_groups
def run_calibrate(
    model: Annotated[str, typer.Argument(help=MODEL_HELP, show_default=False)],
    scans: Annotated[
        list[Path] | None,
        typer.Argument(help="Clear scans: files, folders or patterns.", show_default=False),
    ] = None,
    *,
    heights: Annotated[
        str | None, _option(metavar="H,...", help="Measure power on lesions of these heights.")
    ] = None,
    radius: Annotated[
        float | None, _option(metavar="PIXELS", help="Theirs; by default a sixth of the side.")
    ] = None,
    level: Annotated[float, _option(help="A p-value of at most this is significant.")] = 0.05,
    seed: Annotated[int, _option(help="For simulated noise and the lesions' places.")] = 0,
    workers: Annotated[int, _option(metavar="N", help="Processes that test images.")] = 1,
    plot: Annotated[
        Path | None, _option(metavar="FILE", help="Draw uniformity and power: .png, .pdf or .svg.")
    ] = None,
    overwrite: Annotated[bool, _option("--overwrite", help="Replace an existing plot.")] = False,
    as_json: Annotated[bool, _option("--json", help="Print one JSON object.")] = False,
    simulation: SimulationOptions,
    inference: InferenceOptions,
    patients: PatientOptions,
    selection: SelectionOptions,
    files: FileOptions,
    loading: ModelOptions,
) -> None:
    """Measure a set-up's false positive rate and power, on clear scans or simulated ones."""
    from roitest.calibration.nulls import clear_files, with_files
    from roitest.calibration.trials import Trials
    from roitest.datasets.dataset import Reader, prediction_places, require_apart, take_places
    from roitest.datasets.patients import for_controls, with_patients
    from roitest.inference.analysis import Analysis, method_of
    from roitest.writing import require_writable

    if plot is not None:
        if plot.suffix.lower() not in (".png", ".pdf", ".svg"):
            raise roitest.OptionError(f"--plot {plot} must end in .png, .pdf or .svg.")
        require_writable(plot, overwrite)
    if scans and simulation != SimulationOptions():
        raise roitest.OptionError("The simulation's options do not go with clear scans.")
    if not scans and (patients.patient is not None or files != FileOptions()):
        raise roitest.OptionError("--patient, --channel, --slices and --key go with clear scans.")
    if inference.confidence is not None or inference.permutations:
        raise roitest.OptionError("Calibration takes neither --confidence nor --permutations.")
    spec = inference.specification(selection.selection(), patients)
    if spec.controls is None:  # then the patients only widen the intervals
        spec = replace(spec, patient=None)
    spec, places = take_places(spec, inference.reference)
    source = loading.load(model, method_of(spec).needs_proof)
    analysis = Analysis(source, spec if scans else with_files(spec, places))
    trials = Trials(analysis, numbers(heights, "--heights") if heights else (), radius, seed)
    if scans:
        reader = Reader(analysis.source.input, **vars(files))
        samples = reader.find(scans, places + prediction_places(analysis.source))
        require_apart(samples, *filter(None, [plot]))
        if spec.controls is None:
            samples = with_patients(samples, patients.patient, None)
        else:
            samples = for_controls(samples, reader, spec)
        calibration = trials.on(*clear_files(reader, samples), level, workers)
    else:
        calibration = simulation.run(trials, level, workers)
    if as_json:
        typer.echo(json.dumps(calibration.to_dict()))
    else:
        print_calibration(calibration)
    if plot is not None:
        _save_plot(calibration, plot, overwrite)


def _save_plot(calibration: "roitest.Calibration", path: Path, overwrite: bool) -> None:
    from matplotlib.figure import Figure

    from roitest.calibration.figure import plot_calibration
    from roitest.writing import new_file

    figure = plot_calibration(calibration, Figure())
    with new_file(path, overwrite) as file:
        figure.savefig(file, format=path.suffix[1:].lower(), dpi=110)
