"""A runner whose inner tensors can be read: an ONNX network or a PyTorch module."""

from __future__ import annotations

import difflib
from abc import abstractmethod
from collections.abc import Callable, Hashable, Iterable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from roitest.arrays import Array, Floats, Shape
from roitest.errors import OptionError
from roitest.frontend.places import Places
from roitest.frontend.sources import Runner
from roitest.frontend.structure import Structure

Item = TypeVar("Item")


class Tail(NamedTuple):
    """The part of a network from one inner tensor to another, as a function."""

    shape: Shape
    """Of the first tensor."""
    is_half: bool
    """It computes in 16 bits."""
    run: Callable[[Floats], Array]


class LayeredRunner(Runner):
    structure: Structure

    def __init__(self) -> None:
        self._remembered: dict[Hashable, Any] = {}

    def remembered(self, key: Hashable, build: Callable[[], Item]) -> Item:
        """Keep something small that was derived from the graph."""
        if key not in self._remembered:
            self._remembered[key] = build()
        item: Item = self._remembered[key]
        return item

    def image_shape(self, space: Shape) -> Shape:
        return (self.image.channels or 1, *space)

    @abstractmethod
    def tail(self, start: str, end: str, space: Shape) -> Tail:
        """The image must reach `end` through `start` alone."""

    @abstractmethod
    def places(self, name: str, space: Shape) -> Places:
        """Where in an image of this spatial shape each of the tensor's values lies."""

    def gradient(self, tensor: str, logits: str, label: int | None) -> str | None:
        """A name under which `run` gives a class's derivatives in `tensor`, if it can.

        Without a label the class is the predicted one. A single logit is that of class 1.
        """
        return None

    def nearest_layer(self, tensor: str) -> str:
        """The innermost layer whose result holds the same values, or else the tensor itself."""
        return tensor


def probe_image(shape: Shape, seed: int = 0) -> Floats:
    """What is learnt about a model must not depend on the tested image, so it is learnt on this."""
    return np.random.default_rng(seed).random(shape)


def unknown_name(what: str, name: str, known: Iterable[str], advice: str) -> OptionError:
    close = difflib.get_close_matches(name, known, cutoff=0.5)
    hint = f"Did you mean {' or '.join(map(repr, close))}? " if close else ""
    return OptionError(f"The model has no {what} {name!r}. {hint}{advice}")
