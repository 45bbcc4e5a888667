"""What is tested of a marking: its whole region, or each of its lesions."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from roitest.arrays import Bools, Floats, Indices
from roitest.regions import Region


@dataclass(frozen=True, eq=False)
class Surroundings:
    """A part may be compared with those of these pixels that lie outside it."""

    pixels: Bools | None
    """None is all."""
    is_apart: bool = False
    """They hold nothing of any part, so all the lesions of an image have the same background."""

    @cached_property
    def minus_mean(self) -> Floats | None:
        """Weights that subtract their mean, as 1 × space."""
        assert self.pixels is not None
        count = np.count_nonzero(self.pixels)
        return self.pixels[None] / -count if count else None


class Part(NamedTuple):
    region: Region
    surroundings: Surroundings
    family: int = 1
    """How many parts are corrected together."""
    is_alone: bool = False
    """Only this lesion is conditioned on, not the whole region."""


def lesions_of(region: Bools, labels: Indices | None, min_size: int) -> list[Region]:
    """The connected pieces, the largest first. Pixels of different `labels` are never joined."""
    from scipy import ndimage

    neighbours, lesions = np.ones((3,) * region.ndim), []
    groups = region.view(np.uint8) if labels is None else labels * region
    for group, outer in enumerate(ndimage.find_objects(groups), start=1):
        if outer is None:
            continue
        numbers, _ = ndimage.label(groups[outer] == group, neighbours)
        for number, inner in enumerate(ndimage.find_objects(numbers), start=1):
            sides = zip(outer, inner, strict=True)
            box = tuple(slice(a.start + b.start, a.start + b.stop) for a, b in sides)
            lesions.append(Region(box, numbers[inner] == number, region.shape))
    return sorted((each for each in lesions if each.size >= min_size), key=lambda each: -each.size)


def touching(lesion: Region) -> Region:
    """The lesion with the pixels that touch it."""
    from scipy import ndimage

    around = lesion.with_margin(1)
    return around._replace(inside=ndimage.maximum_filter(around.inside, 3, mode="constant"))
