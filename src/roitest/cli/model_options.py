"""The options that say how to load a model."""

import os
import re
import sys
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

import roitest

MODEL_HELP = (
    "An ONNX file; MODULE:FUNCTION, which maps an image to its region or scores; or saved "
    "predictions, named as --mask is."
)
_IMPORTABLE = re.compile(r"[\w.]+:[\w.]+")
_option = partial(typer.Option, rich_help_panel="Model", show_default=False)


@dataclass(frozen=True)
class ModelOptions:
    output: Annotated[
        str | None, _option(metavar="NAME", help="Cut the model at this output or inner tensor.")
    ] = None
    fix: Annotated[
        list[str] | None,
        _option(
            metavar="NAME=VALUE", help="Hold another input at numbers (1,2,3) or an array file."
        ),
    ] = None
    scale: Annotated[
        Literal["zscore", "minmax"] | None,
        _option(help="Scale each image by its own statistics before the model."),
    ] = None
    scale_per_channel: Annotated[
        bool, _option("--scale-per-channel", help="Apply --scale to each channel alone.")
    ] = False
    mean: Annotated[
        str | None, _option(metavar="M,...", help="Subtract this before the model.")
    ] = None
    std: Annotated[str | None, _option(metavar="S,...", help="Then divide by this.")] = None
    channel_axis: Annotated[
        Literal["first", "last", "none"] | None,
        _option(help="Where the input has its channels, if the graph does not show it."),
    ] = None
    input_shape: Annotated[
        str | None,
        _option(metavar="1,1,0,0", help="Replace the input's declared shape; 0 is any size."),
    ] = None
    pieces: Annotated[
        int | None, _option(metavar="K", help="Replace hidden sigmoid and tanh by K linear pieces.")
    ] = None
    model_seed: Annotated[int, _option(help="Fixes the draw of a model with random nodes.")] = 0

    def load(self, named: str, needs_proof: bool) -> Any:
        """The source that the MODEL argument names."""
        from roitest.frontend.pytorch import is_module
        from roitest.io.formats import split_name

        source: Any = Path(named)
        is_pattern = re.search("[{*]", named) and not source.is_file()
        if _IMPORTABLE.fullmatch(named) and not source.exists():
            source = imported(named)
        elif is_pattern or source.is_dir() or split_name(source)[1] is not None:
            source = roitest.Prediction(source)
        if not (isinstance(source, Path) or is_module(source)):
            if self != ModelOptions():
                raise roitest.OptionError(f"{named} is no network, so it takes no Model options.")
            return source
        shape = self.input_shape and numbers(self.input_shape, "--input-shape")
        if shape and not all(n >= 0 and n.is_integer() for n in shape):
            raise roitest.OptionError("--input-shape takes whole numbers, with 0 for any size.")
        return roitest.load_model(
            source,
            output=self.output,
            fixed_inputs=dict(map(_fixed_input, self.fix or [])),
            scaling=self._scaling(),
            channel_axis=self.channel_axis,
            pieces=self.pieces,
            seed=self.model_seed,
            input_shape=tuple(int(n) or None for n in shape) if shape else None,
            strict=needs_proof,
        )

    def _scaling(self) -> Any:
        is_fixed = self.mean is not None or self.std is not None
        if self.scale and is_fixed:
            raise roitest.OptionError("Give either --scale, or --mean and --std.")
        if self.scale_per_channel and not self.scale:
            raise roitest.OptionError("--scale-per-channel goes with --scale.")
        if is_fixed:
            return roitest.FixedScaling(
                numbers(self.mean or "0", "--mean"), numbers(self.std or "1", "--std")
            )
        if self.scale is None:
            return None
        kind = roitest.ZScoreScaling if self.scale == "zscore" else roitest.MinMaxScaling
        return kind(self.scale_per_channel)


def imported(name: str) -> Any:
    """MODULE:NAME, from the current folder too."""
    import pkgutil

    from roitest.errors import users_code

    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    with users_code(f"Importing {name}, from here or from PYTHONPATH,", roitest.OptionError):
        return pkgutil.resolve_name(name.replace(".py:", ":"))


def numbers(text: str, option: str) -> tuple[float, ...]:
    try:
        return tuple(float(part) for part in text.split(","))
    except ValueError:
        raise roitest.OptionError(
            f"{option} takes numbers with commas between, not {text!r}."
        ) from None


def _fixed_input(text: str) -> tuple[str, Any]:
    from roitest.io.files import read_array

    name, equals, value = text.partition("=")
    if not equals:
        raise roitest.OptionError(f"--fix takes NAME=VALUE, not {text!r}.")
    if Path(value).exists():
        return name, read_array(Path(value))
    values = numbers(value, "--fix")
    return name, values[0] if len(values) == 1 else values
