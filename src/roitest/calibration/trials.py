"""`calibrate`: runs a set-up many times, and counts."""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from roitest.arrays import Shape
from roitest.calibration.nulls import ClearScans, Null, Nulls, Simulation, ball
from roitest.calibration.summary import Calibration, Power
from roitest.errors import OptionError, RoitestError
from roitest.inference.lesions import lesion_tests
from roitest.inference.options import Options, is_number, require_count, require_share
from roitest.inference.region import region_test
from roitest.inference.selectors import as_model
from roitest.inference.watch import Watch
from roitest.stats.rates import Rate, rate_of

_SIMULATION_NOTE = (
    "Simulated images have Gaussian noise and no other anatomy than their background. "
    "Only clear scans can show whether the noise model fits yours."
)
_UNGROUPED_NOTE = (
    "The intervals take the scans as independent. If patients have several, say so with "
    "`groups` (--patient)."
)

_Groups: TypeAlias = Sequence[Hashable] | None


class _Outcome(NamedTuple):
    """One entry for each test in an image that counts: of a lesion, only those that touch it."""

    pvalues: list[float]
    naive_pvalues: list[float]
    adjusted: list[float]
    incomplete: int


def calibrate(
    model: Any,
    scans: Sequence[ArrayLike] | None = None,
    *,
    groups: Sequence[Hashable] | None = None,
    per_scan: Mapping[str, Sequence[Any]] | None = None,
    trials: int = 1000,
    shape: Shape | None = None,
    background: ArrayLike | None = None,
    noise: Any = None,
    heights: Sequence[float] = (),
    radius: float | None = None,
    level: float = 0.05,
    lesions: Mapping[str, Any] | bool = False,
    seed: int = 0,
    workers: int = 1,
    **keywords: Any,
) -> Calibration:
    """Measure a set-up's false positive rate, and its power against inserted lesions.

    Args:
        model: As for `region_test`.
        scans: Clear scans, other than those the noise was fitted on. Without them, null images
            are simulated.
        groups: The patient of each scan. Intervals then allow for their dependence.
        per_scan: Keywords of `region_test` that have a value for each scan: `{"mask": masks}`.
        trials: How many images to simulate, for the null and again for each height.
        shape: Of the simulated images, unless a map or the model gives it.
        background: Their mean, a number or an image. By default the `template`, the mean of the
            references, or zero.
        noise: Their true noise, if not what the test assumes: a sigma or a noise model.
        heights: Insert a round lesion of each height, in the image's units, into every image.
        radius: Its radius in pixels; by default a sixth of the shortest side.
        level: A p-value of at most this is significant.
        lesions: Use `lesion_tests`: True, or its own keywords, such as `{"min_size": 5}`.
        seed: For the simulated noise and the lesions' places.
        workers: Images to test at once. The result does not depend on it.
        keywords: The set-up, as for `region_test`.
    """
    options = Options(**keywords)
    require_share("level", level)
    for name, value, least in (("trials", trials, 1), ("seed", seed, 0), ("workers", workers, 1)):
        require_count(name, value, least)
    if np.ndim(heights) != 1 or not all(is_number(h) and math.isfinite(h) for h in heights):
        raise OptionError(f"`heights` must be a list of finite numbers, not {heights!r}.")
    if radius is not None and not (is_number(radius) and 0 <= radius < math.inf):
        raise OptionError(f"`radius` must be a number of pixels from 0 up, not {radius!r}.")
    model = as_model(model, needs_proof=options.method != "split")
    keywords |= {"progress": False}
    nulls: Nulls
    if scans is None:
        if groups is not None or per_scan:
            raise OptionError("`groups` and `per_scan` go with clear scans.")
        nulls = Simulation(model, trials, shape, background, noise, keywords)
    else:
        if not (shape is None and background is None and noise is None):
            raise OptionError("`shape`, `background` and `noise` are for simulated images only.")
        if groups is not None and len(groups) != len(scans):
            raise OptionError(f"There are {len(scans)} scans, but {len(groups)} `groups`.")
        groups = None if groups is None else list(groups)
        nulls = ClearScans(model, scans, per_scan or {}, keywords)

    by_lesion = dict(lesions) if isinstance(lesions, Mapping) else {} if lesions else None
    runner = _Runner(model, nulls, by_lesion, radius, seed)
    null, *inserted = runner.run([None, *heights], workers, options.progress)

    power = tuple(
        _power(height, outcomes, groups, level)
        for height, outcomes in zip(heights, inserted, strict=True)
    )
    # Without a correction, the level is promised for each lesion and not for each image.
    is_uncorrected = by_lesion is not None and by_lesion.get("correction") == "none"
    rate = _rate_of_tests if is_uncorrected else _rate_of_images
    pvalues = np.array([p for outcome in null for p in outcome.pvalues])
    notes = _bound_notes(null, options)
    is_plain = len(pvalues) and groups is None and by_lesion is None and not notes
    caveat = [_SIMULATION_NOTE] if scans is None else [_UNGROUPED_NOTE] * (groups is None)
    return Calibration(
        level=level,
        images=nulls.count,
        groups=None if groups is None else len(set(groups)),
        false_positive_rate=rate([outcome.adjusted for outcome in null], groups, level),
        naive_false_positive_rate=rate([outcome.naive_pvalues for outcome in null], groups, level),
        uniformity_pvalue=_uniformity(pvalues) if is_plain else None,
        pvalues=pvalues,
        naive_pvalues=np.array([p for outcome in null for p in outcome.naive_pvalues]),
        power=power,
        notes=(*notes, *caveat),
    )


@dataclass(frozen=True)
class _Runner:
    model: Any
    nulls: Nulls
    by_lesion: dict[str, Any] | None
    radius: float | None
    seed: int

    def run(
        self, heights: list[float | None], workers: int, progress: bool | None
    ) -> list[list[_Outcome]]:
        """The outcomes for each height. None inserts nothing."""
        count, rows = self.nulls.count, list[list[_Outcome]]()
        pool = ThreadPoolExecutor(workers)
        try:
            with Watch(None, progress, "Calibrating") as watch:
                each = pool.map if workers > 1 else map
                for row in each(lambda index: self._trial(index, heights), range(count)):
                    watch.begin_part(len(rows), count)
                    watch.check()
                    rows.append(row)
        finally:
            pool.shutdown(cancel_futures=True)
        return [list(column) for column in zip(*rows, strict=True)]

    def _trial(self, index: int, heights: list[float | None]) -> list[_Outcome]:
        """All heights share one image and one place, which keeps the power curve smooth."""
        rng = np.random.default_rng([self.seed, index])
        try:
            null = self.nulls.get(index, rng)
            shortest = min((n for n in null.frame.space if n > 1), default=1)
            radius = shortest / 6 if self.radius is None else self.radius
            lesion = ball(null, radius, rng) if len(heights) > 1 else None
            return [self._test(null, lesion, height) for height in heights]
        except RoitestError as error:
            if isinstance(self.nulls, Simulation):
                raise
            raise type(error)(f"Scan {index + 1}: {error}") from error

    def _test(self, null: Null, lesion: Any, height: float | None) -> _Outcome:
        image = null.frame.as_given(null.pixels + (0.0 if height is None else height * lesion))
        if self.by_lesion is None:
            result = region_test(self.model, image, **null.keywords)
            tests = [(result, result.pvalue)]
        else:
            results = lesion_tests(self.model, image, **self.by_lesion, **null.keywords)
            tests = list(zip(results.lesions, results.adjusted_pvalues.tolist(), strict=True))
        kept = [
            (result, adjusted)
            for result, adjusted in tests
            if result.status != "no_region" and (height is None or result.region[lesion].any())
        ]
        return _Outcome(
            [result.pvalue for result, _ in kept],
            [result.naive_pvalue for result, _ in kept],
            [adjusted for _, adjusted in kept],
            sum(result.status == "incomplete" for result, _ in kept),
        )


def _rate_of_images(pvalues: list[list[float]], groups: _Groups, level: float) -> Rate:
    """Among the images with a test, the share with a significant one."""
    tested = [index for index, each in enumerate(pvalues) if each]
    hits = [min(pvalues[index]) <= level for index in tested]
    return rate_of(hits, None if groups is None else [groups[index] for index in tested])


def _rate_of_tests(pvalues: list[list[float]], groups: _Groups, level: float) -> Rate:
    owners = zip(range(len(pvalues)) if groups is None else groups, pvalues, strict=True)
    hits = [pvalue <= level for each in pvalues for pvalue in each]
    return rate_of(hits, [owner for owner, each in owners for _ in each])


def _power(height: float, outcomes: list[_Outcome], groups: _Groups, level: float) -> Power:
    pvalues = [outcome.adjusted for outcome in outcomes]
    return Power(
        float(height),
        found=rate_of([bool(each) for each in pvalues], groups),
        power=_rate_of_images(pvalues, groups, level),
        overall=_rate_of_images([each or [1.0] for each in pvalues], groups, level),
    )


def _bound_notes(outcomes: list[_Outcome], options: Options) -> list[str]:
    notes = []
    if incomplete := sum(outcome.incomplete for outcome in outcomes):
        notes.append(f"{incomplete} null tests ran out of time, and count by their upper bounds.")
    if options.alpha is not None and options.method in ("exact", "connected"):
        notes.append("Searches stopped early, so the p-values are upper bounds and not uniform.")
    return notes


def _uniformity(pvalues: Any) -> float:
    """Stephens' correction makes the limiting distribution close from a handful of values on."""
    from scipy.special import kolmogorov

    count = len(pvalues)
    gaps = np.sort(pvalues) - np.arange(count) / count
    distance, root = max(gaps.max(), 1 / count - gaps.min()), math.sqrt(count)
    return float(kolmogorov((root + 0.12 + 0.11 / root) * distance))
