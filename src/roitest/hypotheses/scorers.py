"""Where a selection meets a source and an image."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from roitest.arrays import Array, Bools, Floats, Indices, Shape
from roitest.errors import ImageError
from roitest.frontend.sources import Runner
from roitest.hypotheses.values import Values
from roitest.regions import Region


class Layers(NamedTuple):
    """Some of a source's tensors, for an image of the spatial shape `space`."""

    runner: Runner
    space: Shape
    tensors: dict[str, Values]


Builder = Callable[[Layers], Sequence[Values]]


class Margins(NamedTuple):
    """Values whose signs fix a selection, laid end to end."""

    values: Floats
    compiled: Any = None
    """If the engine computed them: the `CompiledMargins` that does so for any image."""
    scale: float = 0.0
    """That of the scores, if these are differences between them that may all be far smaller."""


@dataclass(frozen=True, eq=False)
class Marking:
    """A selected region, and the signs that fix it.

    The margins start with one for each pixel, unless `is_pixelwise` is false. Any others are
    guards, such as the lead of the predicted class.
    """

    region: Bools
    margins: Margins
    required: Bools | None = None
    """Which of the margins count. None is all."""
    is_pixelwise: bool = True
    rivals: Bools | None = None
    """The only pixels to compare the region with, if the selection chose those too."""
    labels: Indices | None = None
    """If the source told objects or classes apart within the region."""
    choice: Hashable = None
    """Whatever else was chosen by the image, such as the predicted class."""

    def agrees_with(self, other: Marking, near: Region | None = None) -> bool:
        """Is it the same selection, everywhere or on the pixels of `near`?"""
        pairs = zip(self._arrays(near), other._arrays(near), strict=True)
        return self.choice == other.choice and all(a is b or np.array_equal(a, b) for a, b in pairs)

    def _arrays(self, near: Region | None) -> list[Any]:
        marks = self.region if self.labels is None else self.labels
        return [marks if near is None else marks[near.box][near.inside], self.rivals]


class Scorer:
    """Computes what selections build, on the arrays of one plain forward pass."""

    def __init__(self, runner: Runner, image: Floats) -> None:
        """`image` is channels × space."""
        self.runner, self.image, self.space = runner, image, image.shape[1:]
        self._results: dict[tuple[str, ...], Layers] = {}

    def evaluate(self, key: Hashable | None, names: tuple[str, ...], build: Builder) -> Margins:
        """Build on the named tensors. With a key, `build` is the same for every image."""
        margins = self._margins(key, names, build)
        if np.count_nonzero(np.isnan(margins.values)):
            raise ImageError("The model's scores are NaN for this image.")
        return margins

    def hold(self, names: tuple[str, ...], results: Sequence[Array]) -> None:
        """Take the results of a pass that was run already."""
        tensors = (np.asarray(each, np.float64) for each in results)
        self._results[names] = Layers(
            self.runner, self.space, dict(zip(names, tensors, strict=True))
        )

    def _margins(self, key: Hashable | None, names: tuple[str, ...], build: Builder) -> Margins:
        if names not in self._results:
            self.hold(names, self.runner.run(self.image, names))
        parts = [np.ravel(part) for part in build(self._results[names])]
        return Margins(parts[0] if len(parts) == 1 else np.concatenate(parts))
