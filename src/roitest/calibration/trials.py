"""`calibrate`: runs a set-up many times, and counts."""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias, Unpack

import numpy as np
from numpy.typing import ArrayLike
from scipy.stats import kstest

from roitest.arrays import Bools, Shape
from roitest.calibration.measured import Power
from roitest.calibration.nulls import ClearScan, Simulation, ball, clear_scans
from roitest.calibration.summary import Calibration
from roitest.errors import NoiseError, OptionError
from roitest.inference.analysis import Analysis
from roitest.inference.result import Result
from roitest.inference.specification import Keywords, LesionRule, Record, Specification
from roitest.io.files import naming
from roitest.parallel.pools import open_pool
from roitest.parallel.progress import progress_bar
from roitest.requirements import is_number, require_count, require_share
from roitest.stats.rates import Rate, rate_of

_SIMULATION_NOTE = (
    "Simulated images have Gaussian noise and no other anatomy than their background. "
    "Only clear scans can show whether the noise model fits yours."
)
_UNGROUPED_NOTE = (
    "The intervals take the scans as independent. If patients have several, say so with "
    "`groups` (--patient)."
)
_OF_ALL_NOTE = "The rate is among all the null images, with a region or not."
_INCOMPLETE_NOTE = "{} null tests were incomplete, and count by their upper bounds."

_Groups: TypeAlias = Sequence[Hashable] | None


class _Counted(NamedTuple):
    """One entry for each test in an image that counts: of a lesion, only those that touch it."""

    pvalues: list[float]
    naive_pvalues: list[float]
    adjusted: list[float]
    incomplete: int
    is_conservative: bool
    """Some p-value is from a lattice, and so is larger than a uniform one."""
    refusal: str | None = None
    """Why it was not tested, if it contradicts the noise model."""


_Column: TypeAlias = Sequence[_Counted]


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
    **keywords: Unpack[Keywords],
) -> Calibration:
    """Measure a set-up's false positive rate, and its power against inserted lesions.

    Args:
        model: As for `region_test`. A `Prediction` holds a list, with an array for each scan.
        scans: Clear scans, other than those the noise was fitted on. Without them, null images
            are simulated.
        groups: The patient of each scan. Intervals then allow for their dependence, and each
            patient is left out of their own `controls`.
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
        workers: Processes that test images; 1 is this one. The result does not depend on it.
        keywords: The set-up, as for `region_test`.

    Returns:
        A `Calibration`: `false_positive_rate`, `power`, `verdict` and `plot()`.

    Examples:
        >>> from roitest import demo
        >>> found = roitest.calibrate(demo.NETWORK, shape=(32, 32), trials=200, sigma=1.0)
        >>> found.false_positive_rate.value < 0.2 < found.naive_false_positive_rate.value
        True
    """
    rule = LesionRule(**lesions) if isinstance(lesions, Mapping) else LesionRule()
    has_lesions = isinstance(lesions, Mapping) or lesions
    analysis = Analysis(model, Specification(**keywords, lesions=rule if has_lesions else None))
    run = Trials(analysis, heights, radius, seed)
    if scans is None:
        if groups is not None or per_scan:
            raise OptionError("`groups` and `per_scan` go with clear scans.")
        return run.on_simulation(trials, shape, background, noise, level, workers)
    if not (shape is None and background is None and noise is None):
        raise OptionError("`shape`, `background` and `noise` are for simulated images only.")
    if isinstance(groups, Mapping):
        raise OptionError("`groups` must be a list, with one entry for each scan.")
    if groups is not None and len(groups) != len(scans):
        raise OptionError(f"There are {len(scans)} scans, but {len(groups)} `groups`.")
    groups = None if groups is None else list(groups)
    return run.on(
        clear_scans(analysis.source, scans, per_scan or {}, groups), groups, level, workers
    )


@dataclass(frozen=True)
class Trials:
    """Tests a null image as it is, and with a lesion of each height."""

    analysis: Analysis
    heights: Sequence[float]
    radius: float | None
    seed: int
    simulation: Simulation | None = None

    def __post_init__(self) -> None:
        heights, radius = self.heights, self.radius
        require_count("seed", self.seed, least=0)
        if np.ndim(heights) != 1 or not all(is_number(h) and math.isfinite(h) for h in heights):
            raise OptionError(f"`heights` must be a list of finite numbers, not {heights!r}.")
        if radius is not None and not (is_number(radius) and 0 <= radius < math.inf):
            raise OptionError(f"`radius` must be a number of pixels from 0 up, not {radius!r}.")
        if len(heights) and not self.analysis.source.can_rerun:
            raise OptionError(
                "A saved prediction cannot see inserted lesions. Give the model itself."
            )

    def on_simulation(
        self, trials: int, shape: Any, background: Any, noise: Any, level: float, workers: int
    ) -> Calibration:
        require_count("trials", trials, least=1)
        if not self.analysis.source.can_rerun:
            raise OptionError("Saved predictions cannot be simulated. Give their clear scans.")
        if self.analysis.spec.controls is not None:
            raise OptionError("Anatomy cannot be simulated. Check the controls on clear scans.")
        simulation = Simulation(self.analysis, shape, background, noise)
        return replace(self, simulation=simulation).on([None] * trials, None, level, workers)

    def on(self, scans: Sequence[Any], groups: _Groups, level: float, workers: int) -> Calibration:
        """`scans` are `ClearScan`s, or None for each image to simulate."""
        require_share("level", level)
        require_count("workers", workers, least=1)
        if not len(scans):
            raise OptionError("There are no scans to calibrate on.")
        rows, spec = [], self.analysis.spec
        quiet = replace(
            self, analysis=Analysis(self.analysis.source, replace(spec, progress=False))
        )
        is_local = workers == 1 or self.analysis.source.is_local
        with (
            open_pool(quiet, len(scans), workers, is_local=is_local) as pool,
            progress_bar("Calibrating", len(scans), spec.progress) as advance,
        ):
            for row in pool.results(enumerate(scans)):
                rows.append(row)
                advance()
        null, *inserted = zip(*rows, strict=True)
        return self._summary(null, inserted, None if groups is None else list(groups), level)

    def __call__(self, task: tuple[int, ClearScan | None]) -> list[_Counted]:
        """All heights share one image and one place, which keeps the power curve smooth."""
        (index, scan), analysis = task, self.analysis
        rng = np.random.default_rng([self.seed, index])
        if self.simulation is not None:
            scan = ClearScan("A simulated image", self.simulation.draw(rng), {})
        assert scan is not None
        with naming(scan.name):
            if scan.changes:
                analysis = Analysis(analysis.source, replace(analysis.spec, **scan.changes))
            counted = [_counted(analysis, scan.record, None)]
            if len(self.heights):
                subject = analysis.subject(scan.record)
                frame, lesion = (
                    subject.frame,
                    ball(subject.frame.space, subject.mask, self.radius, rng),
                )
                images = (frame.as_given(frame.pixels + height * lesion) for height in self.heights)
                counted += [
                    _counted(analysis, scan.record._replace(image=x), lesion) for x in images
                ]
        return counted

    def _summary(
        self, null: _Column, inserted: Sequence[_Column], groups: _Groups, level: float
    ) -> Calibration:
        spec = self.analysis.spec
        # Without a correction, the level is promised for each lesion and not for each image.
        is_uncorrected = spec.lesions is not None and spec.lesions.correction == "none"
        rate = _rate_of_tests if is_uncorrected else _rate_of_images
        # With no conditional part, it is promised among all images, with a region or not.
        is_of_all = not self.analysis.method.is_conditional(self.analysis.source)
        adjusted = [image.adjusted or [1.0] * is_of_all for image in null]
        naive = [image.naive_pvalues or [1.0] * is_of_all for image in null]
        naive = naive if spec.controls is None else [[] for _ in null]
        pvalues = np.array([p for image in null for p in image.pvalues])
        cut_short = sum(image.incomplete for image in null)
        notes = [self.analysis.method.why_not_uniform(spec)]
        notes += [_INCOMPLETE_NOTE.format(cut_short)] if cut_short else []
        notes += [_OF_ALL_NOTE] * is_of_all
        is_plain = len(pvalues) and groups is None and spec.lesions is None and not any(notes)
        if refusals := [image.refusal for image in null if image.refusal]:
            if len(refusals) == len(null):
                raise NoiseError(refusals[0])
            notes.append(
                f"{len(refusals)} null images were refused, and have no test: {refusals[0]}"
            )
        notes += [_SIMULATION_NOTE] if self.simulation else [_UNGROUPED_NOTE] * (groups is None)
        side = "greater" if any(image.is_conservative for image in null) else "two-sided"
        uniformity = (
            float(kstest(pvalues, "uniform", alternative=side).pvalue) if is_plain else None
        )
        columns = zip(self.heights, inserted, strict=True)
        return Calibration(
            level=level,
            images=len(null),
            groups=None if groups is None else len(set(groups)),
            false_positive_rate=rate(adjusted, groups, level),
            naive_false_positive_rate=rate(naive, groups, level),
            uniformity_pvalue=uniformity,
            pvalues=pvalues,
            naive_pvalues=np.array([p for image in null for p in image.naive_pvalues]),
            power=tuple(_power(height, column, groups, level) for height, column in columns),
            notes=tuple(filter(None, notes)),
        )


def _counted(analysis: Analysis, record: Record, lesion: Bools | None) -> _Counted:
    try:
        found = analysis.test(record)
    except NoiseError as error:
        return _Counted([], [], [], 0, False, str(error))
    tests = (
        [(found, found.pvalue)]
        if isinstance(found, Result)
        else (list(zip(found.lesions, found.adjusted_pvalues.tolist(), strict=True)))
    )
    kept = [
        (result, adjusted)
        for result, adjusted in tests
        if result.status != "no_region" and (lesion is None or _touches(result, lesion))
    ]
    return _Counted(
        [result.pvalue for result, _ in kept],
        [result.naive_pvalue for result, _ in kept if not math.isnan(result.naive_pvalue)],
        [adjusted for _, adjusted in kept],
        sum(result.status == "incomplete" for result, _ in kept),
        any(result.search == "lattice" for result, _ in kept),
    )


def _touches(result: Result, lesion: Bools) -> bool:
    return bool(lesion[result.extent.box][result.extent.inside].any())


def _rate_of_images(pvalues: list[list[float]], groups: _Groups, level: float) -> Rate:
    """Among the images with a test, the share with a significant one."""
    tested = [index for index, each in enumerate(pvalues) if each]
    hits = [min(pvalues[index]) <= level for index in tested]
    return rate_of(hits, None if groups is None else [groups[index] for index in tested])


def _rate_of_tests(pvalues: list[list[float]], groups: _Groups, level: float) -> Rate:
    owners = zip(range(len(pvalues)) if groups is None else groups, pvalues, strict=True)
    hits = [pvalue <= level for each in pvalues for pvalue in each]
    return rate_of(hits, [owner for owner, each in owners for _ in each])


def _power(height: float, images: _Column, groups: _Groups, level: float) -> Power:
    pvalues = [image.adjusted for image in images]
    return Power(
        float(height),
        found=rate_of([bool(each) for each in pvalues], groups),
        power=_rate_of_images(pvalues, groups, level),
        overall=_rate_of_images([each or [1.0] for each in pvalues], groups, level),
    )
