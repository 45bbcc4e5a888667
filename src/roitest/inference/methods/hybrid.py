"""The default method: "connected" for faint regions, and "simultaneous" for obvious ones.

The level is shared between them, so p = min(1, p_connected / 0.99, p_simultaneous / 0.01).
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from roitest.arrays import Interval
from roitest.frontend.sources import Source
from roitest.inference.choosing import connected_route
from roitest.inference.effect import Effect
from roitest.inference.gaussian import GaussianNull
from roitest.inference.methods.conditional import PIECE, SELECTIVE, Connected, conditional_test
from roitest.inference.methods.simultaneous import BOUND, Simultaneous, simultaneous_tests
from roitest.inference.result import Result
from roitest.inference.specification import Specification
from roitest.inference.subject import Subject

SHARE = 0.01
"""Of the level, for the simultaneous part. Its tail falls so fast that more would gain little."""
DECISIVE = 1e-6
"""Under this p-value from the simultaneous part alone, there is no search."""


class Hybrid(Connected):
    needs_reruns = False

    def run(self, subject: Subject) -> list[Result]:
        if not subject.selector.source.can_rerun:
            return Simultaneous().run(subject)
        null = GaussianNull(subject, "adapt")
        spec, plain = subject.spec, subject.selector.plain
        parts = subject.parts(plain)
        bounded = simultaneous_tests(subject, null, parts)
        if not any(_needs_search(each, spec) for each in bounded):
            return [_joined(each, None) for each in bounded]
        route = connected_route(subject, null.noise)
        if not route.marking.agrees_with(plain):  # the engine's float64 put a pixel elsewhere
            parts = subject.parts(route.marking)
            bounded = simultaneous_tests(subject, null, parts)
        searched = [index for index, each in enumerate(bounded) if _needs_search(each, spec)]
        connected = {}
        for done, index in enumerate(searched):
            subject.watch.begin_part(done, len(searched))
            tolerance = spec.tolerance(parts[index].family, 1 - SHARE)
            connected[index] = conditional_test(subject, null, route, parts[index], tolerance)
        return [_joined(each, connected.get(index)) for index, each in enumerate(bounded)]

    def is_conditional(self, source: Source) -> bool:
        return source.can_rerun

    def describe(self, spec: Specification, source: Source) -> list[str]:
        if not source.can_rerun:
            return Simultaneous().describe(spec, source)
        return [
            f"Each p-value joined two, with {1 - SHARE:.0%} and {SHARE:.0%} of the level.",
            f"The first came from {SELECTIVE} {PIECE}.",
            f"The second came from {BOUND}; in corrections it counted every image analysed.",
        ]


def _needs_search(bounded: Result, spec: Specification) -> bool:
    return bounded.pvalue / SHARE > (DECISIVE if spec.alpha is None else spec.alpha)


def _joined(bounded: Result, connected: Result | None) -> Result:
    if bounded._effect is None:
        return bounded
    log_bounded, effect = min(bounded.log_pvalue - math.log(SHARE), 0.0), bounded._effect
    result, log_p, lower = bounded, log_bounded, 0.0
    if connected is not None:
        result, log_p = connected, min(log_bounded, connected.log_pvalue - math.log1p(-SHARE))
        lower = min(connected.pvalue_bounds[0] / (1 - SHARE), math.exp(log_p))
    return replace(
        result,
        pvalue=math.exp(log_p),
        log_pvalue=log_p,
        pvalue_bounds=(lower, math.exp(log_p)),
        connected_pvalue=None if connected is None else connected.pvalue,
        simultaneous_pvalue=bounded.pvalue,
        unconditional_share=SHARE,
        _effect=HybridEffect(effect, None if connected is None else connected._effect),
    )


@dataclass(frozen=True, eq=False)
class HybridEffect:
    simultaneous: Effect
    connected: Effect | None

    def interval(self, tail: float) -> tuple[Interval, bool]:
        """What both parts allow or, if that is nothing, what the simultaneous one does."""
        (low, high), _ = self.simultaneous.interval(SHARE * tail)
        if self.connected is not None:
            (least, most), _ = self.connected.interval((1 - SHARE) * tail)
            if max(low, least) < min(high, most):
                low, high = max(low, least), min(high, most)
        return (low, high), True

    def noise_limit(self, level: float) -> float:
        return self.simultaneous.noise_limit(SHARE * level)

    def median(self) -> float:
        """Moved into the 95% interval, if it lies outside."""
        median = math.nan if self.connected is None else self.connected.median()
        median = self.simultaneous.median() if math.isnan(median) else median
        (low, high), _ = self.interval(0.025)
        return min(max(median, low), high)
