"""How one undecided stretch of the line is worn down, stride by stride.

To prove a stride outside, one broken condition will do (a *witness*), and only its cone is
evaluated. To prove it inside, all must hold; those that a long stride leaves open form a
*backlog*, which shorter strides then clear. This file only proposes strides and witnesses. The
ledger says what they prove, so choices made here affect speed, never the answer.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace

from roitest.arrays import Interval
from roitest.engine.ledger import Ledger, Pass
from roitest.engine.prover import Group, Prover

# Strides below this share of the position are lost in rounding.
RESOLUTION = 1e-13
# What a pass costs in Python, as multiply-adds.
PASS_OVERHEAD = 100_000
# Work on one witness, relative to a survey's extra cost, before looking for a better one.
SURVEY_PATIENCE = 6.0
# What is left of a stride that failed.
RETRY_OUTSIDE, RETRY_INSIDE = 0.6, 0.45


@dataclass(eq=False)
class LongStride:
    """A stride that left a backlog: what its own pass cost, and what clearing up has cost."""

    parent: LongStride | None
    stretch: Interval
    cost: int
    spent: int = 0
    passes: int = 0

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
    within: LongStride | None = None
    skip: float = 0.0
    """How far the last step over an undecidable stretch went."""

    @property
    def interval(self) -> Interval:
        return self.oriented(self.near, self.far)

    def oriented(self, low: float, high: float) -> Interval:
        """Convert positions to this gap's coordinates, or back."""
        return (low, high) if self.direction > 0 else (-high, -low)


@dataclass
class Progress:
    """What a step made of a gap, for the search to choose its next one by."""

    gaps: list[Gap] = field(default_factory=list)
    inside: list[Interval] = field(default_factory=list)
    abandoned: list[Interval] = field(default_factory=list)


class Frontier:
    """With `connected`, no step is spent beyond a stretch that cannot be decided."""

    def __init__(self, prover: Prover, ledger: Ledger, connected: bool) -> None:
        self._prover = prover
        self._ledger = ledger
        self._connected = connected
        # The density changes a few times over, so this often holds all that matters of Z.
        self._first_stride = 2.0 / max(abs(prover.origin), 8.0)

    def open(self) -> Progress:
        """One pass around the observed image, which starts both directions."""
        origin, reach = self._prover.origin, self._first_stride
        done = self._ledger.prove(origin - reach, origin + reach)
        sides = [Gap(direction, direction * origin, math.inf, reach) for direction in (-1, 1)]
        return Progress(
            [gap for side in sides for gap in self._what_is_left(side, done)], done.inside
        )

    def reopen(self, low: float, high: float) -> list[Gap]:
        """Gaps for a stretch that an earlier search left undecided."""
        origin = self._prover.origin
        sides = ((-1, -min(high, origin), -low), (1, max(low, origin), high))
        return [
            Gap(direction, near, far, self._first_stride, follows_outside=not self._connected)
            for direction, near, far in sides
            if near < far
        ]

    def advance(self, gap: Gap) -> Progress:
        """One pass. If it is interrupted, the gap is still valid."""
        resolution = RESOLUTION * max(abs(gap.near), 1.0)
        if gap.stride < resolution:
            return self._give_up(gap, resolution)
        if gap.follows_outside:
            stretch = gap.oriented(gap.near, _stride_end(gap, gap.far))
            done = self._ledger.refute(self._witnesses(gap), *stretch)
        else:
            done = self._try_inside(gap)
        return Progress(self._what_is_left(gap, done), done.inside)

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

    def _try_inside(self, gap: Gap) -> Pass:
        """The stride stays within the last long one, so that only its backlog is evaluated."""
        while gap.within is not None and gap.near >= gap.oriented(*gap.within.stretch)[1]:
            gap.stride = gap.within.next_stride(gap.stride)
            gap.within = gap.within.parent
        within = gap.within
        limit = gap.far if within is None else min(gap.far, gap.oriented(*within.stretch)[1])
        done = self._ledger.prove(*gap.oriented(gap.near, _stride_end(gap, limit)))
        if within is not None:
            within.spent += done.group.cone.cost
            within.passes += 1
        return done

    def _what_is_left(self, gap: Gap, done: Pass) -> list[Gap]:
        """The gaps that replace one, after a pass over its start."""
        end = gap.oriented(*done.stretch)[1]
        gaps, stalled = [], False
        for stretch in done.undecided[:: gap.direction]:
            near, far = gap.oriented(*stretch)
            if far > gap.near:  # the opening pass reaches back beyond the gap
                gaps.append(_retry(gap, done, max(near, gap.near), far))
                stalled = far >= end
        if not stalled and end < min(gap.far, gap.oriented(*self._ledger.horizon)[1]):
            gaps.append(_carry_on(gap, done))
        return gaps

    def _give_up(self, gap: Gap, resolution: float) -> Progress:
        """Step over what no stride decides, further each time, such as where the model is NaN."""
        skip = max(4 * gap.skip, resolution)
        end = gap.far if self._connected else min(gap.near + skip, gap.far)
        rest = replace(gap, near=end, stride=1.2 * resolution, skip=skip, within=None)
        return Progress([rest] if end < gap.far else [], abandoned=[gap.oriented(gap.near, end)])


def _carry_on(gap: Gap, done: Pass) -> Gap:
    """The rest of a gap, after a pass that decided the end of its stride."""
    start, end = gap.oriented(*done.stretch)
    low, high = gap.oriented(*done.report.possible)
    outside = high < end or low >= end
    suspect, excess = done.report.ends[gap.direction > 0]
    # Single switches make radii erratic, so one stride's slack is trusted only a little.
    factor = min(max(math.pow(abs(excess), 0.2), 0.9), 8.0)
    # A stride that was cut short says little about a full one.
    stride = max((end - start) * factor, gap.stride * min(factor, 1.0))
    witness = suspect if outside else None
    return Gap(gap.direction, end, gap.far, stride, outside, witness, gap.witness_work, gap.within)


def _retry(gap: Gap, done: Pass, near: float, far: float) -> Gap:
    """A gap that starts with a part of a stride that the pass left undecided."""
    start, end = gap.oriented(*done.stretch)
    at_start, at_end = done.report.ends[:: gap.direction]
    retry = replace(
        gap, near=near, far=gap.far if far >= end else far, stride=(end - start) * RETRY_OUTSIDE
    )
    if near - gap.near > RESOLUTION * max(abs(near), 1.0):
        retry.skip = 0.0
    if not gap.follows_outside:
        retry.within = LongStride(gap.within, done.stretch, done.group.cone.cost)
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
