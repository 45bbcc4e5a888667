"""Noise models: each multiplies a channels × space array by the covariance."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from roitest.arrays import Floats
from roitest.errors import NoiseError


@dataclass(frozen=True, eq=False)
class IndependentNoise:
    variance: Floats | float

    def times(self, weights: Floats) -> Floats:
        return weights * self.variance


def checked_sigma(sigma: ArrayLike) -> Floats:
    values = np.asarray(sigma)
    if values.dtype.kind not in "iuf":
        raise NoiseError(f"`sigma` must be a number or an array of numbers, not {sigma!r}.")
    # Beyond these, the variance is not a float64.
    if not (values.size and float(values.min()) > 1e-150 and float(values.max()) < 1e150):
        found = (
            f"it is {values}"
            if values.size <= 1
            else f"it runs from {values.min()} to {values.max()}"
        )
        raise NoiseError(
            f"`sigma`, the noise's standard deviation, must be positive and finite; {found}."
        )
    return values.astype(np.float64)
