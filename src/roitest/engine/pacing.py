"""Chooses between strides and steps, and the strides' grid, by what passes have lately achieved.

Work is counted in multiply-adds, not in seconds, so that a search always takes the same course.
"""

import math
from dataclasses import dataclass

from roitest.engine.terms import FINEST_GRID

WORK_PER_SECOND = 3e10
"""Roughly, on one core."""

# A round is so many passes of one kind, or fewer if they have taken a second.
ROUND, SHORT_ROUND = 20, 3
# Steps are not tried before this much work, which spares quick searches their compilation,
PATIENCE = 0.5 * WORK_PER_SECOND
# nor while a stride decides this much on average, in standard errors.
BRISK_STRIDE = 4e-3
# The weight of a kind's earlier rounds in its pace.
MEMORY = 0.8
# The pace says little before so many rounds.
LEAST_ROUNDS = 5

COARSEST_GRID, FIRST_GRID = 32, 64
# A finer grid gives longer strides but dearer ones. They do best if their *effort*, all their work
# over that of their planes alone, lies within these.
LEAST_EFFORT, USUAL_EFFORT, MOST_EFFORT = 2.5, 5.0, 8.0


class GridChooser:
    """Follows the recent strides' effort."""

    def __init__(self) -> None:
        self.grid, self._effort = FIRST_GRID, USUAL_EFFORT

    def record(self, effort: float) -> None:
        self._effort = 0.7 * self._effort + 0.3 * effort
        if self._effort > MOST_EFFORT and self.grid > COARSEST_GRID:
            self.grid, self._effort = self.grid // 2, USUAL_EFFORT
        elif self._effort < LEAST_EFFORT and self.grid < FINEST_GRID:
            self.grid, self._effort = self.grid * 2, USUAL_EFFORT


@dataclass(slots=True)
class _Tally:
    passes: float = 0.0
    length: float = 0.0
    work: float = 0.0

    @property
    def pace(self) -> float:
        """Standard errors for each multiply-add. What was never tried may be the fastest."""
        return self.length / self.work if self.work else math.inf

    def add(self, other: "_Tally", memory: float = 1.0) -> None:
        self.passes = memory * self.passes + other.passes
        self.length = memory * self.length + other.length
        self.work = memory * self.work + other.work


class Pacer:
    def __init__(self, can_step: bool) -> None:
        self.is_stepping = False
        self.best_pace = math.inf
        """The most hopeful view of the search so far, in standard errors for each multiply-add."""
        self._can_step = can_step
        self._round, self._strides, self._steps, self._all = _Tally(), _Tally(), _Tally(), _Tally()
        self._rounds = self._next_trial = 0
        self._failed_paces: dict[bool, list[float]] = {False: [], True: []}
        """Of the strides and of the steps that were swamped, had they succeeded."""

    def record(self, length: float, work: float) -> None:
        """A pass decided so much of the line."""
        latest = self._round
        if length > 0 and self._rounds < LEAST_ROUNDS:
            self.best_pace = math.inf
        latest.passes += 1
        latest.length += length
        latest.work += work
        if latest.passes < (SHORT_ROUND if latest.work > WORK_PER_SECOND else ROUND):
            return
        self._round = _Tally()
        self._rounds += 1
        self._all.add(latest)
        (self._steps if self.is_stepping else self._strides).add(latest, MEMORY)
        is_slow = self._strides.length < BRISK_STRIDE * self._strides.passes
        if self._can_step and is_slow and self._all.work > PATIENCE:
            self._choose()
        if self._rounds >= LEAST_ROUNDS and self._all.work > 4 * PATIENCE:
            steps = self._steps.pace if self._steps.work else 0.0
            self.best_pace = max(self._all.pace, self._strides.pace, steps)

    def rule_out(self, length: float, work: float) -> None:
        """A pass of this length was swamped, so its kind's pace is lower.

        While no pass has decided anything, that shows a hopeless search long before the rounds do.
        """
        strides, steps = self._failed_paces[False], self._failed_paces[True]
        self._failed_paces[self.is_stepping].append(length / work)
        if self._all.length + self._round.length > 0 or len(strides) < 2:
            return
        if steps or not self._can_step:
            self.best_pace = max(min(strides), min(steps, default=0.0))
        elif work > PATIENCE / 4:
            self.step_if_slow()

    def step_if_slow(self) -> None:
        """Strides have failed altogether. If they were brisk until now, steps would fail too."""
        passes, length = self._strides.passes + self._round.passes, self._strides.length
        if (
            self._can_step
            and not self.is_stepping
            and length + self._round.length < BRISK_STRIDE * passes
        ):
            self._strides.add(self._round, MEMORY)
            self._round, self.is_stepping = _Tally(), True

    def _choose(self) -> None:
        """Take the faster kind. The other gets a round now and then, ever more rarely."""
        steps_are_faster = self._steps.pace > self._strides.pace
        is_trial = self._rounds >= self._next_trial and steps_are_faster == self.is_stepping
        if is_trial:
            self._next_trial = 2 * self._rounds
        self.is_stepping = steps_are_faster != is_trial
