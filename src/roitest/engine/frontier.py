"""How one undecided stretch of the line is worn down, stride by stride.

To prove a stride outside, one broken condition will do (a *witness*), and only its cone is
evaluated. To prove it inside, all must hold; those that a long stride leaves open form a
*backlog*, which shorter strides then clear. Choices made here affect speed, never the answer.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from roitest.arrays import Floats, Indices, Interval
from roitest.engine.prover import Group, Prover, Report

# Strides below this share of the position are lost in rounding.
RESOLUTION = 1e-13
# What a pass costs in Python, as multiply-adds.
PASS_OVERHEAD = 100_000
# Work on one witness, relative to a survey's extra cost, before looking for a better one.
SURVEY_PATIENCE = 6.0
# What is left of a stride that failed.
RETRY_OUTSIDE, RETRY_INSIDE = 0.6, 0.45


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
    witness: int | None = None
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


class _Pass(NamedTuple):
    group: Group
    stretch: Interval
    report: Report


class Frontier:
    """With `connected`, everything beyond the first point outside counts as outside too."""

    def __init__(self, prover: Prover, connected: bool) -> None:
        self._prover = prover
        self._connected = connected
        # The density changes a few times over, so this often holds all that matters of Z.
        self._first_stride = 2.0 / max(abs(prover.origin), 8.0)

    def open(self) -> list[Outcome]:
        """One pass around the observed image, which starts both directions."""
        origin, everything = self._prover.origin, self._prover.everything
        reach = self._first_stride
        stretch = (origin - reach, origin + reach)
        report = self._prover.prove(everything, *stretch)
        gaps = [Gap(direction, direction * origin, math.inf, reach) for direction in (-1, 1)]
        return [self._settle(gap, _Pass(everything, stretch, report)) for gap in gaps]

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
        if gap.stride < resolution:
            return self._give_up(gap, resolution)
        if gap.follows_outside:
            group, stretch = self._witnesses(gap), gap.oriented(gap.near, _stride_end(gap, gap.far))
        else:
            group, stretch = self._open_conditions(gap)
        return self._settle(gap, _Pass(group, stretch, self._prover.prove(group, *stretch)))

    def _witnesses(self, gap: Gap) -> Group:
        """The last witness or, now and then, a survey of all the likely ones."""
        if self._prover.everything.cone.cost < PASS_OVERHEAD:
            return self._prover.everything  # picking a part would cost more than it saves
        watched = self._prover.watched
        if gap.witness is not None:
            witness = self._prover.single(gap.witness)
            gap.witness_work += witness.cone.cost + PASS_OVERHEAD
            if gap.witness_work < SURVEY_PATIENCE * (watched.cone.cost - witness.cone.cost):
                return witness
        gap.witness_work = 0.0
        return watched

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

    def _settle(self, gap: Gap, done: _Pass) -> Outcome:
        """Replace a gap by what a pass over its start left undecided."""
        end = gap.oriented(*done.stretch)[1]
        low, high = gap.oriented(*done.report.possible)
        low = max(low, gap.near)
        first, last = gap.oriented(*done.report.inside)
        first, last = max(first, low), min(last, high)
        outside_at_end = high < end or low >= end
        if self._connected and (low > gap.near or low >= high):
            return Outcome()
        outcome, leftovers = Outcome(), [(low, high)]
        # A pass over witnesses leaves out the other conditions, so it proves nothing inside.
        if not gap.follows_outside and first < last and (first == gap.near or not self._connected):
            outcome.inside.append(gap.oriented(first, last))
            leftovers = [(low, first), (last, high)]
        leftovers = [(near, far) for near, far in leftovers if near < far]
        outcome.gaps = [_retry(gap, done, near, far) for near, far in leftovers]
        stalled = bool(leftovers) and leftovers[-1][1] >= end
        if not stalled and end < gap.far and not (self._connected and outside_at_end):
            outcome.gaps.append(_carry_on(gap, done, outside_at_end))
        return outcome

    def _give_up(self, gap: Gap, resolution: float) -> Outcome:
        """Step over what no stride decides, further each time, such as where the model is NaN."""
        skip = max(4 * gap.skip, resolution)
        end = gap.far if self._connected else min(gap.near + skip, gap.far)
        rest = replace(gap, near=end, stride=1.2 * resolution, skip=skip, backlog=None)
        return Outcome([rest] if end < gap.far else [], abandoned=[gap.oriented(gap.near, end)])


def _carry_on(gap: Gap, done: _Pass, outside: bool) -> Gap:
    """The rest of a gap, after a pass that decided the end of its stride."""
    start, end = gap.oriented(*done.stretch)
    suspect, excess = done.report.ends[gap.direction > 0]
    # Single switches make radii erratic, so one stride's slack is trusted only a little.
    factor = min(max(math.pow(abs(excess), 0.2), 0.9), 8.0)
    # A stride that was cut short says little about a full one.
    stride = max((end - start) * factor, gap.stride * min(factor, 1.0))
    witness = suspect if outside else None
    return Gap(gap.direction, end, gap.far, stride, outside, witness, gap.witness_work, gap.backlog)


def _retry(gap: Gap, done: _Pass, near: float, far: float) -> Gap:
    """A gap that starts with a part of a stride that the pass left undecided."""
    start, end = gap.oriented(*done.stretch)
    at_start, at_end = done.report.ends[:: gap.direction]
    retry = replace(
        gap, near=near, far=gap.far if far >= end else far, stride=(end - start) * RETRY_OUTSIDE
    )
    if near - gap.near > RESOLUTION * max(abs(near), 1.0):
        retry.skip = 0.0
    if not gap.follows_outside:
        group = done.group
        retry.backlog = Backlog(
            gap.backlog, group.members, done.report.holds, done.stretch, group.cone.cost
        )
        retry.stride = (end - start) * RETRY_INSIDE
        return retry
    share = ((near + far) / 2 - start) / (end - start)
    if (1 - share) * at_start.excess + share * at_end.excess > 0:
        retry.witness = (at_end if at_end.excess > 0 else at_start).suspect
    else:  # it does not look broken here: survey, or after a survey try all the conditions
        retry.witness = None
        retry.follows_outside = len(done.group.members) == 1 and gap.witness is not None
    return retry


def _stride_end(gap: Gap, limit: float) -> float:
    """Stretch the stride a little rather than leave a short remainder."""
    return limit if limit - gap.near < 1.25 * gap.stride else gap.near + gap.stride
