"""How one undecided stretch of the line is worn down, stride by stride.

To prove a stride outside, one broken condition will do (a *witness*), and only its cone is
evaluated. To prove it inside, all must hold; those that a long stride leaves open form a
*backlog*, which shorter strides then clear. This file only proposes strides and witnesses. The
ledger says what they prove, so choices made here affect speed, never the answer.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import NamedTuple

from roitest.arrays import Interval
from roitest.engine.ledger import Ledger, Pass
from roitest.engine.pacing import Pacer
from roitest.engine.prover import PASS_OVERHEAD, RESOLUTION, Group, Prover
from roitest.stats.pvalues import merged

# Work on one witness, relative to a survey's extra cost, before looking for a better one.
SURVEY_PATIENCE = 15.0
# None is looked for in the first few passes, since tracing its cone costs as much as one.
LEAST_PATIENCE = 10 * PASS_OVERHEAD
# With fewer nonlinear nodes than this, bands stay narrow over a longer opening stride.
SHALLOW = 12
# What is left of a stride that failed.
RETRY_OUTSIDE, RETRY_INSIDE, RETRY_SWAMPED = 0.75, 0.5, 0.06
# Strides aim at margins of this many radii, and a radius grows with about this power of a stride.
AIM, STEEPNESS = 2.5, 3.2
# Bands can be narrow right up to the stride at which terms collapse, so growth is cautious after
# a failure, and takes some successes to recover.
MOST_GROWTH, LEAST_GROWTH, RECOVERY, CAUTION = 8.0, 1.05, 1.15, 0.3
# After so many failures in a row, strides shrink faster and faster.
USUAL_FAILURES = 3
# Work on a gap of fewer strides than this says nothing about the pace along the line.
SLIVER = 10
# The allowance of a gap's first step, and the least but for none at all.
LEAST_ALLOWANCE = 1e-40
# Steps aim at margins of this many radii.
CLEARANCE = 20.0
# Switches end most steps, and the first layers' curves should outlast so many of them.
STEPS_IN_A_STRIDE = 16.0


@dataclass(eq=False, slots=True)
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


class Gait(NamedTuple):
    """How a gap's next step on curves is tried."""

    stride: float = 1e-3
    allowance: float = LEAST_ALLOWANCE
    failures: int = 0
    """Steps in a row that left something undecided."""

    def after(self, done: Pass, excess: float) -> Gait:
        """`excess` is that of the worst condition at the step's end."""
        length, allowance = done.stretch[1] - done.stretch[0], done.report.allowance
        if done.undecided:
            # Without an allowance, a piecewise-linear network's step is exact and cannot fail.
            allowance = allowance * 0.01 ** (self.failures + 1) if self.failures < 4 else 0.0
            return Gait(self.stride / 2, allowance, self.failures + 1)
        room = min(abs(excess) / CLEARANCE, 1e12)
        allowance = min(allowance * (room**0.7 if room > 1 else room), 1.0)
        stride = 0.9 * self.stride + 0.1 * min(STEPS_IN_A_STRIDE * length, 10 * self.stride)
        return Gait(stride, max(allowance, LEAST_ALLOWANCE))


FIRST_GAIT = Gait()


@dataclass(eq=False, slots=True)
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
    growth: float = MOST_GROWTH
    """The most by which the next stride may be longer than the last."""
    failures: int = 0
    """Strides in a row that decided next to nothing."""
    gait: Gait = FIRST_GAIT

    def part(self, near: float, far: float, stride: float) -> Gap:
        """A copy but for these. It is much quicker than `dataclasses.replace`."""
        part = Gap(self.direction, near, far, stride, self.follows_outside, self.witness)
        part.witness_work, part.within, part.skip = self.witness_work, self.within, self.skip
        part.growth, part.failures, part.gait = self.growth, self.failures, self.gait
        return part

    @property
    def interval(self) -> Interval:
        return self.oriented(self.near, self.far)

    def oriented(self, low: float, high: float) -> Interval:
        """Convert positions to this gap's coordinates, or back."""
        return (low, high) if self.direction > 0 else (-high, -low)


@dataclass(slots=True)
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
        self._program = prover.evaluator.program
        self._pacer = Pacer(self._program.has_room_for_curves)
        self._steps_are_exact = (
            self._program.is_piecewise_linear and self._program.has_room_for_curves
        )

    @property
    def is_stepping(self) -> bool:
        return self._pacer.is_stepping

    @property
    def may_be_hopeless(self) -> bool:
        """Is its pace known? A piecewise-linear network always gets to its next breakpoint."""
        return not self._steps_are_exact and self._pacer.best_pace < math.inf

    def work_for(self, length: float) -> float:
        """The multiply-adds that so much of the line will take at best."""
        length = min(length, self._first_stride) if self._connected else length
        return length / max(self._pacer.best_pace, 1e-100)

    def open(self) -> Progress:
        """A pass around the observed image, which starts both directions.

        If it hems the image in from both sides, one more takes all that it left between.
        """
        origin = self._prover.origin
        reach = self._first_stride * max(SHALLOW / max(self._program.nonlinear_nodes, 1), 1.0)
        done = self._ledger.prove(origin - reach, origin + reach)
        if done.report.is_swamped:
            self._pacer.rule_out(2 * reach, self._prover.evaluator.work + PASS_OVERHEAD)
        sides = [Gap(direction, direction * origin, math.inf, reach) for direction in (-1, 1)]
        low, high = done.report.possible
        is_hemmed_in = origin - reach < low < origin < high < origin + reach
        if not (is_hemmed_in and any(a < origin < b for a, b in done.undecided)):
            gaps = [gap for side in sides for gap in self._what_is_left(side, done)]
            return Progress(gaps, done.inside)
        outer = [] if self._connected else [_carry_on(side, done) for side in sides]
        inner = self._ledger.prove(low, high)
        sides = [Gap(-1, -origin, -low, origin - low), Gap(1, origin, high, high - origin)]
        gaps = [gap for side in sides for gap in self._what_is_left(side, inner)]
        return Progress(gaps + outer, merged(done.inside + inner.inside))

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
        can_stride, can_step = gap.stride >= resolution, gap.gait.stride >= resolution
        if can_step and not can_stride:
            self._pacer.step_if_slow()
        work = self._prover.evaluator.work
        if can_step and (self.is_stepping or (self._steps_are_exact and not can_stride)):
            done, gaps = self._step(gap)
        elif can_stride:
            done, gaps = self._stride(gap)
        else:
            return self._give_up(gap, resolution)
        length, work = done.stretch[1] - done.stretch[0], self._prover.evaluator.work - work
        if gap.far - gap.near > SLIVER * length:
            if done.report.is_swamped:
                self._pacer.rule_out(length, work + PASS_OVERHEAD)
            for low, high in done.undecided:
                length -= high - low
            self._pacer.record(length, work + PASS_OVERHEAD)
        return Progress(gaps, done.inside)

    def _stride(self, gap: Gap) -> tuple[Pass, list[Gap]]:
        if gap.follows_outside:
            stretch = gap.oriented(gap.near, _stride_end(gap, gap.far))
            done = self._ledger.refute(self._witnesses(gap), *stretch)
        else:
            done = self._try_inside(gap)
        return done, self._what_is_left(gap, done)

    def _step(self, gap: Gap) -> tuple[Pass, list[Gap]]:
        direction, gait = gap.direction, gap.gait
        limit = min(gap.near + gait.stride, gap.far)
        done = self._ledger.step(direction * gap.near, direction * limit, gait.allowance)
        end = gap.oriented(*done.stretch)[1]
        excess = done.report.ends[direction > 0].excess
        parts = [gap.oriented(*stretch) for stretch in done.undecided[::direction]]
        if end < min(gap.far, gap.oriented(*self._ledger.horizon)[1]):
            parts.append((parts.pop()[0] if parts and parts[-1][1] >= end else end, gap.far))
        # Strides, when their turn comes again, start from the length of a step.
        stride = gap.stride if done.undecided else max(gap.stride, end - gap.near)
        gait = gait.after(done, excess)
        return done, [
            Gap(
                direction,
                near,
                far,
                stride,
                excess > 0,
                skip=gap.skip * (near == gap.near),
                gait=gait,
            )
            for near, far in parts
        ]

    def _witnesses(self, gap: Gap) -> Group:
        """The last witness or, now and then, a survey of all the likely ones."""
        if self._prover.is_tiny:
            return self._prover.everything
        if gap.witness is not None:
            witness = self._prover.single(gap.witness)
            gap.witness_work += witness.cone.cost + PASS_OVERHEAD
            if gap.witness_work < LEAST_PATIENCE:
                return witness
            extra = self._prover.watched.cone.cost - witness.cone.cost
            if gap.witness_work < SURVEY_PATIENCE * extra:
                return witness
        gap.witness_work = 0.0
        return self._prover.watched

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
        rest = gap.part(end, gap.far, 1.2 * resolution)
        rest.skip, rest.within = skip, None
        return Progress([rest] if end < gap.far else [], abandoned=[gap.oriented(gap.near, end)])


def _carry_on(gap: Gap, done: Pass) -> Gap:
    """The rest of a gap, after a pass that decided the end of its stride."""
    start, end = gap.oriented(*done.stretch)
    low, high = gap.oriented(*done.report.possible)
    outside = high < end or low >= end
    suspect, excess = done.report.ends[gap.direction > 0]
    factor = min(max(math.pow(abs(excess) / AIM, 1 / STEEPNESS), 0.9), gap.growth)
    # A stride that was cut short says little about a full one.
    stride = max((end - start) * factor, gap.stride * min(factor, 1.0))
    witness = suspect if outside else None
    rest = Gap(gap.direction, end, gap.far, stride, outside, witness, gap.witness_work, gap.within)
    rest.growth, rest.gait = min(gap.growth**RECOVERY, MOST_GROWTH), gap.gait
    if rest.gait.failures:  # whatever stopped the steps is behind
        rest.gait = FIRST_GAIT
    return rest


def _retry(gap: Gap, done: Pass, near: float, far: float) -> Gap:
    """A gap that starts with a part of a stride that the pass left undecided."""
    start, end = gap.oriented(*done.stretch)
    at_start, at_end = done.report.ends[:: gap.direction]
    failures = gap.failures + 1 if far - near > 0.9 * (end - start) else 0
    stride = (end - start) * 0.5 ** max(failures - USUAL_FAILURES, 0)
    if done.report.is_swamped and not gap.follows_outside:
        stride *= RETRY_SWAMPED
    else:
        stride *= RETRY_OUTSIDE if gap.follows_outside else RETRY_INSIDE
    retry = gap.part(near, gap.far if far >= end else far, stride)
    retry.failures = failures
    if near - gap.near > RESOLUTION * max(abs(near), 1.0):
        retry.skip = 0.0
    if failures:
        retry.growth = max(gap.growth**CAUTION, LEAST_GROWTH)
    if not gap.follows_outside:
        retry.within = LongStride(gap.within, done.stretch, done.group.cone.cost)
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
