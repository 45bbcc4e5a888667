"""The noise level of an image, estimated from the image itself."""

import math

import numpy as np

from roitest.arrays import Bools, Floats
from roitest.errors import NoiseError

FEWEST_DIFFERENCES = 30
_QUARTILE = 0.6744897501960817
_CUT = 3.0
# The variance of a standard normal that is cut there.
_KEPT_VARIANCE = 1 - _CUT * math.sqrt(2 / math.pi) * math.exp(-(_CUT**2) / 2) / math.erf(
    _CUT / math.sqrt(2)
)


def robust_sigma(image: Floats, mask: Bools | None) -> Floats:
    """One standard deviation for each channel, assuming that pixels have independent noise.

    Differences along every axis in turn remove smooth anatomy. The median of what is left
    ignores edges, and the mean square of the values near it is steadier than the median alone.
    """
    detail, usable = image, np.ones(image.shape[1:], bool) if mask is None else mask
    for axis, length in enumerate(image.shape[1:]):
        if length > 1:
            detail = np.diff(detail, axis=axis + 1) / math.sqrt(2)
            usable = np.delete(usable, 0, axis) & np.delete(usable, -1, axis)
    sizes = np.abs(detail[:, usable])
    if sizes.shape[1] < FEWEST_DIFFERENCES:
        raise NoiseError("Too few pixels to estimate the noise from. Give `sigma` as a number.")
    if (np.mean(sizes == 0, axis=1) > 0.25).any():
        raise NoiseError(
            "The noise cannot be estimated from this image: much of it is flat. Leave out any "
            "blank background with `mask` (--mask), or give `sigma` as a number."
        )
    kept = sizes <= _CUT / _QUARTILE * np.median(sizes, axis=1, keepdims=True)
    return np.asarray(np.sqrt(np.mean(sizes**2, axis=1, where=kept) / _KEPT_VARIANCE))
