"""Score maps: one number for each pixel, built as more graph on a network's tensors."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from roitest.arrays import Floats
from roitest.errors import OptionError
from roitest.frontend.network import Network
from roitest.frontend.trace import Trace
from roitest.graph import algebra, peeling, resampling
from roitest.graph.primitives import rectify
from roitest.graph.tensor import Tensor
from roitest.graph.windows import filter_axis
from roitest.hypotheses.layouts import as_channels, output_map
from roitest.hypotheses.stage import Stage

Interpolation = Literal["linear", "nearest"]


class Scores(NamedTuple):
    pixels: Tensor
    guards: tuple[Tensor, ...] = ()
    """Values whose signs chose this map, which the test must condition on too."""


class ScoreMap(ABC):
    """Immutable and hashable, since compiled plans are kept by it."""

    @property
    def named_tensors(self) -> tuple[str, ...]:
        """The names that the user gave, which may be layers of a PyTorch module."""
        return ()

    def settle(self, stage: Stage) -> ScoreMap:
        """This map with any choice that depends on the image made, such as the class."""
        return self

    @abstractmethod
    def tensors(self, network: Network) -> tuple[str, ...]:
        """The network's tensors that `build` reads."""

    @abstractmethod
    def build(self, trace: Trace) -> Scores: ...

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
    def named_tensors(self) -> tuple[str, ...]:
        return (self.name,) if self.name else ()

    def tensors(self, network: Network) -> tuple[str, ...]:
        return (network.tensor_named(self.name),) if self.name else tuple(network.outputs)

    def channels(self, trace: Trace) -> tuple[str, Tensor]:
        """The output's name, and the output as channels × space."""
        return output_map(trace, _FromOutput.tensors(self, trace.network))


@dataclass(frozen=True)
class Output(_FromOutput):
    """A model's output of the image's size. Of a two-class softmax, the default is class 1."""

    channel: int | None = None

    def build(self, trace: Trace) -> Scores:
        name, scores = self.channels(trace)
        count, head = scores.shape[0], trace.network.structure.head(name)
        if self.channel is not None:
            return Scores(peeling.channel(scores, checked_index(self.channel, count, "channel")))
        if count == 1 or (count == 2 and head and head.op_type in ("Softmax", "LogSoftmax")):
            return Scores(peeling.channel(scores, count - 1))
        raise OptionError(
            f"The output {name!r} has {count} channels. Choose one with `of=Output(channel=...)` "
            "(--class), or select with `Argmax` (--argmax)."
        )


@dataclass(frozen=True)
class ClassMargin(_FromOutput):
    """How far the best of some classes leads the best of the rest. None is all but class 0."""

    labels: tuple[int, ...] | None = None

    def build(self, trace: Trace) -> Scores:
        name, scores = self.channels(trace)
        count = scores.shape[0]
        chosen = {checked_index(label, count, "class") for label in self.labels or range(1, count)}
        if not 0 < len(chosen) < count:
            raise OptionError(
                f"Argmax needs a rival class, and {name!r} has only {count}. Use `Threshold`."
            )
        return Scores(lead_of(scores, sorted(chosen)))


@dataclass(frozen=True)
class Attention(ScoreMap):
    """Any named tensor, averaged over its channels or one of them, at the image's size."""

    tensor: str
    channel: int | None = None
    interpolation: Interpolation = "linear"

    @property
    def named_tensors(self) -> tuple[str, ...]:
        return (self.tensor,)

    def tensors(self, network: Network) -> tuple[str, ...]:
        return (network.tensor_named(self.tensor),)

    def build(self, trace: Trace) -> Scores:
        values = as_channels(trace, self.tensors(trace.network)[0])
        if self.channel is None:
            return Scores(to_image_size(channel_mean(values), trace, self.interpolation))
        scores = peeling.channel(values, checked_index(self.channel, values.shape[0], "channel"))
        return Scores(to_image_size(scores, trace, self.interpolation))


@dataclass(frozen=True)
class ReconstructionError(ScoreMap):
    """An anomaly map: how far the output lies from the (scaled) input, averaged over channels."""

    kind: Literal["absolute", "squared"] = "absolute"
    output: str | None = None

    def __post_init__(self) -> None:
        if self.kind not in ("absolute", "squared"):
            raise OptionError(f'The error is "absolute" or "squared", not {self.kind!r}.')

    @property
    def named_tensors(self) -> tuple[str, ...]:
        return Output(self.output).named_tensors

    def tensors(self, network: Network) -> tuple[str, ...]:
        return (*Output(self.output).tensors(network), network.scaled_input)

    def build(self, trace: Trace) -> Scores:
        name, copy = Output(self.output).channels(trace)
        original = as_channels(trace, trace.network.scaled_input)
        if copy.shape != original.shape:
            raise OptionError(
                f"{name!r} has {copy.shape[0]} channels, so it is no reconstruction of the image."
            )
        error = algebra.subtract(copy, original)
        size = rectify(error, leak=-1.0) if self.kind == "absolute" else algebra.power(error, 2)
        return Scores(channel_mean(size))


@dataclass(frozen=True)
class Smoothed(ScoreMap):
    """A map filtered along each axis, with its edges mirrored."""

    source: ScoreMap
    weights: tuple[float, ...]

    @property
    def named_tensors(self) -> tuple[str, ...]:
        return self.source.named_tensors

    def settle(self, stage: Stage) -> ScoreMap:
        return replace(self, source=self.source.settle(stage))

    def tensors(self, network: Network) -> tuple[str, ...]:
        return self.source.tensors(network)

    def build(self, trace: Trace) -> Scores:
        scores, guards = self.source.build(trace)
        taps = len(self.weights)
        weights: Floats = np.array([self.weights])
        for axis, length in enumerate(scores.shape):
            mirrored = np.pad(np.arange(length), (taps // 2, (taps - 1) // 2), mode="symmetric")
            reads = np.lib.stride_tricks.sliding_window_view(mirrored, taps)
            scores = filter_axis(scores, axis, reads, weights)
        return Scores(scores, guards)


def checked_index(index: int, count: int, what: str) -> int:
    if not isinstance(index, int | np.integer) or not 0 <= index < count:
        raise OptionError(f"There is no {what} {index!r}: they run from 0 to {count - 1}.")
    return int(index)


def channel_mean(values: Tensor) -> Tensor:
    return (algebra.reduce_mean(values, [0]) if values.shape[0] > 1 else values)[0]


def lead_of(scores: Tensor, chosen: list[int]) -> Tensor:
    """The best chosen score less the best other one, along the first axis."""
    ordered = peeling.logits(scores) or peeling.same_order(scores)
    rivals = [label for label in range(scores.shape[0]) if label not in chosen]
    ours, theirs = (
        ordered[labels[0]] if len(labels) == 1 else algebra.reduce_max(ordered[labels], [0])[0]
        for labels in (chosen, rivals)
    )
    return algebra.subtract(ours, theirs)


def to_image_size(scores: Tensor, trace: Trace, interpolation: Interpolation) -> Tensor:
    if interpolation not in ("linear", "nearest"):
        raise OptionError(f'The interpolation is "linear" or "nearest", not {interpolation!r}.')
    if math.prod(scores.shape) == 1:
        raise OptionError("The map has a single element, so it cannot mark a region.")
    for axis, length in enumerate(trace.space):
        scores = resampling.resized(scores, axis, length, smoothly=interpolation == "linear")
    return scores
