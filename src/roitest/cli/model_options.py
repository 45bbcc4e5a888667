"""The options that say how to load a model."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

import roitest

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

    def load(self, path: Path, spec: Any) -> Any:
        from roitest.inference.analysis import method_of

        shape = self.input_shape and numbers(self.input_shape, "--input-shape")
        return roitest.load_model(
            path,
            output=self.output,
            fixed_inputs=dict(map(_fixed_input, self.fix or [])),
            scaling=self._scaling(),
            channel_axis=self.channel_axis,
            pieces=self.pieces,
            seed=self.model_seed,
            input_shape=tuple(int(n) or None for n in shape) if shape else None,
            strict=method_of(spec).needs_proof,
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
