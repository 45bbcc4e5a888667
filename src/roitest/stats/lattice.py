"""A p-value from plain forward passes, with nothing assumed between them.

Lay points along the line, one of them on the statistic t, a unit apart on a fixed scale g(z). Given
g(t) modulo 1, the statistic is one of those points, with a probability in proportion to the normal
density there times the points' spacing. Condition also on a set of points that all give the same
selection, and that any of them would have led to. The share of that set which is at least as
extreme as t, itself included, is then a valid p-value for any function at all.

The set is the *run* of every `COARSE`th point around t, up to the first that selects otherwise.
If that run is too short to resolve a p-value, it is the run of all points instead, less those
whose own coarse run is long, since they would not have led to it.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import ArrayLike

from roitest.arrays import Floats, Interval
from roitest.stats.normal import log_add
from roitest.stats.pvalues import Masses, Question, Tolerance

# Coarse points in a standard error: BASE + GROWTH · |z|, since the density falls faster far out.
BASE, GROWTH = 8.0, 6.0
COARSE = 8
LONG_RUN = 20
# Bounds closer than this would be lost in the spacing of the points.
RELATIVE_TOLERANCE = 0.03
# A p-value falls by a fixed factor with each point, so following it further down never ends.
LEAST_PVALUE = 1e-6
MOST_POINTS = 500
_LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2


@dataclass(frozen=True)
class Lattice:
    """In standard errors. Point 0 is the statistic, and `centre` is fixed beforehand."""

    statistic: float
    centre: float

    def positions(self, points: ArrayLike) -> Floats:
        offset = self.statistic - self.centre
        scale = offset * (BASE + GROWTH * abs(offset) / 2) + np.divide(points, COARSE)
        moved = 2 * scale / (BASE + np.sqrt(BASE**2 + 2 * GROWTH * np.abs(scale)))
        return np.where(np.equal(points, 0), self.statistic, self.centre + moved)

    def log_weights(self, positions: Floats, nearest: Floats, mean: float) -> Floats:
        """The density at `positions` times the spacing at `nearest`, as `Question.masses`."""
        density = (self.statistic - positions) * (self.statistic + positions - 2 * mean) / 2
        spacing = -np.log(BASE + GROWTH * np.abs(nearest - self.centre))
        return np.asarray(density + spacing - _LOG_ROOT_TWO_PI)


@dataclass(frozen=True)
class Run:
    """What is known of the set of points. It is `Knowledge`, as a `Truncation` is."""

    lattice: Lattice
    points: tuple[int, ...] = (0,)
    """In order."""
    open_sides: tuple[int, ...] = (-1, 1)
    """The directions in which a long coarse run may go on."""
    is_settled: bool = False
    """Until it is known which points count, nothing is known."""
    passes: int = 0

    @property
    def inside(self) -> list[Interval]:
        low, high = self.lattice.positions([self.points[0], self.points[-1]]).tolist()
        return [(low, high)]

    @property
    def undecided(self) -> list[Interval]:
        return [self.beyond(side) for side in self.open_sides]

    def beyond(self, side: int) -> Interval:
        ((low, high),) = self.inside
        return (-math.inf, low) if side < 0 else (high, math.inf)

    def log_bounds(self, question: Question) -> Interval:
        if not self.is_settled:
            return -math.inf, 0.0
        if question.alternative == "equal-tailed":  # the statistic's own point is in both tails
            tails = [self.log_bounds(replace(question, alternative=a)) for a in ("greater", "less")]
            least, most = (min(math.log(2) + min(each), 0.0) for each in zip(*tails, strict=True))
            return least, most
        unknown = [-math.inf, -math.inf]
        for side in self.open_sides:
            unknown = list(map(log_add, unknown, self.most_beyond(side, question)))
        return question.log_bounds(self.masses(question), unknown)

    def is_close_enough(self, log_bounds: Interval, tolerance: Tolerance) -> bool:
        """As far as a lattice can meet the tolerance."""
        least = LEAST_PVALUE if tolerance.levels is None else min(LEAST_PVALUE, tolerance.levels[0])
        loosened = replace(tolerance, rtol=max(tolerance.rtol, RELATIVE_TOLERANCE))
        return log_bounds[1] < math.log(least) or loosened.is_met(*log_bounds)

    def masses(self, question: Question) -> Masses:
        z, t, mean = self.lattice.positions(self.points), question.statistic, question.mean
        weights = self.lattice.log_weights(z, z, mean)
        sides = {"greater": z >= t, "less": z <= t, "two-sided": np.abs(z - mean) >= abs(t - mean)}
        is_extreme = sides.get(question.alternative, sides["two-sided"])
        return [float(np.logaddexp.reduce(weights[each])) for each in (~is_extreme, is_extreme)]

    def most_beyond(self, side: int, question: Question) -> Masses:
        """The weights have at most two peaks, so they sum to at most their integral plus those."""
        totals = question.masses([self.beyond(side)])
        for low, high in question.split(*self.beyond(side)):
            densest, sparsest = np.clip([question.mean, self.lattice.centre], low, high)
            peaks = math.log(2) + float(self.lattice.log_weights(densest, sparsest, question.mean))
            which = int(question.is_extreme(low, high))
            totals[which] = log_add(totals[which], peaks)
        return totals


@dataclass
class Walk:
    """Finds the run. If `keeps_selection` raises, what was found so far stays valid."""

    run: Run
    keeps_selection: Callable[[Floats], list[bool]]
    """For the images at these positions."""
    batch_size: int = 1
    _seen: dict[int, bool] = field(default_factory=lambda: {0: True})

    def known(self) -> Run:
        return replace(self.run, passes=self.run.passes + len(self._seen) - 1)

    def refine(self, question: Question, tolerance: Tolerance) -> None:
        if not self.run.is_settled:
            self.run = self._settled()
        last = len(self._seen) + MOST_POINTS
        while self.run.open_sides and len(self._seen) < last:
            if self.run.is_close_enough(self.run.log_bounds(question), tolerance):
                return
            # Two steps for each look at the bounds, which can cost more than a small network.
            for side in 2 * self._sides_that_matter(question):
                if side in self.run.open_sides:
                    self._extend(side)

    def _settled(self) -> Run:
        coarse, open_sides = self._run_through(0, COARSE, LONG_RUN)
        if len(coarse) >= LONG_RUN:
            return replace(self.run, points=coarse, open_sides=open_sides, is_settled=True)
        fine, _ = self._run_through(0, 1, COARSE * LONG_RUN)
        kept = (p for p in fine if len(self._run_through(p, COARSE, LONG_RUN)[0]) < LONG_RUN)
        return replace(self.run, points=tuple(kept), open_sides=(), is_settled=True)

    def _run_through(
        self, start: int, stride: int, enough: int
    ) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """Its points, or enough of them, and the sides on which its end was not reached."""
        ends, open_sides = {-1: start, 1: start}, [-1, 1]
        while open_sides and ends[1] - ends[-1] < stride * (enough - 1):
            side = open_sides.pop(0)
            if self._holds(ends[side] + side * stride, side * stride):
                ends[side] += side * stride
                open_sides.append(side)
        return tuple(range(ends[-1], ends[1] + 1, stride)), tuple(sorted(open_sides))

    def _extend(self, side: int) -> None:
        points = self.run.points
        point = points[0 if side < 0 else -1] + side * COARSE
        if self._holds(point, side * COARSE):
            self.run = replace(self.run, points=(point, *points) if side < 0 else (*points, point))
        else:
            others = tuple(other for other in self.run.open_sides if other != side)
            self.run = replace(self.run, open_sides=others)

    def _sides_that_matter(self, question: Question) -> list[int]:
        found = np.array(self.run.masses(question))
        with np.errstate(invalid="ignore"):  # neither has any mass
            gains = {
                side: np.nanmax(self.run.most_beyond(side, question) - found)
                for side in self.run.open_sides
            }
        least = min(math.log(RELATIVE_TOLERANCE / 3), max(gains.values()))
        return [side for side, gain in gains.items() if gain >= least]

    def _holds(self, point: int, step: int) -> bool:
        """A batch is filled with the points that would be asked for next."""
        if point not in self._seen:
            ahead = range(point, point + step * self.batch_size, step)
            points = [each for each in ahead if each not in self._seen]
            answers = self.keeps_selection(self.run.lattice.positions(points))
            self._seen.update(zip(points, answers, strict=True))
        return self._seen[point]
