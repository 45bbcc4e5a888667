"""How one undecided stretch of the line is worn down, stride by stride.

To prove a stride outside, one broken condition will do (a *witness*), and only its cone is
evaluated. To prove it inside, all must hold; those that a long stride leaves open form a
*backlog*, which shorter strides then clear. Choices made here affect speed, never the answer.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace

from roitest.arrays import Floats, Indices, Interval
from roitest.engine.prover import Group, Prover, Report

# Strides below this share of the position are lost in rounding.
RESOLUTION = 1e-13
# What a pass costs in Python, as multiply-adds.
PASS_OVERHEAD = 100_000
# Work on one witness, relative to a survey's cost, before looking for a better one.
SURVEY_PATIENCE = 1.0


@dataclass(eq=False)
class Backlog:
    """Where each of some conditions is known to hold, within a stride that was too long."""

    parent: Backlog | None
    members: Indices
    holds: Floats
    stretch: Interval
    cost: int
    spent: int = 0
    passes: int = 0

    def open_on(self, low: float, high: float) -> Indices:
        return self.members.compress((self.holds[0] > low) | (self.holds[1] < high))

    def next_stride(self, short_stride: float) -> float:
        """Repeat the long stride if it left a cheap backlog; else carry on with the short one."""
        if self.spent > 0.6 * self.cost * self.passes:
            return short_stride
        effort = (self.spent + 1) / (self.cost + 1)
        return (self.stretch[1] - self.stretch[0]) * min(max(effort**-0.3, 0.5), 3.0)


@dataclass(eq=False)
class Gap:
    """An undecided stretch, worked away from the observed image.

    `near` and `far` are positions times `direction`, so that near < far either way.
    """

    direction: int
    near: float
    far: float
    stride: float
    follows_outside: bool = False
    witness: Group | None = None
    witness_work: float = 0.0
    backlog: Backlog | None = None
    skip: float = 0.0

    @property
    def interval(self) -> Interval:
        return self.oriented(self.near, self.far)

    def oriented(self, low: float, high: float) -> Interval:
        """Convert positions to this gap's coordinates, or back."""
        return (low, high) if self.direction > 0 else (-high, -low)


@dataclass
class Outcome:
    """What a gap has become. The rest of it is proven outside."""

    gaps: list[Gap] = field(default_factory=list)
    inside: list[Interval] = field(default_factory=list)
    abandoned: list[Interval] = field(default_factory=list)


class Frontier:
    """With `connected`, everything beyond the first point outside counts as outside too."""

    def __init__(self, prover: Prover, connected: bool) -> None:
        self._prover = prover
        self._connected = connected
        # The density changes by a third or so.
        self._first_stride = 0.5 / max(abs(prover.origin), 2.0)

    def open(self) -> list[Outcome]:
        """One pass around the observed image, which starts both directions."""
        origin, everything = self._prover.origin, self._prover.everything
        reach = self._first_stride
        stretch = (origin - reach, origin + reach)
        report = self._prover.prove(everything, *stretch)
        gaps = [Gap(direction, direction * origin, math.inf, reach) for direction in (-1, 1)]
        return [self._settle(gap, everything, stretch, report) for gap in gaps]

    def reopen(self, low: float, high: float) -> list[Gap]:
        """Gaps for a stretch that an earlier search left undecided."""
        origin = self._prover.origin
        sides = ((-1, -min(high, origin), -low), (1, max(low, origin), high))
        return [
            Gap(direction, near, far, self._first_stride, follows_outside=not self._connected)
            for direction, near, far in sides
            if near < far
        ]

    def advance(self, gap: Gap) -> Outcome:
        """One pass. If it is interrupted, the gap is still valid."""
        resolution = RESOLUTION * max(abs(gap.near), 1.0)
        if gap.far - gap.near <= resolution or gap.stride < resolution:
            return self._give_up(gap, resolution)
        if gap.follows_outside:
            self._choose_witness(gap)
        if gap.witness is not None:
            group, stretch = gap.witness, gap.oriented(gap.near, _stride_end(gap, gap.far))
            gap.witness_work += 3 * group.cone.cost + PASS_OVERHEAD
        else:
            group, stretch = self._open_conditions(gap)
        return self._settle(gap, group, stretch, self._prover.prove(group, *stretch))

    def _choose_witness(self, gap: Gap) -> None:
        survey_cost = self._prover.watched.cone.cost + PASS_OVERHEAD
        if gap.witness is not None and gap.witness_work < SURVEY_PATIENCE * survey_cost:
            return
        ahead = (gap.near + _stride_end(gap, gap.far)) / 2
        best = self._prover.find_witness(gap.direction * ahead)
        gap.witness_work = 0.0
        if best is not None and (gap.witness is None or best != gap.witness.members[0]):
            gap.witness = self._prover.single(best)

    def _open_conditions(self, gap: Gap) -> tuple[Group, Interval]:
        """The next stride, and the conditions that are not yet known to hold on all of it."""
        while gap.backlog is not None and gap.near >= gap.oriented(*gap.backlog.stretch)[1]:
            gap.stride = gap.backlog.next_stride(gap.stride)
            gap.backlog = gap.backlog.parent
        backlog = gap.backlog
        if backlog is None:
            return self._prover.everything, gap.oriented(gap.near, _stride_end(gap, gap.far))
        limit = min(gap.far, gap.oriented(*backlog.stretch)[1])
        stretch = gap.oriented(gap.near, _stride_end(gap, limit))
        group = self._prover.group(backlog.open_on(*stretch))
        backlog.spent += group.cone.cost
        backlog.passes += 1
        return group, stretch

    def _settle(self, gap: Gap, group: Group, stretch: Interval, report: Report) -> Outcome:
        """Replace a gap by what a pass over its start left undecided."""
        end = gap.oriented(*stretch)[1]
        low, high = gap.oriented(*report.possible)
        low = max(low, gap.near)
        first, last = gap.oriented(*report.inside)
        first, last = max(first, low), min(last, high)
        outside_at_end = high < end or low >= end
        if self._connected and (low > gap.near or low >= high):
            return Outcome()
        outcome, leftovers = Outcome(), [(low, high)]
        if gap.witness is None and first < last and (first == gap.near or not self._connected):
            outcome.inside.append(gap.oriented(first, last))
            leftovers = [(low, first), (last, high)]
        leftovers = [(near, far) for near, far in leftovers if near < far]
        for near, far in leftovers:
            retry = self._retry(gap, group, stretch, report, (near, far))
            retry.follows_outside = near == low and (low > gap.near or gap.follows_outside)
            outcome.gaps.append(retry)
        stalled = bool(leftovers) and leftovers[-1][1] >= end
        if not stalled and end < gap.far and not (self._connected and outside_at_end):
            outcome.gaps.append(self._carry_on(gap, stretch, report, outside_at_end))
        return outcome

    def _carry_on(self, gap: Gap, stretch: Interval, report: Report, outside: bool) -> Gap:
        """The rest of a gap, after a pass that decided the end of its stride."""
        start, end = gap.oriented(*stretch)
        suspect, excess = report.ends[gap.direction > 0]
        factor = _stride_factor(excess, 0.7, 8.0)
        # A stride that was cut short says little about a full one.
        stride = max((end - start) * factor, gap.stride * min(factor, 1.0))
        witness = gap.witness
        if witness is None and outside and suspect >= 0:
            witness = self._prover.single(suspect)
        return replace(
            gap, near=end, stride=stride, follows_outside=outside, witness=witness, skip=0
        )

    def _retry(
        self, gap: Gap, group: Group, stretch: Interval, report: Report, leftover: Interval
    ) -> Gap:
        """A gap that starts with a part of a stride that the pass left undecided."""
        (start, end), (near, far) = gap.oriented(*stretch), leftover
        at_start, at_end = (side.excess for side in report.ends[:: gap.direction])
        retry = replace(gap, near=near, far=gap.far if far >= end else far)
        if gap.witness is None:
            retry.backlog = Backlog(
                gap.backlog, group.members, report.holds, stretch, group.cone.cost
            )
            factor = _stride_factor(at_start, 0.15, 0.6)
        else:
            factor = _stride_factor(max(at_start, at_end), 0.1, 0.7)
            share = ((near + far) / 2 - start) / (end - start)
            if not (1 - share) * at_start + share * at_end > 0:
                retry.witness, factor = None, 0.7
        retry.stride = (end - start) * factor
        if near - gap.near > RESOLUTION * max(abs(near), 1.0):
            retry.skip = 0.0
        return retry

    def _give_up(self, gap: Gap, resolution: float) -> Outcome:
        """Step over what no stride decides, further each time, such as where the model is NaN."""
        skip = max(4 * gap.skip, resolution)
        end = gap.far if self._connected else min(gap.near + skip, gap.far)
        rest = replace(gap, near=end, stride=1.2 * resolution, skip=skip, backlog=None)
        return Outcome([rest] if end < gap.far else [], abandoned=[gap.oriented(gap.near, end)])


def _stride_end(gap: Gap, limit: float) -> float:
    """Stretch the stride a little rather than leave a short remainder."""
    return limit if limit - gap.near < 1.25 * gap.stride else gap.near + gap.stride


def _stride_factor(excess: float, least: float, most: float) -> float:
    """The change of stride that would leave a radius of about half the margin.

    Radii grow a little faster than the square of the stride.
    """
    return min(max(math.pow(0.5 * abs(excess), 0.4), least), most)
