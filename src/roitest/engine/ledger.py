"""The record of what is proven about a line. Nothing else decides what is inside or outside.

The whole line starts undecided, and only a pass of the prover changes that:

- A point is outside once any one required condition is proven broken there.
- A point is inside once every required condition is proven to hold there. That can take several
  passes: a long stride settles most conditions, and leaves the rest as a backlog.

So whatever strides and witnesses a search proposes, and whichever stretches it forgets, the
result is true. A poor search only leaves more undecided.
"""

from __future__ import annotations

import math
from bisect import bisect_left, bisect_right
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

from roitest.arrays import Floats, Indices, Interval
from roitest.engine.prover import Group, Prover, Report
from roitest.stats.pvalues import merged


@dataclass(eq=False, slots=True)
class _Backlog:
    """What is known of an undecided stretch: all conditions but `members` hold throughout."""

    stretch: Interval
    members: Indices
    holds: Floats
    """2 × members: the part of the stretch on which each is proven to hold."""

    def open_on(self, low: float, high: float) -> Indices:
        return self.members.compress((self.holds[0] > low) | (self.holds[1] < high))


_State: TypeAlias = Literal["inside", "outside"] | _Backlog | None
"""Undecided is a backlog, or None if nothing at all is known."""


class Pass(NamedTuple):
    """One pass over a stretch, and what the ledger made of it."""

    group: Group
    stretch: Interval
    report: Report
    inside: list[Interval]
    undecided: list[Interval]


class Sets(NamedTuple):
    """Disjoint intervals in order, which together cover the line."""

    inside: list[Interval]
    outside: list[Interval]
    undecided: list[Interval]


class Ledger:
    """Positions are in standard errors.

    With `connected`, the set is cut to its piece around the observed image: all that lies beyond
    a point outside is outside too, and only what touches that piece can join it.
    """

    def __init__(self, prover: Prover, connected: bool) -> None:
        self._prover = prover
        self._connected = connected
        # `_states[i]` holds from `_edges[i]` to `_edges[i + 1]`.
        self._edges = [-math.inf, math.inf]
        self._states: list[_State] = [None]
        self._piece = (prover.origin, prover.origin)
        self.horizon: Interval = (-math.inf, math.inf)
        """All beyond it is outside. It closes in only with `connected`."""

    def sets(self) -> Sets:
        """Every point must be in exactly one, or a p-value's bounds would be false."""
        sets = Sets([], [], [])
        low, last = -math.inf, None
        for i, state in enumerate(self._states):
            high = self._edges[i + 1]
            if not self._edges[i] == low < high:
                break
            part = sets[0 if state == "inside" else 1 if state == "outside" else 2]
            part.append((part.pop()[0] if part is last else low, high))
            low, last = high, part
        if low != math.inf:
            raise RuntimeError(f"The ledger has a hole at {low}. Please report this.")
        return sets

    def restore(self, inside: list[Interval], undecided: list[Interval]) -> None:
        """Take over what an earlier ledger of the same line held."""
        for low, high in inside:
            self._admit(low, high)
        ends = [-math.inf, *(end for part in merged([*inside, *undecided]) for end in part)]
        for low, high in zip(ends[::2], [*ends[1::2], math.inf], strict=True):
            self._exclude(low, high)

    def prove(self, low: float, high: float) -> Pass:
        """A pass over every condition that is not yet known to hold on the whole stretch."""
        group = self._open_conditions(low, high)
        return self._enter(group, self._prover.prove(group, low, high), low, high)

    def step(self, start: float, limit: float, allowance: float) -> Pass:
        """A pass over every condition. It finds its own stretch, which may end before `limit`."""
        stretch, report = self._prover.step(start, limit, allowance)
        return self._enter(self._prover.everything, report, *stretch)

    def _enter(self, group: Group, report: Report, low: float, high: float) -> Pass:
        """The group must hold every condition that is not known to hold on the stretch."""
        start, stop = self._exclude_broken(report, low, high)
        first, last = max(report.inside[0], start), min(report.inside[1], stop)
        if not self._admit(first, last):
            inside, undecided = [], [(start, stop)] if start < stop else []
        else:
            inside, undecided = [(first, last)], [(start, first)] if start < first else []
            if last < stop:
                undecided.append((last, stop))
        for a, b in undecided:
            self._mark(a, b, _Backlog((low, high), group.members, report.holds))
        return Pass(group, (low, high), report, inside, undecided)

    def refute(self, witnesses: Group, low: float, high: float) -> Pass:
        """A pass over any of the conditions. It leaves out others, so it proves nothing inside."""
        report = self._prover.prove(witnesses, low, high)
        start, stop = self._exclude_broken(report, low, high)
        return Pass(witnesses, (low, high), report, [], [(start, stop)] if start < stop else [])

    def _open_conditions(self, low: float, high: float) -> Group:
        if self._prover.is_tiny:
            return self._prover.everything
        known = self._states[bisect_right(self._edges, low) - 1]
        if isinstance(known, _Backlog) and known.stretch[0] <= low and high <= known.stretch[1]:
            return self._prover.group(known.open_on(low, high))
        return self._prover.everything

    def _exclude_broken(self, report: Report, low: float, high: float) -> Interval:
        """Enter where a condition is broken. Returns the rest of the stretch, if any."""
        start, stop = report.possible
        if start >= stop:
            self._exclude(low, high)
            return high, low
        if low < start:
            self._exclude(low, start)
        if stop < high:
            self._exclude(stop, high)
        return max(start, self.horizon[0]), min(stop, self.horizon[1])

    def _exclude(self, low: float, high: float) -> None:
        if not self._connected:
            self._mark(low, high, "outside")
        elif low < high:
            least, most = self.horizon
            if low < self._piece[0]:
                least = max(least, min(high, self._piece[0]))
                self._mark(-math.inf, least, "outside")
            if high > self._piece[1]:
                most = min(most, max(low, self._piece[1]))
                self._mark(most, math.inf, "outside")
            self.horizon = least, most

    def _admit(self, low: float, high: float) -> bool:
        """Enter a stretch on which all conditions hold, unless it is empty or cut off."""
        if not low < high:
            return False
        if self._connected:
            if high < self._piece[0] or low > self._piece[1]:
                return False
            self._piece = min(low, self._piece[0]), max(high, self._piece[1])
        self._mark(low, high, "inside")
        return True

    def _mark(self, low: float, high: float, state: _State) -> None:
        """What is decided stays so."""
        if low < high:
            for i in range(self._split_at(low), self._split_at(high)):
                if not isinstance(self._states[i], str):
                    self._states[i] = state

    def _split_at(self, position: float) -> int:
        """Make a position an edge, and return its number."""
        i = bisect_left(self._edges, position)
        if self._edges[i] != position:
            self._edges.insert(i, position)
            self._states.insert(i, self._states[i - 1])
        return i
