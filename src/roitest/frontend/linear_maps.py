"""The matrix of a part of a network that is linear, such as a classifier's last layers."""

from __future__ import annotations

import math

import numpy as np

from roitest.arrays import Floats
from roitest.frontend.layered import Tail

# After so long a step a bias is lost in rounding, and a power of two divides out exactly.
STEP, HALF_STEP = 2.0**40, 2.0**6
# Relative to the largest output. 16 bits round to 0.4%, and an activation bends by far more.
TOLERANCE, HALF_TOLERANCE = 2e-3, 3e-2


def linear_map(tail: Tail) -> Floats | None:
    """The slopes of the outputs (rows) in the inputs; None if they are not the same everywhere."""
    step, tolerance = (HALF_STEP, HALF_TOLERANCE) if tail.is_half else (STEP, TOLERANCE)
    size = math.prod(tail.shape)

    def outputs(inputs: Floats) -> Floats:
        return np.asarray(tail.run(inputs.reshape(tail.shape)), np.float64).ravel()

    bias = outputs(np.zeros(size))
    offset = bias if tail.is_half else 0.0
    slopes = np.stack([outputs(step * np.eye(1, size, k)[0]) - offset for k in range(size)], 1)
    slopes /= step
    rng = np.random.default_rng(0)
    for scale in (0.1, 1, 10, 100):
        inputs = scale * rng.standard_normal(size)
        for sign in (1, -1):
            found = outputs(sign * inputs)
            largest = max(np.abs(found).max(), (np.abs(slopes) @ np.abs(inputs)).max() / size**0.5)
            if not np.abs(found - bias - sign * slopes @ inputs).max() <= tolerance * largest:
                return None
    return slopes
