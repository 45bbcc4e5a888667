"""Where images with nothing in them come from: a simulation, or the user's clear scans."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from roitest.arrays import Bools, Floats, Shape
from roitest.errors import NoiseError, OptionError
from roitest.frontend.model import Model
from roitest.hypotheses.contrasts import Reference
from roitest.inference.frame import Frame
from roitest.inference.hypothesis import Hypothesis, reference_scans
from roitest.inference.options import Options, is_number, require_count
from roitest.inference.selectors import any_selector
from roitest.limits import require_pixels
from roitest.stats.noise import NoiseModel


class Null(NamedTuple):
    pixels: Floats
    """Channels × space."""
    frame: Frame
    mask: Bools | None
    keywords: dict[str, Any]
    """For `region_test`."""


class Nulls(ABC):
    count: int

    @abstractmethod
    def get(self, index: int, rng: np.random.Generator) -> Null: ...


class ClearScans(Nulls):
    def __init__(
        self,
        model: Any,
        scans: Sequence[Any],
        per_scan: Mapping[str, Sequence[Any]],
        keywords: dict[str, Any],
    ) -> None:
        self._model, self._scans, self._per_scan, self._keywords = model, scans, per_scan, keywords
        self.count = len(scans)
        if not self.count:
            raise OptionError("There are no scans to calibrate on.")
        for name, values in per_scan.items():
            if len(values) != self.count:
                raise OptionError(f"There are {self.count} scans, but {len(values)} of `{name}`.")

    def get(self, index: int, rng: np.random.Generator) -> Null:
        keywords = self._keywords | {name: each[index] for name, each in self._per_scan.items()}
        selector = any_selector(self._model, self._scans[index], Options(**keywords))
        return Null(selector.frame.pixels, selector.frame, selector.mask, keywords)


class Simulation(Nulls):
    """A fixed mean plus noise. References are drawn afresh too, since their noise counts."""

    def __init__(
        self,
        model: Any,
        count: int,
        shape: Shape | None,
        background: Any,
        noise: Any,
        keywords: dict[str, Any],
    ) -> None:
        options = Options(**keywords)
        self.count, self._keywords = count, keywords
        if options.null_value and background is None:
            raise OptionError("A flat image does not meet this `null_value`. Give a `background`.")
        self._reference = options.contrast if isinstance(options.contrast, Reference) else None
        example = np.random.default_rng(0).random(_given_shape(model, shape, background, options))
        selector = any_selector(model, example, options)
        self._frame = frame = selector.frame
        self._mask = selector.mask
        scans = [] if self._reference is None else reference_scans(self._reference, frame)
        self._references = len(scans)
        mean = background if background is not None else options.template
        if mean is None:
            fitted = np.mean(scans, axis=0) if scans else 0.0
        else:
            fitted = frame.fit_mean(mean, "The background")
        self._mean = np.broadcast_to(fitted, frame.pixels.shape)
        if noise is not None:
            is_model = isinstance(noise, NoiseModel)
            sigma, covariance = (None, noise) if is_model else (noise, None)
            options = replace(options, sigma=sigma, covariance=covariance)
        hypothesis = Hypothesis(frame, self._mask, options)
        if hypothesis.is_approximate:
            raise NoiseError("Say what noise to simulate with `noise` (--true-sigma).")
        self._noise, self._reference_noise = hypothesis.noise, hypothesis.reference_noise

    def get(self, index: int, rng: np.random.Generator) -> Null:
        keywords, shape = self._keywords, self._mean.shape
        if (given := self._reference) is not None:
            draws = (self._reference_noise.draw(rng, shape) for _ in range(self._references))
            scans = [self._frame.as_given(self._mean + draw) for draw in draws]
            fresh = Reference(
                scans, contrast=given.contrast, sigma=given.sigma, covariance=given.covariance
            )
            keywords = keywords | {"contrast": fresh}
        return Null(self._mean + self._noise.draw(rng, shape), self._frame, self._mask, keywords)


def _given_shape(model: Any, shape: Shape | None, background: Any, options: Options) -> Shape:
    """The shape in which the user would pass an image."""
    if shape is None:
        maps: tuple[Any, ...] = (background, options.template, options.mask, options.sigma)
        shape = next((np.shape(each) for each in maps if np.ndim(each) > 1), None)
    if shape is None and isinstance(model, Model) and None not in model.input.space:
        shape = tuple(length or 0 for length in model.input.space)
    if shape is None:
        raise OptionError("Give clear scans, or the `shape` (--shape) of the images to simulate.")
    if is_number(shape):
        raise OptionError(f"`shape` needs a length for each axis, such as ({shape}, {shape}).")
    for length in shape:
        require_count("shape", length, least=1)
    require_pixels(math.prod(shape))
    if isinstance(model, Model) and len(shape) == len(model.input.space):
        return model.input.batch_shape((model.input.channels or 1, *shape))
    return tuple(shape)


def ball(null: Null, radius: float, rng: np.random.Generator) -> Bools:
    """A round lesion at a random place; wholly within the image and the mask, if it fits."""
    from scipy import ndimage

    space = null.frame.space
    allowed = np.ones(space, bool) if null.mask is None else null.mask
    edges = [(0, 0) if length == 1 else (1, 1) for length in space]
    inner = tuple(slice(pad, pad + length) for (pad, _), length in zip(edges, space, strict=True))
    depth = ndimage.distance_transform_edt(np.pad(allowed, edges))[inner]
    places = np.flatnonzero(depth > radius if depth.max() > radius else depth == depth.max())
    centre = np.unravel_index(rng.choice(places), space)
    offsets = zip(np.indices(space, sparse=True), centre, strict=True)
    return np.asarray(allowed & (sum((axis - at) ** 2 for axis, at in offsets) <= radius**2))
