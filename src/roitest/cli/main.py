"""The entry point."""

import atexit
import gc
import sys
import warnings
from typing import Annotated

import typer

from roitest.cli.calibrate_command import run_calibrate
from roitest.cli.demo_command import run_demo
from roitest.cli.inspect_command import run_inspect
from roitest.cli.noise_command import run_noise
from roitest.cli.test_command import run_tests
from roitest.errors import RoitestError

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
app.command("test")(run_tests)
app.command("noise")(run_noise)
app.command("calibrate")(run_calibrate)
app.command("inspect")(run_inspect)
app.command("demo")(run_demo)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(f"roitest {version('roitest')}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Print the version.")
    ] = False,
) -> None:
    """Exact p-values for image regions that a neural network selected."""


def main() -> None:
    # The imports make many objects and no garbage; searching them is a sixth of a short run.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    warnings.formatwarning = lambda message, *_, **__: f"Warning: {message}\n"
    try:
        app()
    except RoitestError as error:
        typer.echo(f"Error: {error}", err=True)
        sys.exit(2)
