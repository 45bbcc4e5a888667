"""Inverts the test: the means at which the statistic has a given tail. In standard errors."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

from roitest.arrays import Interval
from roitest.stats.pvalues import Question, Tolerance

# Further from the statistic than this, rounding blurs the ends of the truncation set.
FURTHEST = 2.0**22
RESOLUTION = 1e-9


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
        outward, goal = -1 if self.side == "greater" else 1, math.log(self.tail)

        def is_rejected(distance: float) -> bool:
            question = self.question(self.statistic + outward * distance)
            return question.log_pvalue_bounds(inside, undecided)[1] < goal

        near, far = -1.0, 1.0
        while not is_rejected(far):
            if far >= FURTHEST:
                return outward * math.inf
            near, far = far, 2 * far
        while near > -FURTHEST and is_rejected(near):
            near, far = 2 * near, near
        while far - near > RESOLUTION * max(abs(far), 1.0):
            middle = (near + far) / 2
            near, far = (near, middle) if is_rejected(middle) else (middle, far)
        return self.statistic + outward * far

    def is_settled(
        self, mean: float, inside: Sequence[Interval], undecided: Sequence[Interval]
    ) -> bool:
        """Whether what is undecided can no longer move the outermost limit, `mean`."""
        if math.isinf(mean):
            return not undecided
        return self.tolerance.is_met(*self.question(mean).log_pvalue_bounds(inside, undecided))
