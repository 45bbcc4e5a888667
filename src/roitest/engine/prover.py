"""Turns bands into proofs that a stretch of the line is inside or outside the truncation set.

A selection is a list of conditions, each on one output of the program: positive, or not.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from roitest.arrays import Bools, Floats, Indices, Interval
from roitest.caching import RecentItems
from roitest.engine.evaluator import Evaluator
from roitest.engine.jit import announcing, kernel
from roitest.engine.pacing import GridChooser
from roitest.engine.program import Cone
from roitest.engine.walker import Walker
from roitest.graph.nodes import PLANES

# Strides below this share of the position are lost in rounding.
RESOLUTION = 1e-13
# A margin below this share of a typical one may be nothing but rounding.
ROUNDING = 1e-13
# Bands so many times wider than a typical margin say that the stride was far too long.
SWAMPED = 1000.0
# What a pass costs in Python, as multiply-adds.
PASS_OVERHEAD = 100_000
# Besides the region, a survey looks at this many of the other pixels nearest to zero.
WATCHED_OTHERS = 48
# A pass over all the conditions takes a grid that is so many times coarser.
ROUGHNESS = 4


class Conditions(NamedTuple):
    """Each required output must stay on the side of zero where it was observed."""

    observed: Floats
    required: Bools | None = None
    scale: float = 0.0
    """The size at which they round, if that is above a typical one's own."""


@dataclass(frozen=True, eq=False)
class Group:
    """Some of the conditions, with the work it takes to evaluate them."""

    members: Indices
    cone: Cone


class End(NamedTuple):
    """The condition that looks most broken at one end of a stretch."""

    suspect: int
    excess: float
    """How far its mid-line is on the wrong side, in radii: over 1 is proof, negative is slack."""


class Report(NamedTuple):
    """What one pass proved. Empty intervals have their ends in the wrong order."""

    inside: Interval
    """Where every condition of the group holds."""
    possible: Interval
    """The rest of the stretch breaks some condition."""
    ends: tuple[End, End]
    holds: Floats
    """2 × members: where each condition is proven to hold."""
    is_swamped: bool
    """Every band is far wider than the margins, or unknown."""
    allowance: float = 0.0
    """For a pass on curves, the one that was in effect."""


class Prover:
    """Positions on the line are in standard errors, with the observed image at `origin`."""

    def __init__(
        self,
        evaluator: Evaluator,
        conditions: Conditions,
        origin: float,
        announce: Callable[[str], object] = print,
    ) -> None:
        """`announce` is given a message for the user if steps have to be compiled."""
        self._announce = announce
        self.evaluator = evaluator
        self.origin = origin
        self.passes = 0
        self._grids = GridChooser()
        self._required = required = conditions.required
        self._margins = conditions.observed
        self._above = self._margins > 0
        sample = sorted(map(abs, self._margins[:: len(self._above) // 8 + 1].tolist()))
        self._scale = conditions.scale
        self._typical_margin = max(sample[len(sample) // 2], self._scale)
        self.is_blurred = False
        """Did rounding decide a condition, as where two ways to one value tie?"""
        if required is None:
            members = np.arange(len(self._above), dtype=np.int32)
            self.everything = Group(members, evaluator.program.everything)
        else:
            self.everything = self.group(np.flatnonzero(required).astype(np.int32))
        self.is_tiny = self.everything.cone.cost < PASS_OVERHEAD
        """Would picking some of the conditions cost more than it saves?"""

    def group(self, members: Indices) -> Group:
        if self._required is not None and not self._required[members].all():
            raise ValueError("Only required conditions can prove anything.")
        return Group(members, self.evaluator.cone(self.evaluator.program.outputs[members]))

    @cached_property
    def _singles(self) -> RecentItems:
        return RecentItems(capacity=4)

    def single(self, member: int) -> Group:
        return self._singles.get(member, lambda: self.group(np.array([member], np.int32)))

    def prove(self, group: Group, low: float, high: float) -> Report:
        evaluator, before = self.evaluator, self.evaluator.work
        # Of all the conditions, most hold by a wide margin, and the others will be tried again.
        is_rough = group is self.everything
        evaluator.grid = self._grids.grid // ROUGHNESS if is_rough else self._grids.grid
        evaluator.run(group.cone, (low + high) / 2 - self.origin, (high - low) / 2)
        if not is_rough:
            self._grids.record(
                (evaluator.work - before) / (PLANES * group.cone.cost + PASS_OVERHEAD)
            )
        return self._report(group, low, high)

    def step(self, start: float, limit: float, allowance: float) -> tuple[Interval, Report]:
        """A pass on curves over all conditions, from `start` as far towards `limit` as it gets."""
        rounding = RESOLUTION * max(abs(start), abs(self.origin), 1.0)
        with announcing(self._announce, "the engine's curves"):
            end, allowance = self._walker.run(start, limit, allowance, rounding)
        low, high = sorted((start, end))
        return (low, high), self._report(self.everything, low, high)._replace(allowance=allowance)

    @cached_property
    def _walker(self) -> Walker:
        return Walker(self.evaluator, self.origin)

    def _report(self, group: Group, low: float, high: float) -> Report:
        """What the bands in memory prove."""
        evaluator = self.evaluator
        self.passes += 1
        holds = np.empty((2, len(group.members)))
        inside, possible, at_low, at_high, narrowest, faintest = _decide(
            evaluator.memory,
            evaluator.program.plane,
            evaluator.program.outputs,
            self._margins,
            group.members,
            low,
            high,
            holds,
        )
        if faintest <= ROUNDING * self._typical_margin:
            # Most scores may be huge only because the model masks them.
            self.is_blurred |= faintest <= ROUNDING * max(float(self._margins.max()), self._scale)
        return Report(
            inside,
            possible,
            (End(*at_low), End(*at_high)),
            holds,
            narrowest > SWAMPED * self._typical_margin > 0,
        )

    @cached_property
    def watched(self) -> Group:
        """Where witnesses are likely: the region fades or spreads to its nearest rivals."""
        members, above = self.everything.members, self._above
        rivals = np.where(above, -np.inf, self._margins)
        if self._required is not None:
            above, rivals = above[members], rivals[members]
        least = max(len(rivals) - WATCHED_OTHERS, 0)
        nearest = rivals.argpartition(least)[least:]
        return self.group(np.concatenate([members[above], members[nearest[~above[nearest]]]]))


@kernel
def _decide(
    memory: Floats,
    plane: int,
    outputs: Indices,
    observed: Floats,
    members: Indices,
    low: float,
    high: float,
    holds: Floats,
) -> tuple[Interval, Interval, tuple[int, float], tuple[int, float], float, float]:
    """Solve the members' bands for where they clear zero.

    With margin + slope · τ ± radius signed so that positive is right, a condition

        holds where      margin + slope · τ − radius > 0,
        is broken where  margin + slope · τ + radius < 0.

    Args:
        memory: The bands that a pass over the stretch has left.
        plane: The distance in `memory` from a centre to its slope, and on to its radius.
        outputs: The address of each condition's value.
        observed: For each condition, its value in the image, whose side of zero it must keep.
        members: The conditions to decide.
        low: Where the stretch starts, at τ = −1.
        high: Where it ends, at τ = 1.
        holds: 2 × members, filled with the ends of the part on which each one holds.

    Returns:
        The fields of a `Report`, the least radius, and the least bound on a condition's size both
        here and in the image, among those that are not exactly zero here.
    """
    middle, half = (low + high) / 2, (high - low) / 2
    inside_from = possible_from = low
    inside_to = possible_to = high
    suspect_low = suspect_high = -1
    excess_low = excess_high = -math.inf
    narrowest = faintest = math.inf
    for i in range(len(members)):
        member = members[i]
        at, sign = outputs[member], 1.0 if observed[member] > 0 else -1.0
        # Signed so that the condition holds where margin + slope · τ is positive.
        margin, slope = sign * memory[at], sign * memory[at + plane]
        radius = memory[at + 2 * plane]
        size = abs(margin) + abs(slope) + radius
        if 0 < size < faintest:
            faintest = min(faintest, max(size, abs(observed[member])))
        start, stop = math.inf, -math.inf
        is_known = math.isfinite(margin + slope + radius)
        narrowest = min(narrowest, radius) if is_known else narrowest
        if not is_known:
            margin, slope, radius = 0.0, 0.0, 1.0
        elif slope == 0:
            # A score equal to the threshold is not above it.
            if margin > radius or (margin == radius and sign < 0):
                start, stop = low, high
            elif margin < -radius or (margin == -radius and sign > 0):
                possible_from, possible_to = math.inf, -math.inf
        elif margin - radius > abs(slope):
            start, stop = low, high
        else:
            sure = middle + half * ((radius - margin) / slope)
            hopeless = middle - half * ((radius + margin) / slope)
            if slope > 0:
                start, stop, possible_from = max(sure, low), high, max(possible_from, hopeless)
            else:
                start, stop, possible_to = low, min(sure, high), min(possible_to, hopeless)
        holds[0, i], holds[1, i] = start, stop
        inside_from, inside_to = max(inside_from, start), min(inside_to, stop)
        if radius > 0 or start > low or stop < high:
            # An exact tie is a sure break of a strict condition, not a doubtful one.
            margin, scale = margin - 1e-100 * sign, 1 / (radius + 1e-200)
            if (slope - margin) * scale > excess_low:
                suspect_low, excess_low = member, (slope - margin) * scale
            if -(slope + margin) * scale > excess_high:
                suspect_high, excess_high = member, -(slope + margin) * scale
    return (
        (inside_from, inside_to),
        (possible_from, possible_to),
        (suspect_low, excess_low),
        (suspect_high, excess_high),
        narrowest,
        faintest,
    )
