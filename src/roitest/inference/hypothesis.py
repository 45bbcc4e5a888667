"""The null hypothesis about a region, and the statistic that tests it."""

from __future__ import annotations

import math
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from roitest.arrays import Bools, Floats
from roitest.errors import ImageError, NoiseError, OptionError
from roitest.frontend.images import real_array
from roitest.hypotheses.contrasts import Background, Contrast, Reference
from roitest.inference.frame import Frame
from roitest.inference.options import Options
from roitest.inference.selectors import Choice
from roitest.stats.noise import NoiseModel

_BACKGROUND = Background()


class Measurement(NamedTuple):
    """A contrast η in one image x of covariance Σ."""

    statistic: float
    """ηᵀx, less ηᵀ of the template or of the references' mean."""
    spread: Floats
    """Ση."""
    image_variance: float
    reference_variance: float

    @property
    def error(self) -> float:
        return math.sqrt(self.image_variance + self.reference_variance)

    @property
    def direction(self) -> Floats:
        """How the image moves with each standard error. References move too, but select nothing."""
        return self.spread / self.error


class Hypothesis:
    def __init__(self, frame: Frame, mask: Bools | None, options: Options) -> None:
        self._frame, self._mask, self._options = frame, mask, options
        self.is_approximate = isinstance(options.sigma, str) and options.sigma == "estimate"
        contrast: Any = _BACKGROUND if options.contrast is None else options.contrast
        self._reference = contrast if isinstance(contrast, Reference) else None
        self._expected: Floats | None = None
        if self._reference is not None:
            if options.template is not None:
                raise OptionError("Give a `template` or a Reference: each says what to expect.")
            scans = reference_scans(self._reference, frame)
            self._expected, self._scans = np.mean(scans, axis=0), len(scans)
            contrast = contrast.contrast
        elif options.template is not None:
            self._expected = frame.fit_mean(options.template, "The template")
        if isinstance(contrast, type) or not (isinstance(contrast, Contrast) or callable(contrast)):
            raise OptionError(
                "`contrast` must be one such as Background() or Ring(4), or a function from the "
                f"region to weights, not {contrast!r}."
            )
        self._contrast = contrast

    @cached_property
    def noise(self) -> NoiseModel:
        sigma: Any = self._options.sigma
        if self.is_approximate:
            from roitest.stats.robust import robust_sigma

            has_template = self._options.template is not None
            pixels = self._frame.pixels
            sigma = robust_sigma(self._residual(pixels) if has_template else pixels, self._mask)
        return self._frame.fit_noise(sigma, self._options.covariance)

    @cached_property
    def reference_noise(self) -> NoiseModel:
        reference = self._reference
        if reference is None or (reference.sigma is None and reference.covariance is None):
            return self.noise
        return self._frame.fit_noise(reference.sigma, reference.covariance)

    def require_noise(self) -> None:
        """Bad noise is refused at once, even where no region would have needed it."""
        _ = self.noise, self.reference_noise

    def weights(self, choice: Choice) -> Floats | None:
        """None if the region is empty or full, or the contrast has nothing to compare."""
        region, shape = choice.region, self._frame.pixels.shape
        pixels = region.size if self._mask is None else np.count_nonzero(self._mask)
        is_testable = 0 < np.count_nonzero(region) < pixels
        if not isinstance(self._contrast, Contrast):
            return self._users_weights(region) if is_testable else None
        weights = self._contrast.weights(region, choice.available, shape)
        return weights if is_testable else None

    def statistic(self, weights: Floats, pixels: Floats) -> float:
        return float(np.vdot(weights, self._residual(pixels)))

    def measure(self, weights: Floats) -> Measurement:
        spread = self.noise.times(weights)
        variance, from_references = float(np.vdot(weights, spread)), 0.0
        if not 0 < variance < math.inf:
            raise NoiseError(
                f"The statistic's variance is {variance:.3g}: the covariance is not positive "
                "definite, or it or the contrast's weights are out of all scale."
            )
        if self._reference is not None:
            noise = self.reference_noise
            each = variance if noise is self.noise else np.vdot(weights, noise.times(weights))
            from_references = float(each) / self._scans
        statistic = self.statistic(weights, self._frame.pixels)
        return Measurement(statistic, spread, variance, from_references)

    def _residual(self, pixels: Floats) -> Floats:
        return pixels if self._expected is None else pixels - self._expected

    def _users_weights(self, region: Bools) -> Floats | None:
        given = self._contrast(region.copy())
        if given is None:
            return None
        values, frame = real_array(given, "The contrast's result"), self._frame
        shape = frame.pixels.shape
        is_flat = values.ndim == 1 and values.size in (region.size, frame.pixels.size)
        if is_flat:
            values = values.reshape(
                frame.space if values.size == region.size else frame.given_shape
            )
        weights = frame.fit_map(values)
        if weights is None or weights.size < region.size:
            raise OptionError(
                f"The contrast must return a weight for each pixel: shape {frame.space}, "
                f"not {values.shape}."
            )
        if weights.shape != shape:
            weights = np.broadcast_to(weights / shape[0], shape)
        if self._mask is not None and weights[:, ~self._mask].any():
            raise OptionError("The contrast gives weight to pixels outside the mask.")
        return weights if weights.any() else None


def reference_scans(reference: Reference, frame: Frame) -> list[Floats]:
    """Each as channels × space."""
    images, pixels = reference.images, frame.pixels
    scans = []
    for scan in images if images.ndim and images.size > pixels.size else [images]:
        fitted = frame.fit_map(scan) if scan.size == pixels.size else None
        if fitted is None:
            raise ImageError(
                f"The reference has shape {images.shape}, which is neither one scan like the "
                f"image, {frame.given_shape}, nor several."
            )
        scans.append(fitted.reshape(pixels.shape))
        if np.array_equal(scans[-1], pixels):
            raise ImageError("A reference is the image itself. It must be an independent scan.")
    return scans
