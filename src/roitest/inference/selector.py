"""Finds the region of an image, and of others like it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from numpy.typing import ArrayLike

from roitest.arrays import Floats
from roitest.frontend.functions import FunctionSource
from roitest.frontend.model import load_model
from roitest.frontend.predictions import Prediction
from roitest.frontend.pytorch import is_module
from roitest.frontend.sources import Needs, Source
from roitest.hypotheses.contrasts import Contrast
from roitest.hypotheses.scorers import Marking, Scorer
from roitest.hypotheses.selections import AsMarked, Selection, implied_selection
from roitest.inference.frame import Frame, checked_mask


def as_source(given: Any, needs_proof: bool) -> Source:
    """From whatever a user may pass as the model."""
    if isinstance(given, Source):
        return given
    if isinstance(given, list | tuple) and given and all(isinstance(p, Prediction) for p in given):
        return Prediction([prediction.values for prediction in given])
    if not callable(given) or is_module(given):
        return load_model(given, strict=needs_proof)
    return FunctionSource(given)


class Selector:
    def __init__(
        self,
        source: Source,
        image: ArrayLike,
        mask: ArrayLike | None,
        select: Selection | None,
        contrast: Contrast,
    ) -> None:
        self.source = source
        self.runner = source.runner(image, select.map.needs if select else Needs())
        self.frame = Frame.of(self.runner.image, image)
        self.mask = checked_mask(mask, self.frame.space)
        self.select = contrast.selection(select or implied_selection(self.runner.ending()))

    @property
    def has_scores(self) -> bool:
        """Or does the source give only the region?"""
        return self.source.can_rerun and not isinstance(self.select, AsMarked)

    def replace_image(self, pixels: Floats) -> None:
        pixels.setflags(write=False)
        self.frame = replace(self.frame, pixels=pixels)
        self.__dict__.pop("plain", None)

    def mark(self, pixels: Floats) -> Marking:
        """By one plain forward pass, for any image like the frame's."""
        return self.select.select(Scorer(self.runner, pixels), self.mask)

    @cached_property
    def plain(self) -> Marking:
        return self.mark(self.frame.pixels)

    def with_strengths(self) -> tuple[Marking, Floats]:
        """The image's marking and how strongly each pixel is marked, from one forward pass."""
        scorer = Scorer(self.runner, self.frame.pixels)
        return self.select.select(scorer, self.mask), self.select.strengths(scorer, self.mask)

    def mark_many(self, images: Sequence[Floats]) -> list[Marking]:
        names, markings = self.select.map.tensors(self.runner), []
        for image, results in zip(images, self.runner.run_many(images, names), strict=True):
            (scorer := Scorer(self.runner, image)).hold(names, results)
            markings.append(self.select.select(scorer, self.mask))
        return markings
