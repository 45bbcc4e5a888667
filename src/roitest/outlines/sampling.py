"""Checks on a user's own noise model. A table made from wrong draws would give wrong p-values."""

import math

import numpy as np

from roitest.arrays import Floats, Shape
from roitest.errors import NoiseError
from roitest.stats.noise import NoiseModel

_PAIRS = 40
# A sum of symmetric terms passes this many times their norm with a chance under 2·exp(−5² / 2).
_SUSPICIOUS = 5.0


def checked_draw(model: NoiseModel, rng: np.random.Generator, shape: Shape) -> Floats:
    sample = np.asarray(model.draw(rng, shape))
    if sample.shape != shape or sample.dtype.kind != "f" or not np.isfinite(sample).all():
        raise NoiseError(
            f"{type(model).__name__}.draw must return finite floats in the shape that it is "
            f"given, here {shape}."
        )
    return sample.astype(np.float64, copy=False)


def require_faithful_draws(model: NoiseModel, shape: Shape) -> None:
    """Refuse draws whose level or smoothness is plainly not that of `times`.

    For white z, a draw ε = Σ^½ z has ‖ε‖² distributed as zᵀΣz, and εᵀΣε as ‖Σz‖².
    """
    if type(model).__module__.startswith("roitest."):
        return
    rng, gaps = np.random.default_rng(2), []
    for _ in range(_PAIRS):
        sample, white = checked_draw(model, rng, shape), rng.standard_normal(shape)
        product = model.times(white.copy())
        level = np.vdot(sample, sample) - np.vdot(white, product)
        smoothness = np.vdot(sample, model.times(sample.copy())) - np.vdot(product, product)
        gaps.append((level, smoothness))
    if any(abs(sum(each)) > _SUSPICIOUS * math.hypot(*each) for each in zip(*gaps, strict=True)):
        raise NoiseError(
            f"{type(model).__name__}.draw does not give noise with the covariance of its `times`. "
            'Mend it, or use method="exact", which needs only `times`.'
        )
