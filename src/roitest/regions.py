"""A set of pixels in a box around it, so that a small lesion costs little in a large image."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from roitest.arrays import Bools, Floats, Shape


class Region(NamedTuple):
    box: tuple[slice, ...]
    inside: Bools
    """Of the box's shape."""
    space: Shape

    @classmethod
    def of(cls, pixels: Bools) -> Region:
        """With the whole image as its box."""
        return cls(tuple(slice(0, length) for length in pixels.shape), pixels, pixels.shape)

    @property
    def size(self) -> int:
        return int(np.count_nonzero(self.inside))

    def dense(self) -> Bools:
        """In the image's shape. Do not write to it."""
        if self.inside.shape == self.space:
            return self.inside
        pixels = np.zeros(self.space, bool)
        pixels[self.box] = self.inside
        return pixels

    def centre(self) -> Floats:
        """The mean index along each axis."""
        places = zip(self.box, self.inside.nonzero(), strict=True)
        return np.array([side.start + indices.mean() for side, indices in places])

    def with_margin(self, margin: int) -> Region:
        """The same pixels, of which there must be some, in a box that reaches this far out."""
        box, old, new = [], [], []
        for axis, (side, length) in enumerate(zip(self.box, self.space, strict=True)):
            others = tuple(other for other in range(len(self.space)) if other != axis)
            first, last = np.flatnonzero(self.inside.any(others))[[0, -1]].tolist()
            start = max(side.start + first - margin, 0)
            box.append(slice(start, min(side.start + last + 1 + margin, length)))
            old.append(slice(first, last + 1))
            new.append(slice(side.start + first - start, side.start + last + 1 - start))
        inside = np.zeros([side.stop - side.start for side in box], bool)
        inside[*new] = self.inside[*old]
        return Region(tuple(box), inside, self.space)
