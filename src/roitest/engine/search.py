"""Finds as much of the truncation set as a p-value needs."""

from __future__ import annotations

import math

from roitest.arrays import Interval
from roitest.engine.frontier import Frontier, Gap
from roitest.engine.ledger import Ledger, Sets
from roitest.engine.pacing import WORK_PER_SECOND
from roitest.engine.prover import Prover
from roitest.stats.normal import log_add
from roitest.stats.pvalues import Masses, Question, Tolerance

# Log mass, relative to the density at the statistic, below which a gap cannot move a float64.
NEGLIGIBLE = -70.0
# The extreme side is settled to this share first, which makes the upper bound useful early.
MILD_PRIORITY = 0.1
# The last passes close the bounds fast, so a tenth of `rtol` costs little and steadies the digits.
OVERSHOOT = 0.1


class Search:
    """Splits the line into inside, undecided and (all the rest) outside, in standard errors.

    It can be interrupted, asked another question and continued; what is proven stays proven.
    The search only chooses where to work next and when to stop. The answer is the ledger's.
    """

    def __init__(self, prover: Prover, connected: bool = False, patience: float = math.inf) -> None:
        """It stops once it foresees more work than `patience`, in seconds on one core."""
        self._patience = patience
        self.foreseen: float | None = None
        """If it did stop so, the seconds that it foresaw."""
        self._connected = connected
        self._ledger = Ledger(prover, connected)
        self._frontier = Frontier(prover, self._ledger, connected)
        self._opened = False
        self._gaps: list[Gap] = []
        self._abandoned: list[Interval] = []

    @property
    def sets(self) -> Sets:
        return self._ledger.sets()

    @property
    def inside(self) -> list[Interval]:
        return self._ledger.sets().inside

    @property
    def undecided(self) -> list[Interval]:
        return self._ledger.sets().undecided

    @property
    def gave_up(self) -> bool:
        """Was a stretch left because no stride decides it? It may be too short to matter."""
        return bool(self._abandoned)

    def resume(self, inside: list[Interval], undecided: list[Interval]) -> None:
        """Start from what an earlier search of the same line proved."""
        if not inside:
            return
        self._opened = True
        self._ledger.restore(inside, undecided)
        self._gaps = [gap for stretch in undecided for gap in self._frontier.reopen(*stretch)]

    def refine(self, question: Question, tolerance: Tolerance) -> None:
        """Work until the bounds meet the tolerance, or nothing that is left can be decided."""
        if self._opened:
            found = self.inside
        else:
            opening = self._frontier.open()
            self._opened, self._gaps, found = True, opening.gaps, opening.inside
            self._split_off_mirror_tail(question)
        goal = Tolerance(tolerance.rtol * OVERSHOOT, tolerance.atol, tolerance.levels)
        inside, abandoned = question.masses(found), question.masses(self._abandoned)
        masses = {gap: question.masses([gap.interval]) for gap in self._gaps}
        while True:
            undecided = _total(abandoned, *masses.values())
            # Steps close the bounds no faster at the end than before.
            enough = tolerance if self._frontier.is_stepping else goal
            if enough.is_met(*question.log_bounds(inside, undecided)):
                return
            gap = _most_urgent(masses, _total(inside, undecided))
            if gap is None or self._is_hopeless(question):
                return
            progress = self._frontier.advance(gap)
            self._gaps.remove(gap)
            self._gaps += progress.gaps
            self._abandoned += progress.abandoned
            del masses[gap]
            for successor in progress.gaps:
                masses[successor] = question.masses([successor.interval])
            if progress.inside:
                inside = _total(inside, question.masses(progress.inside))
            if progress.abandoned:
                abandoned = _total(abandoned, question.masses(progress.abandoned))

    def share_done(self, question: Question) -> float:
        """Roughly, for a progress bar: the decided share of the range that holds the mass."""
        left, whole = _left_to_do(question, self.undecided)
        return 1 - left / whole

    def _is_hopeless(self, question: Question) -> bool:
        if not self._frontier.may_be_hopeless:
            return False
        left, _ = _left_to_do(question, [gap.interval for gap in self._gaps])
        seconds = self._frontier.work_for(left) / WORK_PER_SECOND
        self.foreseen = seconds if seconds > self._patience else None
        return self.foreseen is not None

    def _split_off_mirror_tail(self, question: Question) -> None:
        """Give the far tail a gap of its own, or the upper bound stays 1 until the very end."""
        mirror = 2 * question.mean - question.statistic
        if self._connected or mirror not in question.cuts or abs(mirror - question.mean) < 5:
            return
        for gap in self._gaps:
            cut = gap.direction * mirror
            if gap.near < cut < gap.far:
                self._gaps.append(
                    Gap(gap.direction, cut, gap.far, gap.stride, follows_outside=True)
                )
                self._gaps[self._gaps.index(gap)] = gap.part(gap.near, cut, gap.stride)
                return


def _left_to_do(question: Question, undecided: list[Interval]) -> tuple[float, float]:
    """How much is undecided of the range that holds the mass, and that range's length."""
    reach = math.hypot(question.statistic - question.mean, 4.0)
    low, high = question.mean - reach, question.mean + reach
    return sum(max(min(b, high) - max(a, low), 0.0) for a, b in undecided), high - low


def _total(*parts: Masses) -> Masses:
    all_mild, all_extreme = parts[0]
    for mild, extreme in parts[1:]:
        if mild > -math.inf:  # most gaps lie on one side
            all_mild = log_add(all_mild, mild)
        if extreme > -math.inf:
            all_extreme = log_add(all_extreme, extreme)
    return [all_mild, all_extreme]


def _most_urgent(masses: dict[Gap, Masses], possible: Masses) -> Gap | None:
    """The gap with the largest share of the mass that its side of the statistic may have."""
    best, best_share = None, 0.0
    for gap, (mild, extreme) in masses.items():
        share = 0.0
        if mild > NEGLIGIBLE:
            share += min(math.exp(mild - possible[0]), MILD_PRIORITY) + 1e-300
        if extreme > NEGLIGIBLE:
            share += math.exp(extreme - possible[1]) + 1e-300
        if share > best_share:
            best, best_share = gap, share
    return best
