"""Selectors find the region of an image: by the engine, by onnxruntime, or by a function."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from roitest.arrays import Bools, Floats
from roitest.errors import ImageError, OptionError
from roitest.frontend.images import ImageInput, real_array, without_spare_axes
from roitest.frontend.model import Model, load_model
from roitest.frontend.pytorch import is_module
from roitest.hypotheses.class_pair import ClassPair, rival_pixels
from roitest.hypotheses.contrasts import OtherClass, Reference
from roitest.hypotheses.maps import Output
from roitest.hypotheses.selections import Selection, Threshold, default_selection
from roitest.hypotheses.stage import Event, RuntimeStage, Stage
from roitest.inference.frame import Frame, as_mask, checked_mask
from roitest.inference.options import Options


class Choice(NamedTuple):
    region: Bools
    available: Bools | None
    """The region may be compared with those of these pixels that lie outside it. None is all."""


class Selector(ABC):
    frame: Frame
    mask: Bools | None

    @abstractmethod
    def choose(self, pixels: Floats) -> Choice:
        """For any image like the frame's."""

    @cached_property
    def plain(self) -> Choice:
        return self.choose(self.frame.pixels)

    def _within_mask(self, region: Bools) -> Choice:
        return Choice(region if self.mask is None else region & self.mask, self.mask)


class ModelSelector(Selector):
    def __init__(self, model: Model, image: ArrayLike, options: Options) -> None:
        self.model = model
        self.frame = Frame.of(model.input, image)
        self.mask = checked_mask(options.mask, self.frame.space)
        self.tensors = options.select.map.named_tensors if options.select else ()
        self.network = model.network(self.frame.pixels.shape, self.tensors)
        self.select: Selection = options.select or default_selection(self.network)
        if (rival := rival_class(options)) is not None:
            self.select = ClassPair(self.select, rival)

    def choose(self, pixels: Floats) -> Choice:
        stage = RuntimeStage(self.model, pixels, self.tensors)
        if (level := _plain_threshold(self.select)) is not None and self._is_one_map(stage):
            # The commonest case needs no graph, which would cost as much as a small network.
            scores = stage.graph_input(tuple(self.network.outputs))
            if not np.isnan(scores).any():
                return self._within_mask(scores.reshape(self.frame.space) > np.float64(level))
        return self.choice_of(self.select.select(stage, self.mask))

    def _is_one_map(self, stage: Stage) -> bool:
        def check() -> bool:
            tensors = stage.trace(tuple(self.network.outputs)).tensors
            batch = self.frame.layout.batch_shape((1, *self.frame.space))
            return [tensor.shape for tensor in tensors.values()] == [batch]

        return self.model.cached((self.network, stage.image.shape, "is one map"), check)

    def event(self) -> Event:
        """The selection in the frame's image, in the form that the engine proves things about."""
        return self.select.select(Stage(self.model, self.frame.pixels, self.tensors), self.mask)

    def choice_of(self, event: Event) -> Choice:
        if not isinstance(self.select, ClassPair):
            return Choice(event.region, self.mask)
        both = event.region | rival_pixels(event)
        return Choice(event.region, both if self.mask is None else both & self.mask)


class FunctionSelector(Selector):
    """The function gets images in the shape that the user gave. Its result shows their layout."""

    def __init__(self, function: Callable[..., Any], image: ArrayLike, options: Options) -> None:
        self._function, self._level = function, _plain_threshold(options.select)
        if (options.select and self._level is None) or rival_class(options) is not None:
            raise OptionError(
                "A function returns the region itself, or scores for `select=Threshold(value)`. "
                "Other selections, and OtherClass, need a model."
            )
        given = real_array(image)
        marks = without_spare_axes(self._marks(given.copy()), min(given.ndim, 2))
        self.frame = Frame.of(_layout(given, marks), given)
        self.mask = checked_mask(options.mask, self.frame.space)
        self.plain = self._choice(marks)

    def choose(self, pixels: Floats) -> Choice:
        return self._choice(self._marks(self.frame.as_given(pixels)))

    def _marks(self, image: Floats) -> Any:
        marks = self._function(image)
        if isinstance(marks, np.ndarray) and marks.dtype == bool and self._level is None:
            return marks
        values = real_array(marks, "The function's result")
        return values if self._level is None else values > self._level

    def _choice(self, marks: Any) -> Choice:
        return self._within_mask(as_mask(marks, self.frame.space, "The function's result"))


def is_function(model: Any) -> bool:
    return callable(model) and not isinstance(model, Model) and not is_module(model)


def as_model(model: Any, needs_proof: bool) -> Any:
    """A `Model`, or the function itself."""
    if isinstance(model, Model):
        return model
    if not is_function(model):
        return load_model(model, strict=needs_proof)
    if needs_proof:
        raise OptionError(
            'Nothing can be proven about a plain function. Use method="split", or give the '
            "network itself."
        )
    return model


def any_selector(model: Any, image: ArrayLike, options: Options) -> Selector:
    """For the methods that only run the model."""
    model = as_model(model, needs_proof=False)
    return (FunctionSelector if is_function(model) else ModelSelector)(model, image, options)


def _plain_threshold(select: Selection | None) -> float | None:
    return select.value if isinstance(select, Threshold) and select.of == Output() else None


def rival_class(options: Options) -> int | None:
    contrast = options.contrast
    contrast = contrast.contrast if isinstance(contrast, Reference) else contrast
    return contrast.label if isinstance(contrast, OtherClass) else None


def _layout(image: Floats, marks: Any) -> ImageInput:
    space = marks.shape
    if without_spare_axes(image, len(space)).shape == space:
        return ImageInput("image", (1, *space), None)
    shape = without_spare_axes(image, len(space) + 1).shape
    if space and space in (shape[1:], shape[:-1]):
        return ImageInput("image", (1, *shape), 1 if space == shape[1:] else len(shape))
    raise ImageError(
        f"The function must return one value for each pixel, but its result has shape {space} "
        f"for an image of shape {image.shape}."
    )
