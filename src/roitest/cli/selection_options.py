"""The options that say how scores become a region."""

from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, Literal

import typer

import roitest
from roitest.cli.groups import at_most_one

_rule = partial(typer.Option, rich_help_panel="Region: choose one rule", show_default=False)
_map = partial(typer.Option, rich_help_panel="Score map: by default the output", show_default=False)


@dataclass(frozen=True)
class SelectionOptions:
    threshold: Annotated[
        float | None, _rule(metavar="T", help="Scores above T, on the model's own scale.")
    ] = None
    min_max_threshold: Annotated[
        float | None, _rule(metavar="T", help="Scores above T once scaled to run from 0 to 1.")
    ] = None
    top_k: Annotated[int | None, _rule(metavar="K", help="The K highest scores.")] = None
    top_share: Annotated[
        float | None, _rule(metavar="SHARE", help="This share of the pixels, by score.")
    ] = None
    argmax: Annotated[
        bool, _rule("--argmax", help="Where --class wins; by default any class but 0.")
    ] = False
    label: Annotated[
        int | None, _map("--class", metavar="N", help="The class or channel of the map.")
    ] = None
    attention: Annotated[
        str | None, _map(metavar="TENSOR", help="An inner tensor, brought to the image's size.")
    ] = None
    cam: Annotated[
        bool, _map("--cam", help="The class activation map of --class or the predicted class.")
    ] = False
    rectify: Annotated[bool, _map("--rectify", help="Set --cam's negative values to zero.")] = False
    anomaly: Annotated[
        Literal["absolute", "squared"] | None, _map(help="The error of a reconstruction.")
    ] = None
    interpolation: Annotated[
        Literal["linear", "nearest"] | None,
        _map(help="For --attention and --cam; by default linear."),
    ] = None
    gaussian: Annotated[
        float | None, _map(metavar="SIGMA", help="Smooth the map with a Gaussian, in pixels.")
    ] = None
    box: Annotated[int | None, _map(metavar="SIZE", help="Smooth the map with a box.")] = None

    def selection(self) -> Any:
        """For `region_test`'s `select`."""
        rules: dict[str, tuple[Any, Any]] = {
            "--threshold": (self.threshold, roitest.Threshold),
            "--min-max-threshold": (self.min_max_threshold, roitest.MinMaxThreshold),
            "--top-k": (self.top_k, roitest.TopK),
            "--top-share": (self.top_share, roitest.TopShare),
        }
        given = [name for name, (value, _) in rules.items() if value is not None]
        at_most_one(given + ["--argmax"] * self.argmax)
        if given:
            value, rule = rules[given[0]]
            return rule(value, of=self._score_map())
        if self == SelectionOptions(argmax=True, label=self.label):
            return roitest.Argmax(self.label)
        if self.argmax:
            raise roitest.OptionError("--argmax works on the output, and takes only --class.")
        if self != SelectionOptions():
            raise roitest.OptionError(
                f"Say how the map becomes a region, with one of {', '.join(rules)}."
            )
        return None

    def _score_map(self) -> Any:
        sources = {"--attention": self.attention, "--cam": self.cam, "--anomaly": self.anomaly}
        at_most_one([name for name, value in sources.items() if value])
        if self.rectify and not self.cam:
            raise roitest.OptionError("--rectify goes with --cam.")
        if self.interpolation and not (self.attention or self.cam):
            raise roitest.OptionError("--interpolation goes with --attention or --cam.")
        if self.anomaly and self.label is not None:
            raise roitest.OptionError("--anomaly averages over all channels, and takes no --class.")
        scores: Any = roitest.Output(channel=self.label)
        if self.attention:
            scores = roitest.Attention(self.attention, self.label, self.interpolation or "linear")
        elif self.cam:
            scores = roitest.ClassActivationMap(
                self.label, self.interpolation or "linear", self.rectify
            )
        elif self.anomaly:
            scores = roitest.ReconstructionError(self.anomaly)
        scores = scores if self.gaussian is None else scores.gaussian(self.gaussian)
        return scores if self.box is None else scores.box(self.box)
