"""An image, and the fitting of masks, maps and noise models to it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from roitest.arrays import Bools, Floats, Shape
from roitest.caching import RecentItems
from roitest.errors import ImageError, NoiseError
from roitest.frontend.images import ImageInput, real_array, without_spare_axes
from roitest.inference.axes import require_true_axes
from roitest.stats.descriptions import describe
from roitest.stats.noise import IndependentNoise, NoiseModel, checked_sigma

# Checking a matrix costs far more than a test, and a loop passes the same one each time.
_CHECKED = RecentItems(capacity=1)


@dataclass(frozen=True, eq=False)
class Frame:
    layout: ImageInput
    pixels: Floats
    """Channels × space: a read-only copy."""
    given_shape: Shape

    @classmethod
    def of(cls, layout: ImageInput, image: Any) -> Frame:
        require_true_axes(image, layout)
        pixels = layout.fit(image).copy()
        pixels.setflags(write=False)
        return cls(layout, pixels, tuple(np.shape(image)))

    @property
    def space(self) -> Shape:
        return self.pixels.shape[1:]

    @property
    def is_channels_last(self) -> bool:
        """As the user gave it."""
        if len(self.pixels) == 1:
            return False
        order = np.arange(self.pixels.size).reshape(self.given_shape)
        return bool(self.layout.fit(order)[1].flat[0] == 1)

    def as_given(self, pixels: Floats) -> Floats:
        """A new array in the layout of the user's image."""
        arranged = np.moveaxis(pixels, 0, -1) if self.is_channels_last else pixels
        return arranged.reshape(self.given_shape).copy()

    def fit_map(self, values: Floats) -> Floats | None:
        """A value for all, for each pixel, for each channel or for both; None if it is none."""
        if values.size == 1:
            return values.reshape(())
        if without_spare_axes(values, len(self.space)).shape == self.space:
            return values.reshape(self.space)
        if values.shape == self.pixels.shape[:1]:
            return values.reshape(-1, *[1] * len(self.space))
        try:
            fitted = self.layout.fit(values)
        except ImageError:
            return None
        return fitted if fitted.shape == self.pixels.shape else None

    def fit_mean(self, mean: ArrayLike, what: str) -> Floats:
        values = real_array(mean, what)
        if (fitted := self.fit_map(values)) is None:
            raise ImageError(f"{what} has shape {values.shape}, but the image has {self.space}.")
        return fitted

    def fit_noise(self, sigma: Any, covariance: Any, mask: Bools | None) -> NoiseModel:
        if (sigma is None) == (covariance is None):
            raise NoiseError(
                "Give the noise as exactly one of `sigma` (--sigma), its standard deviation, "
                "and `covariance` (--covariance). Or test against `controls` (--controls)."
            )
        if sigma is None:
            return as_noise_model(covariance).for_image(self.pixels.shape, self.is_channels_last)
        if type(sigma) in (int, float) and 1e-150 < sigma < 1e150:
            return IndependentNoise(float(sigma) ** 2)
        values = checked_sigma(sigma, may_be_zero=mask is not None)
        if values.size == 1:
            return IndependentNoise(values.item() ** 2)
        if (fitted := self.fit_map(values)) is None:
            raise NoiseError(
                f"The `sigma` map has shape {values.shape}, but the image has {self.space}."
            )
        if not (
            fitted.all()
            or np.all(
                np.broadcast_to(fitted, self.pixels.shape), where=True if mask is None else mask
            )
        ):
            raise NoiseError("`sigma` may be zero only outside the mask.")
        return IndependentNoise(fitted**2)


def as_noise_model(covariance: Any) -> NoiseModel:
    if isinstance(covariance, NoiseModel):
        return covariance
    from roitest.stats.matrices import Covariance

    if hasattr(covariance, "matvec"):  # the cache keeps it alive, so its id is not reused
        return _CHECKED.get(id(covariance), lambda: Covariance(covariance))
    is_numbers = isinstance(covariance, np.ndarray) and covariance.dtype.kind in "iuf"
    if is_numbers or hasattr(covariance, "tocsr"):
        key = (covariance.shape, covariance.dtype, describe(covariance, values=covariance))
        return _CHECKED.get(key, lambda: Covariance(covariance))
    return Covariance(covariance)


def as_mask(mask: ArrayLike, space: Shape, what: str) -> Bools:
    if isinstance(mask, np.ndarray) and mask.dtype == bool and mask.shape == space:
        return np.array(mask)
    values = without_spare_axes(real_array(mask, what), len(space))
    if values.shape != space:
        raise ImageError(f"{what} has shape {values.shape}, but the image has {space}.")
    marked: Bools = values != 0
    if not (values[marked] == values.max()).all():
        raise ImageError(f"{what} must be boolean, or hold only 0 and one other value.")
    return marked


def checked_mask(mask: ArrayLike | None, space: Shape) -> Bools | None:
    if mask is None:
        return None
    allowed = as_mask(mask, space, "The mask")
    if not allowed.any():
        raise ImageError("The mask leaves no pixel to test: it is zero everywhere.")
    return allowed
