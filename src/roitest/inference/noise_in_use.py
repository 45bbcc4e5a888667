"""The noise that a test really uses: the one given, as far as the image bears it out."""

from __future__ import annotations

from functools import cached_property
from typing import Any, Literal

import numpy as np

from roitest.arrays import Bools, Floats
from roitest.errors import NoiseError
from roitest.inference import adjustments as adjust
from roitest.inference import rounding
from roitest.inference.randomness import generator_for
from roitest.inference.references import CONFIRMING, Pair, distinct
from roitest.inference.statistic import Statistic
from roitest.inference.subject import Subject
from roitest.stats.combined import plus_independent, with_copies
from roitest.stats.noise import IndependentNoise, NoiseModel
from roitest.stats.roughness import Expected, is_too_large, is_too_smooth
from roitest.stats.storage import storage_of, without_clipped_lesions

# A fit of independent pixels counts edges as noise, and a robust level does not. So the fit
# replaces that level only if the variance grows by this factor, as it does if channels share noise.
MARGIN = 1.3

Policy = Literal["adapt", "refuse", "note"]
"""What a method does if the image contradicts the noise."""


def given_noises(subject: Subject, sigma: Any) -> tuple[NoiseModel, NoiseModel]:
    """Of the image, and of each reference."""
    frame, reference = subject.frame, subject.spec.comparison.references()
    noise = frame.fit_noise(sigma, subject.spec.covariance, subject.mask)
    if reference is None or (reference.sigma is None and reference.covariance is None):
        return noise, noise
    return noise, frame.fit_noise(reference.sigma, reference.covariance, subject.mask)


def is_estimated(sigma: Any) -> bool:
    return isinstance(sigma, str) and sigma == "estimate"


class NoiseInUse:
    """It may dither the subject's image, and change what the statistic weighs and expects."""

    def __init__(self, subject: Subject, statistic: Statistic, policy: Policy) -> None:
        self._subject, self._statistic, self._policy = subject, statistic, policy
        self.made: list[adjust.Adjustment] = []
        self._storage = storage = storage_of(subject.frame.pixels)
        self.originals = list(storage.originals or range(len(subject.frame.pixels)))
        """For each channel, the one whose noise it has."""
        self.steps: Floats | None = None
        """Of a rounded image that is left so, if images along its line must be rounded too."""
        self.noisy: Bools | None = None
        """Where the image has noise, if not everywhere."""
        self.matching_errors: list[Floats] = []
        """How far one standard error of each adjustment to the references moves them."""
        self.usable = subject.mask
        if (blank := storage.blank) is not None:
            blank = without_clipped_lesions(blank, subject.selector.plain.region)
        if blank is not None:
            self._leave_out(blank)
        self._count_references()
        sigma = subject.record.sigma
        self.image, self.reference = given_noises(
            subject, self._level() if is_estimated(sigma) else sigma
        )
        if not storage.is_on_grid and self._noise_in(storage.steps) < rounding.FEWEST_STEPS:
            self._storage = storage = storage._replace(steps=None)
        if self._count:
            self._match_gain()
            self._match_alignment()
        if is_estimated(sigma):
            self._estimate()
        elif (doubt := self._contradiction()) is not None:
            self._on_contradiction(doubt)
        if storage.steps is not None:
            self._allow_for_rounding(storage.steps)
        if storage.originals is not None:
            self._share(storage.originals)
        subject.notes += [each.note for each in self.made]

    @property
    def parts(self) -> list[tuple[NoiseModel, float]]:
        """The independent parts of the statistic's noise, each a covariance times a factor."""
        return [(self.image, 1.0), *([(self.reference, self._factor)] if self._count else [])]

    @property
    def is_approximate(self) -> bool:
        return any(each in adjust.APPROXIMATE for each in self.made)

    @property
    def is_fitted(self) -> bool:
        """To this image, and by more than a factor, so that no other has the same noise."""
        return self.is_approximate and not all(
            isinstance(m, IndependentNoise) and np.size(m.variance) == 1 for m, _ in self.parts
        )

    @cached_property
    def description(self) -> str:
        return "; ".join([self.image.describe(), *(each.label for each in self.made)])

    def confined(self, values: Floats) -> Floats:
        """Zero where the image has no noise."""
        return values if self.noisy is None else values * self.noisy

    def rounding(self) -> rounding.Rounding | None:
        """How the images along the line must be rounded, if this one is rounded and left so."""
        if self.steps is None:
            return None
        residual = self._statistic.residual(self._subject.frame.pixels)
        tilts = rounding.tilts(residual, self.usable, self.steps, self._sigmas())
        return rounding.Rounding(self.steps, self.originals, tilts)

    def _leave_out(self, blank: Bools) -> None:
        mask = self._subject.mask
        self.usable = ~blank if mask is None else mask & ~blank
        is_weighed = mask is None or (mask & blank).any()
        if self._policy == "note":
            self._subject.notes += [adjust.UNCHECKED.format(adjust.HAS_BLANK)] * bool(is_weighed)
            return
        self.noisy = ~blank
        if is_weighed:
            self._statistic.weigh_only(self.usable)
            self.made.append(adjust.BLANK)
            region = self._subject.selector.plain.region
            self._subject.notes += [adjust.ALL_BLANK] * bool(region.any() and blank[region].all())

    def _count_references(self) -> None:
        statistic = self._statistic
        scans = distinct(statistic.references)
        if len(scans) < len(statistic.references):
            statistic.expected = np.mean(scans, axis=0)
            self.made.append(adjust.REPEATED)
        self._count, self._factor = len(scans), 1 / max(len(scans), 1)

    def _level(self) -> Floats:
        from roitest.stats.robust import robust_sigma

        pixels = self._subject.frame.pixels
        has_template = self._subject.record.template is not None
        return robust_sigma(
            self._statistic.residual(pixels) if has_template else pixels, self.usable
        )

    def _variance(self, weights: Floats) -> float:
        return sum(factor * float(np.vdot(weights, m.times(weights))) for m, factor in self.parts)

    @cached_property
    def _image_share(self) -> float:
        """Of the variance of the image less its references."""
        if self.reference is self.image:
            return 1 / (1 + self._factor)
        probe = np.random.default_rng(0).standard_normal(self._subject.frame.pixels.shape)
        return float(np.vdot(probe, self.image.times(probe))) / self._variance(probe)

    def _pair(self) -> Pair:
        assert self._statistic.expected is not None
        pixels, expected = self._subject.frame.pixels, self._statistic.expected
        return Pair(pixels, expected, self._image_share, self._variance)

    @cached_property
    def _unchanged(self) -> Bools:
        return self._pair().unchanged(self._subject.selector.plain.region, self.usable)

    def _match_gain(self) -> None:
        """All the pixels must show it first: those outside the region are a selected sample."""
        pair = self._pair()
        if not pair.may_differ_in_gain(self.usable):
            return
        # Outside its own region the image's noise is too low, which would pass for a gain.
        selector = self._subject.selector
        marking = selector.mark(pair.mean) if selector.source.can_rerun else selector.plain
        unchanged = pair.unchanged(marking.region, self.usable)
        whole = self._subject.whole(selector.plain)
        gain = pair.gain(self.usable, unchanged, self._statistic.cancels_offsets(whole))
        if gain is not None and self._may_adapt(adjust.OTHER_GAIN):
            self._statistic.expected = gain.factor * pair.reference
            self.matching_errors.append(gain.error * pair.reference)
            self._factor *= max(float(gain.factor.max()), 1.0) ** 2
            self.made.append(adjust.GAIN)

    def _match_alignment(self) -> None:
        pair = self._pair()
        added = pair.misalignment(self.usable, lambda: self._unchanged)
        if added is not None and self._may_adapt(adjust.OUT_OF_LINE):
            self._statistic.expected = pair.reference + added
            # A rough estimate, which may be off by all of itself.
            self.matching_errors.append(added)
            self.made.append(adjust.ALIGNED)

    def _may_adapt(self, doubt: str) -> bool:
        if self._policy == "note":
            self._subject.notes.append(adjust.UNCHECKED.format(doubt))
        return self._policy != "note"

    def _contradiction(self) -> str | None:
        storage, residual = self._storage, self._statistic.residual(self._subject.frame.pixels)
        if storage.is_drawing and self._policy != "refuse":
            return None
        parts = self.parts
        if storage.steps is not None:  # rounding adds a uniform error to each scan
            parts.append(
                (IndependentNoise(storage.steps**2 / 12), 1 + self._factor * bool(self._count))
            )
        if (expected := Expected.of(parts)) is None:
            return None
        if storage.originals is not None:
            expected = expected._replace(has_free_channels=False)
        if is_too_smooth(residual, self.usable, expected):
            return adjust.TOO_SMOOTH
        if self._count and is_too_large(residual, self.usable, expected):
            is_everywhere = is_too_large(residual, self._unchanged, expected, CONFIRMING)
            return adjust.TOO_DIFFERENT if is_everywhere else None
        return None

    def _on_contradiction(self, doubt: str) -> None:
        if self._policy == "refuse":
            raise NoiseError(adjust.REFUSAL.format(doubt))
        if self._may_adapt(doubt):
            given = Expected.of(self.parts) if doubt is adjust.TOO_SMOOTH else None
            self._fit(None if given is None else float(np.max(sum(given.variances))))

    def _estimate(self) -> None:
        self._fit(None)
        if adjust.FITTED not in self.made:
            self.made.append(adjust.ESTIMATED)
        elif self._policy == "refuse":
            raise NoiseError(adjust.REFUSAL.format("The image's own pixels are correlated."))

    def _fit(self, most_variance: float | None) -> None:
        """Take the image's own noise, if that makes the region's statistic less certain."""
        from roitest.inference.self_fit import self_fitted

        subject, statistic = self._subject, self._statistic
        part = subject.whole(subject.selector.plain)
        weights, residual = statistic.weights(part), statistic.residual(subject.frame.pixels)
        must_be_independent = self._policy == "refuse"  # it tests a region that is not known yet
        if weights is None and not must_be_independent:
            return
        fitted = self_fitted(residual, self.usable, part.region.dense(), most_variance)
        if not (must_be_independent and fitted.kernel.size > 1):
            if weights is None:
                return
            dense = weights.dense(residual.shape)
            margin = MARGIN if is_estimated(subject.record.sigma) and fitted.kernel.size == 1 else 1
            if np.vdot(dense, fitted.times(dense)) <= margin * self._variance(dense):
                return
        share = self._image_share if self._count else 1.0
        self.image, self.reference = fitted.scaled(share), fitted
        self._factor = 1 - share
        self.made.append(adjust.FITTED)

    def _allow_for_rounding(self, steps: Floats) -> None:
        subject, selector = self._subject, self._subject.selector
        pixels = subject.frame.pixels
        noise_steps = self._noise_in(steps)
        is_coarse = noise_steps < rounding.COARSE
        if is_coarse and not self._storage.is_on_grid and self._policy == "refuse":
            raise NoiseError(adjust.REFUSAL.format(adjust.UNEVEN))
        if not (is_coarse or selector.source.can_rerun):
            return  # only a search could be misled
        wants_engine = self._policy == "note" or subject.spec.search == "engine"
        if self._storage.is_on_grid and not (is_coarse or (wants_engine and selector.has_scores)):
            self.steps = steps
            return
        rng, _ = generator_for(pixels, subject.spec.rng, purpose=1)
        size = rounding.DITHER if self._storage.is_on_grid else rounding.UNEVEN_DITHER
        dither = self.confined(size * rng.standard_normal(pixels.shape))
        dither = dither[self.originals]
        dithered = pixels + steps * dither
        if (
            is_coarse
            or not selector.has_scores
            or rounding.are_rounded(selector.plain, selector.mark(dithered), dither, noise_steps)
        ):
            subject.replace_image(dithered)
            self.reference = plus_independent(self.reference, steps**2 / 12)
            self.image = plus_independent(self.image, steps**2 * (size**2 + 1 / 12))
            self.made.append(adjust.DITHERED)

    def _noise_in(self, steps: Any) -> float:
        """How many steps wide it is, in the channel where those are fewest."""
        return float(np.min(self._sigmas() / np.maximum(steps, 1e-300)))

    def _sigmas(self) -> Floats:
        return rounding.typical_sigmas(self.image, self._subject.frame.pixels.shape, self.usable)

    def _share(self, originals: tuple[int, ...]) -> None:
        rank, is_same = len(self._subject.frame.space), self.reference is self.image
        self.image = with_copies(self.image, originals, rank)
        self.reference = self.image if is_same else with_copies(self.reference, originals, rank)
        self.made.append(adjust.COPIED)
