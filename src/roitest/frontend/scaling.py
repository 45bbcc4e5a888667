"""Input scaling, written into the ONNX graph so that the test conditions on it.

Scaling by an image's own statistics depends on its pixels. Done beforehand, it would change the
noise in a way that the test does not know about. It is computed in float64, and only its result is
rounded to the model's own type.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from roitest.errors import OptionError
from roitest.frontend.editing import NodeWriter
from roitest.frontend.images import ImageInput


class Scaling(ABC):
    @abstractmethod
    def write(self, writer: NodeWriter, x: str, image: ImageInput) -> str:
        """Append the nodes that scale `x`, and return the name of the result."""

    def describe(self) -> str:
        """A sentence for the methods paragraph."""
        return "Intensities were scaled by fixed constants before the network."


@dataclass(frozen=True)
class FixedScaling(Scaling):
    """(image − mean) / std, each a number or one number for each channel."""

    mean: float | Sequence[float] = 0.0
    std: float | Sequence[float] = 1.0

    def write(self, writer: NodeWriter, x: str, image: ImageInput) -> str:
        mean, std = (np.asarray(values, float).ravel() for values in (self.mean, self.std))
        if not (np.isfinite(mean).all() and np.isfinite(std).all() and std.all()):
            raise OptionError("FixedScaling needs a finite mean and a finite std other than 0.")
        if image.channels is not None and not {len(mean), len(std)} <= {1, image.channels}:
            raise OptionError(
                f"FixedScaling needs one number, or one for each of {image.channels} channels."
            )
        shape = [-1 if axis == (image.channel_axis or 0) else 1 for axis in range(len(image.shape))]
        centred = writer.node("Sub", x, writer.constant(mean.reshape(shape)))
        return writer.node("Div", centred, writer.constant(std.reshape(shape)))


@dataclass(frozen=True)
class _ByImage(Scaling):
    per_channel: bool = False
    epsilon: float = 0.0
    """Added to the divisor."""

    def describe(self) -> str:
        kind = "z-score" if isinstance(self, ZScoreScaling) else "min-max"
        return f"Each image was {kind} scaled before the network, as part of the selection."

    def _axes(self, image: ImageInput) -> list[int]:
        kept = image.channel_axis if self.per_channel else None
        return [axis for axis in range(1, len(image.shape)) if axis != kept]

    def _divide(self, writer: NodeWriter, x: str, divisor: str) -> str:
        return writer.node("Div", x, writer.node("Add", divisor, writer.constant(self.epsilon)))


@dataclass(frozen=True)
class ZScoreScaling(_ByImage):
    """(image − its mean) / its standard deviation (dividing by n, as NumPy does)."""

    def write(self, writer: NodeWriter, x: str, image: ImageInput) -> str:
        centred = writer.node("Sub", x, writer.reduce("ReduceMean", x, self._axes(image)))
        variance = writer.reduce(
            "ReduceMean", writer.node("Mul", centred, centred), self._axes(image)
        )
        return self._divide(writer, centred, writer.node("Sqrt", variance))


@dataclass(frozen=True)
class MinMaxScaling(_ByImage):
    """(image − its minimum) / (its maximum − its minimum)."""

    def write(self, writer: NodeWriter, x: str, image: ImageInput) -> str:
        low, high = (
            writer.reduce(kind, x, self._axes(image)) for kind in ("ReduceMin", "ReduceMax")
        )
        return self._divide(writer, writer.node("Sub", x, low), writer.node("Sub", high, low))
