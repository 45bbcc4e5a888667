"""Finds the region of an image, and of others like it."""

from __future__ import annotations

from functools import cached_property
from typing import Any

from numpy.typing import ArrayLike

from roitest.arrays import Floats
from roitest.errors import OptionError
from roitest.frontend.functions import FunctionSource
from roitest.frontend.model import Model, load_model
from roitest.frontend.pytorch import is_module
from roitest.frontend.sources import Needs, Source
from roitest.hypotheses.compiling import EngineScorer
from roitest.hypotheses.contrasts import Contrast
from roitest.hypotheses.scorers import Marking, Scorer
from roitest.hypotheses.selections import Selection, implied_selection
from roitest.inference.frame import Frame, checked_mask


def as_source(given: Any, needs_proof: bool) -> Source:
    """From whatever a user may pass as the model."""
    if isinstance(given, Source):
        return given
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
        self._needs = select.map.needs if select else Needs()
        self.runner = source.runner(image, self._needs)
        self.frame = Frame.of(self.runner.image, image)
        self.mask = checked_mask(mask, self.frame.space)
        self.select = contrast.selection(select or implied_selection(self.runner.ending()))

    def mark(self, pixels: Floats) -> Marking:
        """By one plain forward pass, for any image like the frame's."""
        return self.select.select(Scorer(self.runner, pixels), self.mask)

    @cached_property
    def plain(self) -> Marking:
        return self.mark(self.frame.pixels)

    def engine(self) -> EngineScorer:
        """For the frame's image. Its margins are such that the engine can prove things of them."""
        if not isinstance(self.source, Model):
            raise OptionError(
                'Nothing can be proven about a plain function. Use method="split", or give the '
                "network itself."
            )
        return EngineScorer(self.source, self.frame.pixels, self._needs.tensors)
