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
    grad_cam: Annotated[
        bool, _map("--grad-cam", help="Grad-CAM of --class or the predicted class.")
    ] = False
    layer: Annotated[
        str | None, _map(metavar="NAME", help="For --grad-cam; by default before the last pooling.")
    ] = None
    rollout: Annotated[bool, _map("--rollout", help="A transformer's attention rollout.")] = False
    rectify: Annotated[bool, _map("--rectify", help="Set --cam's negative values to zero.")] = False
    anomaly: Annotated[
        Literal["absolute", "squared"] | None, _map(help="The error of a reconstruction.")
    ] = None
    interpolation: Annotated[
        Literal["linear", "nearest"] | None,
        _map(help="For a map of an inner tensor; by default linear."),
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
        inner = {
            "--attention": self.attention,
            "--cam": self.cam,
            "--grad-cam": self.grad_cam,
            "--rollout": self.rollout,
        }
        given = [name for name, value in (inner | {"--anomaly": self.anomaly}).items() if value]
        at_most_one(given)
        if self.rectify and not self.cam:
            raise roitest.OptionError("--rectify goes with --cam.")
        if self.layer and not self.grad_cam:
            raise roitest.OptionError("--layer goes with --grad-cam.")
        if self.interpolation and not any(inner.values()):
            raise roitest.OptionError(f"--interpolation goes with one of {', '.join(inner)}.")
        if (self.anomaly or self.rollout) and self.label is not None:
            raise roitest.OptionError(
                f"{given[0]} has no classes or channels, so it takes no --class."
            )
        interpolation = self.interpolation or "linear"
        scores: Any = roitest.Output(channel=self.label)
        if self.attention:
            scores = roitest.Attention(self.attention, self.label, interpolation)
        elif self.cam:
            scores = roitest.ClassActivationMap(self.label, interpolation, self.rectify)
        elif self.grad_cam:
            scores = roitest.GradCAM(self.layer, self.label, interpolation)
        elif self.rollout:
            scores = roitest.AttentionRollout(interpolation)
        elif self.anomaly:
            scores = roitest.ReconstructionError(self.anomaly)
        scores = scores if self.gaussian is None else scores.gaussian(self.gaussian)
        return scores if self.box is None else scores.box(self.box)
