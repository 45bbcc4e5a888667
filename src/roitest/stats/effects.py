"""Inverts the test: the means at which the statistic has a given tail. In standard errors."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

from roitest.arrays import Interval
from roitest.stats.pvalues import Question, Tolerance, common, merged

# Further from the statistic than this, rounding blurs the ends of the truncation set.
FURTHEST = 2.0**22
LOG_RESOLUTION = 1e-10
MOST_STEPS = 80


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

    def outermost(self, inside: Sequence[Interval], undecided: Sequence[Interval]) -> float:
        """The limit if all that is undecided turns out for the worst, so it is never too tight.

        That worst case is one fixed set, so its tail falls steadily as the mean moves outward.
        """
        outward, goal = -1 if self.side == "greater" else 1, math.log(self.tail) - LOG_RESOLUTION
        extreme_side = (self.statistic, math.inf) if outward < 0 else (-math.inf, self.statistic)
        worst = merged([*inside, *common(undecided, [extreme_side])])

        def excess(distance: float) -> float:
            question = self.question(self.statistic + outward * distance)
            return question.log_pvalue_bounds(worst)[1] - goal

        return self.statistic + outward * _root(excess)

    def is_settled(
        self, mean: float, inside: Sequence[Interval], undecided: Sequence[Interval]
    ) -> bool:
        """Whether what is undecided can no longer move the outermost limit, `mean`."""
        if math.isinf(mean):
            return not undecided
        return self.tolerance.is_met(*self.question(mean).log_pvalue_bounds(inside, undecided))


def _root(falling: Callable[[float], float]) -> float:
    """Where a falling function is zero, give or take the resolution; if in doubt, beyond it."""
    near, far = 0.0, 2.0
    above, below = falling(near), falling(far)
    while below > 0:
        if far >= FURTHEST:
            return math.inf
        near, above, far = far, below, 4 * far
        below = falling(far)
    while above < 0:
        if near <= -FURTHEST:
            return near
        near, far, below = 4 * near - 2, near, above
        above = falling(near)
    # False position, with the weight of an end halved whenever it stays twice (Illinois).
    moved = 0
    for _ in range(MOST_STEPS):
        point = near + (far - near) * above / (above - below)
        value = falling(point)
        if abs(value) < LOG_RESOLUTION:
            return point
        if value > 0:
            near, above, below, moved = point, value, below / 2 if moved > 0 else below, 1
        else:
            far, below, above, moved = point, value, above / 2 if moved < 0 else above, -1
    return far
