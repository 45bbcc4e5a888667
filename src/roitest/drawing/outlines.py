"""Where a plane's outlines run, and where their numbers stand. x is across, and y down."""

from collections.abc import Iterable, Sequence

import numpy as np

from roitest.arrays import Array
from roitest.drawing.views import outline

Point = tuple[float, float]
Stretch = tuple[int, int, int, int]

# Of a crowd of numbers, only so many are kept clear of.
_MOST_APART = 50
# The places to try, to the right and down, in units of a number's size.
_SHIFTS = ((0, 0), (1.3, 0), (-1.3, 0), (0, -1.1), (1.3, -1.1), (-1.3, -1.1))


def stretches_around(pixels: Sequence[Array], signal_height: int = 1) -> list[Stretch]:
    """(x0, y0, x1, y1), the first along the top. It costs the size of the pixels' box."""
    corner = [int(each.min()) for each in pixels]
    within = [each - start for each, start in zip(pixels, corner, strict=True)]
    region = np.zeros([each.max() + 1 for each in within], bool)
    region[*within] = True
    if region.ndim == 1:
        stretches = np.array(outline(region[None])) * ([1, signal_height] * 2) + [corner[0], 0] * 2
    else:
        stretches = np.array(outline(region)) + corner[::-1] * 2
    return list(map(tuple, stretches.tolist()))


def top_of(stretches: Sequence[Stretch]) -> Point:
    left, top, right, _ = stretches[0]
    return (left + right) / 2, top


def number_places(tops: Iterable[Point], size: float, width: float) -> list[Point]:
    """For the foot of each number of this size: at its outline's top, or beside an earlier one.

    One that had to move needs a line to its outline.
    """
    places: list[Point] = []

    def is_free(place: Point) -> bool:
        earlier = places[:_MOST_APART]
        return all(abs(place[0] - x) > 1.2 * size or abs(place[1] - y) > size for x, y in earlier)

    for x, y in tops:
        options = [
            (
                min(max(x + right * size, size / 2), width - size / 2),
                max(y + down * size, 1.3 * size),
            )
            for right, down in _SHIFTS
        ]
        places.append(next(filter(is_free, options), options[0]))
    return places
