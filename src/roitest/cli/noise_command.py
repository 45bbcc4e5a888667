"""`roitest noise`."""

from functools import lru_cache, partial
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

import roitest
from roitest.cli.groups import with_option_groups
from roitest.cli.printing import print_rows
from roitest.cli.test_command import FileOptions

_option = partial(typer.Option, show_default=False)


@with_option_groups
def run_noise(
    scans: Annotated[
        list[Path],
        typer.Argument(help="Clear scans: files, folders or patterns.", show_default=False),
    ],
    out: Annotated[Path, _option(metavar="FILE", help="Where to save the model, as .npz.")],
    files: FileOptions,
    repeats: Annotated[
        Path | None,
        _option(metavar="PLACE", help="Second acquisitions, paired by name: use the differences."),
    ] = None,
    mask: Annotated[
        Path | None, _option(metavar="PLACE", help="The pixels to use: one file, or one a scan.")
    ] = None,
    aligned: Annotated[
        bool, _option("--aligned", help="The scans are registered: subtract their mean image.")
    ] = False,
    save_template: Annotated[
        Path | None, _option(metavar="FILE", help="With --aligned, save that mean as .npy.")
    ] = None,
    max_lag: Annotated[
        int | None,
        _option(metavar="PIXELS", help="How far correlations reach; 0 for independent pixels."),
    ] = None,
    sigma_map: Annotated[
        bool, _option("--sigma-map", help="Let the noise level vary over the image.")
    ] = False,
    channel_axis: Annotated[
        Literal["first", "last"] | None, _option(help="Where NumPy files have their channels.")
    ] = None,
    volumes: Annotated[
        bool, _option("--volumes", help="Take each DICOM series as one volume, not as slices.")
    ] = False,
    overwrite: Annotated[bool, _option("--overwrite", help="Replace existing files.")] = False,
) -> None:
    """Fit a noise model for --covariance, from other scans than those to be tested."""
    import numpy as np

    from roitest.datasets.dataset import LazyList, Reader, require_apart
    from roitest.stats.residuals import Residuals
    from roitest.writing import new_file, require_writable

    if save_template is not None and (not aligned or save_template.suffix != ".npy"):
        raise roitest.OptionError("--save-template goes with --aligned, and writes a .npy file.")
    outputs = [out] if save_template is None else [out, save_template]
    if len({path.resolve() for path in outputs}) < len(outputs):
        raise roitest.OptionError("--out and --save-template name the same file.")
    for path in outputs:
        require_writable(path, overwrite)
    reader = Reader(None, **vars(files), join_series=volumes)
    places = [(role, at) for role, at in (("repeat", repeats), ("mask", mask)) if at is not None]
    samples = reader.find(scans, list(places))
    require_apart(samples, *outputs)
    has_channels = files.channel is None and reader.scans(samples[0])[0].has_channels
    axis = -1 if has_channels else {"first": 0, "last": -1}.get(channel_axis or "")
    read = lru_cache(maxsize=1)(reader.arrays)

    def each(role: str) -> LazyList:
        return LazyList(samples, lambda sample: read(sample)[role][0])

    model = roitest.fit_noise(
        each("scan"),
        repeats=None if repeats is None else each("repeat"),
        mask=LazyList(samples, lambda sample: read(sample).get("mask", [None])[0]),
        aligned=aligned,
        max_lag=max_lag,
        sigma_map=sigma_map,
        channel_axis=axis,
        names=[sample.case.scan.name for sample in samples],
    )
    roitest.save_noise(model, out, overwrite=overwrite)
    if save_template is not None:
        mean = Residuals(each("scan"), None, None, aligned, axis).mean
        with new_file(save_template, overwrite) as file:
            np.save(file, mean[0] if axis is None else np.moveaxis(mean, 0, axis))
    count = len(samples)
    typer.secho(f"Noise of {count} image{'s' * (count != 1)}", bold=True)
    print_rows(_summary(model))
    typer.echo(f"Saved. Use it with --covariance {out}, and check it with `roitest calibrate`.")


def _summary(model: Any) -> dict[str, str]:
    import numpy as np

    kernel = model.kernel / model.variance
    variances = model.variance * (
        np.ones(1) if model.channels is None else model.channels.diagonal()
    )
    rows = {"sigma": ", ".join(f"{value:.4g}" for value in np.sqrt(variances))}
    if model.scale is not None:
        rows["map"] = f"from {model.scale.min():.2f} to {model.scale.max():.2f} times that"
    if kernel.size == 1:
        return rows | {"correlation": "none between pixels"}
    neighbours = model.neighbour_correlations()
    return rows | {
        "correlation": ", ".join(f"{value:.2f}" for value in neighbours) + " along each axis",
        "large regions": f"{np.sqrt(max(kernel.sum(), 0)):.3g} times as noisy as sigma alone says",
    }
