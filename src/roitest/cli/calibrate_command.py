"""`roitest calibrate`."""

import json
import os
import re
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

import roitest
from roitest.cli.groups import with_option_groups
from roitest.cli.inference_options import InferenceOptions, number_or_array
from roitest.cli.lazy_list import LazyList
from roitest.cli.model_options import ModelOptions, numbers
from roitest.cli.printing import print_calibration
from roitest.cli.selection_options import SelectionOptions
from roitest.cli.test_command import FileOptions, paired_keywords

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

    def keywords(self) -> dict[str, Any]:
        """For `calibrate`."""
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
        return {"shape": shape, "trials": self.trials, "background": background, "noise": noise}


@with_option_groups
def run_calibrate(
    model: Annotated[Path, typer.Argument(help="An ONNX file.", show_default=False)],
    scans: Annotated[
        list[Path] | None,
        typer.Argument(help="Clear scans: files, folders or patterns.", show_default=False),
    ] = None,
    *,
    patient: Annotated[
        str | None,
        _option(metavar="REGEX", help="The part of a scan's path that names its patient."),
    ] = None,
    heights: Annotated[
        str | None, _option(metavar="H,...", help="Measure power on lesions of these heights.")
    ] = None,
    radius: Annotated[
        float | None, _option(metavar="PIXELS", help="Theirs; by default a sixth of the side.")
    ] = None,
    level: Annotated[float, _option(help="A p-value of at most this is significant.")] = 0.05,
    seed: Annotated[int, _option(help="For simulated noise and the lesions' places.")] = 0,
    workers: Annotated[int, _option(metavar="N", help="Images to test at once.")] = 1,
    plot: Annotated[
        Path | None, _option(metavar="FILE", help="Draw uniformity and power: .png, .pdf or .svg.")
    ] = None,
    overwrite: Annotated[bool, _option("--overwrite", help="Replace an existing plot.")] = False,
    as_json: Annotated[bool, _option("--json", help="Print one JSON object.")] = False,
    simulation: SimulationOptions,
    inference: InferenceOptions,
    selection: SelectionOptions,
    files: FileOptions,
    loading: ModelOptions,
) -> None:
    """Measure a set-up's false positive rate and power, on clear scans or simulated ones."""
    from roitest.engine.warmup import ensure_compiled
    from roitest.writing import require_writable

    if plot is not None:
        if plot.suffix.lower() not in (".png", ".pdf", ".svg"):
            raise roitest.OptionError(f"--plot {plot} must end in .png, .pdf or .svg.")
        require_writable(plot, overwrite)
    if scans and simulation != SimulationOptions():
        raise roitest.OptionError("The simulation's options do not go with clear scans.")
    if not scans and (patient is not None or files != FileOptions()):
        raise roitest.OptionError("--patient, --channel, --slices and --key go with clear scans.")
    if inference.confidence is not None or inference.permutations:
        raise roitest.OptionError("Calibration takes neither --confidence nor --permutations.")
    network = roitest.load_model(model, strict=inference.method != "split", **loading.keywords())
    if scans:
        keywords = _clear_scans(network, scans, inference, files, patient, plot)
    else:
        keywords = inference.keywords() | simulation.keywords()
    ensure_compiled(partial(typer.echo, err=True))
    calibration = roitest.calibrate(
        network,
        select=selection.selection(),
        heights=numbers(heights, "--heights") if heights else (),
        radius=radius,
        level=level,
        lesions=inference.lesions and inference.lesion_keywords(),
        seed=seed,
        workers=workers,
        **keywords,
    )
    if as_json:
        typer.echo(json.dumps(calibration.to_dict()))
    else:
        print_calibration(calibration)
    if plot is not None:
        _save_plot(calibration, plot, overwrite)


def _clear_scans(
    network: "roitest.Model",
    scans: list[Path],
    inference: InferenceOptions,
    files: FileOptions,
    patient: str | None,
    plot: Path | None,
) -> dict[str, Any]:
    """`calibrate`'s keywords, with the scans and their files read just as `roitest test` does."""
    from functools import lru_cache

    from roitest.cohort.cases import find_cases, take_places
    from roitest.cohort.job import Job, Tester, tasks_of

    keywords = paired_keywords(inference)
    places = take_places(keywords)
    job = Job(network, keywords, **vars(files))
    cases = find_cases(scans, places, job.has_volumes())
    if plot is not None and any(case.scan.files[0].resolve() == plot.resolve() for case in cases):
        raise roitest.OptionError(f"--plot {plot} is among the scans. Save it somewhere else.")
    tasks = [task for case in cases for task in tasks_of(case, job)]
    read = lru_cache(maxsize=4)(Tester(job).arrays)
    roles = {"contrast" if role == "reference" else role for role, _ in places}
    if "mask" in roles and files.slices is not None:
        tasks = [task for task in tasks if read(task)[1]["mask"].any()]
    names = [task.case.scan.name for task in tasks]
    is_grouped = patient is not None or len(cases) < len(tasks)  # slices of a volume are a group
    return keywords | {
        "scans": LazyList(tasks, lambda task: read(task)[0]),
        "per_scan": {role: LazyList(tasks, partial(_value, read, role)) for role in roles},
        "groups": [_patient_of(name, patient) for name in names] if is_grouped else None,
    }


def _value(read: Any, role: str, task: Any) -> Any:
    return read(task)[1][role]


def _patient_of(name: str, pattern: str | None) -> str:
    if pattern is None:
        return name
    try:
        found = re.search(pattern, name.replace(os.sep, "/"))
    except re.error as error:
        raise roitest.OptionError(f"--patient is not a regular expression: {error}.") from None
    if found is None:
        raise roitest.OptionError(f"--patient {pattern} matches nothing in {name}.")
    return found[1 if found.lastindex else 0]


def _save_plot(calibration: "roitest.Calibration", path: Path, overwrite: bool) -> None:
    from matplotlib.figure import Figure

    from roitest.calibration.figure import plot_calibration
    from roitest.writing import new_file

    figure = plot_calibration(calibration, Figure())
    with new_file(path, overwrite) as file:
        figure.savefig(file, format=path.suffix[1:].lower(), dpi=110)
