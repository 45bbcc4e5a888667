"""Inverts the test: the means at which the statistic has a given tail. In standard errors."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Literal, NamedTuple

from roitest.stats.pvalues import Knowledge, Question, Tolerance

# Further from the statistic than this, rounding blurs the ends of the truncation set.
FURTHEST = 2.0**22
LOG_RESOLUTION = 1e-10


class Limit(NamedTuple):
    """A confidence limit: the mean at which `side` of the statistic has the probability `tail`.

    "greater" gives the lower limit, and "less" the upper one.
    """

    statistic: float
    side: Literal["greater", "less"]
    tail: float

    @property
    def tolerance(self) -> Tolerance:
        return Tolerance(rtol=0.0, atol=1e-4 * self.tail)

    def question(self, mean: float) -> Question:
        return Question(self.statistic, self.side, mean)

    def outermost(self, known: Knowledge) -> float:
        """The limit if all that is undecided turns out for the worst, so it is never too tight.

        That worst case is one fixed set, so its tail falls steadily as the mean moves outward.
        """
        outward, goal = -1 if self.side == "greater" else 1, math.log(self.tail) - LOG_RESOLUTION

        def excess(distance: float) -> float:
            return known.log_bounds(self.question(self.statistic + outward * distance))[1] - goal

        return self.statistic + outward * _root(excess)

    def is_settled(self, mean: float, known: Knowledge) -> bool:
        """Whether what is undecided can no longer move the outermost limit, `mean`."""
        if math.isinf(mean):
            return not known.undecided
        return known.is_close_enough(known.log_bounds(self.question(mean)), self.tolerance)


def _root(falling: Callable[[float], float]) -> float:
    """Where a falling function is zero; infinite if that is too far out."""
    from scipy.optimize import brentq

    near, far = 0.0, 2.0
    while falling(far) > 0:
        if far >= FURTHEST:
            return math.inf
        near, far = far, 4 * far
    while falling(near) < 0:
        if near <= -FURTHEST:
            return near
        near, far = 4 * near - 2, near
    return float(brentq(falling, near, far))
