"""The entry point."""

import atexit
import codecs
import gc
import io
import logging
import sys
import warnings
from typing import Annotated

import typer

from roitest.cli.calibrate_command import run_calibrate
from roitest.cli.controls_command import run_controls
from roitest.cli.demo_command import run_demo
from roitest.cli.inspect_command import run_inspect
from roitest.cli.noise_command import run_noise
from roitest.cli.test_command import run_tests
from roitest.errors import RoitestError

_PLAIN_SIGNS = {"≤": "<=", "≥": ">=", "×": "x", "³": "^3", "±": "+/-", "…": "...", "σ": "sigma"}

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
app.command("test")(run_tests)
app.command("controls")(run_controls)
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
    """Valid p-values for image regions that a neural network selected."""


def _spelled_out(error: UnicodeError) -> tuple[str, int]:
    """For signs that the output's encoding lacks, as when it is redirected on Windows."""
    assert isinstance(error, UnicodeEncodeError)
    signs = error.object[error.start : error.end]
    return "".join(_PLAIN_SIGNS.get(sign) or ascii(sign)[1:-1] for sign in signs), error.end


def _prepare_output() -> None:
    codecs.register_error("spelled_out", _spelled_out)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="spelled_out")
    warnings.formatwarning = lambda message, *_, **__: f"Warning: {message}\n"
    log = logging.getLogger("roitest")
    log.setLevel(logging.INFO)
    log.addHandler(logging.StreamHandler())


def main() -> None:
    # The imports make many objects and no garbage; searching them is a sixth of a short run.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    _prepare_output()
    try:
        app()
    except RoitestError as error:
        typer.echo(f"Error: {error}", err=True)
        sys.exit(2)
    except MemoryError:
        typer.echo("Error: There is not enough memory. Crop the scan, or use --slices.", err=True)
        sys.exit(2)
