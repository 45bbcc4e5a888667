"""Score maps: one number for each pixel, made from a source's tensors."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from roitest.errors import OptionError
from roitest.frontend.sources import Needs, Runner
from roitest.hypotheses.layouts import output_map
from roitest.hypotheses.placement import Interpolation, channels_on_grid
from roitest.hypotheses.scorers import Layers, Scorer
from roitest.hypotheses.values import Values, channel_of, class_order, filtered

# The most taps of a filter that adds little to a network's work: a Gaussian of 4 pixels.
LIGHT_SMOOTHING = 33


class Scores(NamedTuple):
    pixels: Values
    guards: tuple[Values, ...] = ()
    """Values whose signs chose this map, which the test must condition on too."""


class ScoreMap(ABC):
    """Immutable and hashable, since compiled selections are kept by it."""

    @property
    def needs(self) -> Needs:
        return Needs()

    @property
    def is_near_output(self) -> bool:
        """Is it one channel of the output, at most lightly smoothed?"""
        return False

    def describe(self) -> str:
        """For the methods paragraph."""
        return f"the map {self!r}"

    def settle(self, scorer: Scorer) -> ScoreMap:
        """This map with any choice that depends on the image made, such as the class."""
        return self

    @abstractmethod
    def tensors(self, runner: Runner) -> tuple[str, ...]:
        """The source's tensors that `build` reads."""

    @abstractmethod
    def build(self, layers: Layers) -> Scores: ...

    def gaussian(self, sigma: float) -> ScoreMap:
        """Smoothed as by `scipy.ndimage.gaussian_filter(scores, sigma)`."""
        if not 0 < sigma <= 1000:
            raise OptionError(
                f"The smoothing's sigma must be a positive number of pixels, not {sigma}."
            )
        radius = int(4 * sigma + 0.5)
        weights = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2)
        return Smoothed(self, tuple((weights / weights.sum()).tolist()))

    def box(self, size: int) -> ScoreMap:
        """Smoothed as by `scipy.ndimage.uniform_filter(scores, size)`."""
        if not 1 <= size <= 8000 or size != int(size):
            raise OptionError(f"The box's size must be a positive whole number, not {size}.")
        return Smoothed(self, (1 / size,) * int(size))


@dataclass(frozen=True)
class _FromOutput(ScoreMap):
    name: str | None = None
    """Needed only if several outputs have the image's size. It may be an inner tensor too."""

    @property
    def needs(self) -> Needs:
        return Needs((self.name,) if self.name else (), channels=self._reads_channels)

    @property
    def _reads_channels(self) -> bool:
        return True

    def tensors(self, runner: Runner) -> tuple[str, ...]:
        return (runner.tensor_named(self.name),) if self.name else tuple(runner.outputs)

    def channels(self, layers: Layers) -> tuple[str, Values]:
        """The output's name, and the output as channels × space."""
        return output_map(layers, _FromOutput.tensors(self, layers.runner))


@dataclass(frozen=True)
class Output(_FromOutput):
    """A model's output of the image's size. Of a two-class softmax, the default is class 1."""

    channel: int | None = None

    @property
    def _reads_channels(self) -> bool:
        return self.channel is not None

    @property
    def is_near_output(self) -> bool:
        return True

    def describe(self) -> str:
        return f"{_channel_words(self.channel)}its output{f' {self.name}' if self.name else ''}"

    def build(self, layers: Layers) -> Scores:
        name, scores = self.channels(layers)
        count = scores.shape[0]
        if self.channel is not None:
            return Scores(channel_of(scores, checked_index(self.channel, count, "channel")))
        if count == 1 or (count == 2 and layers.runner.structure.ending(name) == "softmax"):
            return Scores(channel_of(scores, count - 1))
        raise OptionError(
            f"The output {name!r} has {count} channels. Choose one with `of=Output(channel=...)` "
            "(--class), or select with `Argmax` (--argmax)."
        )


@dataclass(frozen=True)
class ClassMargin(_FromOutput):
    """How far the best of some classes leads the best of the rest. None is all but class 0."""

    labels: tuple[int, ...] | None = None

    def build(self, layers: Layers) -> Scores:
        name, scores = self.channels(layers)
        count = scores.shape[0]
        if count == 1 and layers.runner.ending() == "region" and (scores % 1 == 0).all():
            # The source has taken the argmax already.
            return Scores(np.isin(scores[0], self.labels) if self.labels else scores[0] != 0)
        chosen = {checked_index(label, count, "class") for label in self.labels or range(1, count)}
        if not 0 < len(chosen) < count:
            raise OptionError(
                f"Argmax needs a rival class, and {name!r} has only {count}. Use `Threshold`."
            )
        return Scores(lead_of(scores, sorted(chosen)))


@dataclass(frozen=True)
class Attention(ScoreMap):
    """Any named tensor, averaged over its channels or one of them, laid over the image."""

    tensor: str
    channel: int | None = None
    interpolation: Interpolation = "linear"

    @property
    def needs(self) -> Needs:
        return Needs((self.tensor,))

    def describe(self) -> str:
        part = _channel_words(self.channel) or "the channel mean of "
        return f"{part}its tensor {self.tensor} (after {self.interpolation} interpolation)"

    def tensors(self, runner: Runner) -> tuple[str, ...]:
        return (runner.tensor_named(self.tensor),)

    def build(self, layers: Layers) -> Scores:
        values, grid = channels_on_grid(layers, self.tensors(layers.runner)[0])
        if self.channel is None:
            return Scores(grid.to_image_size(values.mean(axis=0), self.interpolation))
        scores = channel_of(values, checked_index(self.channel, values.shape[0], "channel"))
        return Scores(grid.to_image_size(scores, self.interpolation))


@dataclass(frozen=True)
class ReconstructionError(ScoreMap):
    """An anomaly map: how far the output lies from the (scaled) input, averaged over channels."""

    kind: Literal["absolute", "squared"] = "absolute"
    output: str | None = None

    def __post_init__(self) -> None:
        if self.kind not in ("absolute", "squared"):
            raise OptionError(f'The error is "absolute" or "squared", not {self.kind!r}.')

    @property
    def needs(self) -> Needs:
        return Output(self.output).needs._replace(channels=True)

    def describe(self) -> str:
        return f"its {self.kind} reconstruction error"

    def tensors(self, runner: Runner) -> tuple[str, ...]:
        return (*Output(self.output).tensors(runner), runner.scaled_input)

    def build(self, layers: Layers) -> Scores:
        name, copy = Output(self.output).channels(layers)
        _, original = output_map(layers, [layers.runner.scaled_input])
        if copy.shape != original.shape:
            raise OptionError(
                f"{name!r} has {copy.shape[0]} channels, so it is no reconstruction of the image."
            )
        error = copy - original
        return Scores((abs(error) if self.kind == "absolute" else error**2).mean(axis=0))


@dataclass(frozen=True)
class Smoothed(ScoreMap):
    """A map filtered along each axis, with its edges mirrored."""

    source: ScoreMap
    weights: tuple[float, ...]

    @property
    def needs(self) -> Needs:
        return self.source.needs

    @property
    def is_near_output(self) -> bool:
        return isinstance(self.source, Output) and len(self.weights) <= LIGHT_SMOOTHING

    def describe(self) -> str:
        shape, taps = "box" if len(set(self.weights)) == 1 else "Gaussian", len(self.weights)
        return f"{self.source.describe()}, smoothed by a {shape} filter {taps} pixels wide,"

    def settle(self, scorer: Scorer) -> ScoreMap:
        return replace(self, source=self.source.settle(scorer))

    def tensors(self, runner: Runner) -> tuple[str, ...]:
        return self.source.tensors(runner)

    def build(self, layers: Layers) -> Scores:
        scores, guards = self.source.build(layers)
        taps = len(self.weights)
        for axis, length in enumerate(scores.shape):
            mirrored = np.pad(np.arange(length), (taps // 2, (taps - 1) // 2), mode="symmetric")
            reads = np.lib.stride_tricks.sliding_window_view(mirrored, taps)
            scores = filtered(scores, axis, reads, np.array([self.weights]))
        return Scores(scores, guards)


def checked_index(index: int, count: int, what: str) -> int:
    if not isinstance(index, int | np.integer) or not 0 <= index < count:
        raise OptionError(f"There is no {what} {index!r}: they run from 0 to {count - 1}.")
    return int(index)


def _channel_words(channel: int | None) -> str:
    return "" if channel is None else f"channel {channel} of "


def lead_of(scores: Values, chosen: list[int]) -> Values:
    """The best chosen score less the best other one, along the first axis."""
    ordered = class_order(scores)
    rivals = [label for label in range(scores.shape[0]) if label not in chosen]
    return ordered[chosen].max(axis=0) - ordered[rivals].max(axis=0)
