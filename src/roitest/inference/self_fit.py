"""A noise model fitted to the very image that is tested."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
from scipy import ndimage

from roitest.arrays import Bools, Floats, long_axes
from roitest.errors import NoiseError
from roitest.hypotheses.parts import lesions_of
from roitest.regions import Region
from roitest.stats.fields import Stationary
from roitest.stats.fitting import FEWEST_PIXELS, fit_noise
from roitest.stats.patches import Patch
from roitest.stats.robust import robust_sigma
from roitest.stats.roughness import box_around

MOST_VALUES = 2**20
# Standard errors that the selection and the fit together do not make of one compact patch of noise.
OBVIOUS = 12.0
# A lesion's outline is at most this many times that of a cube of its size. Larger patches of noise
# are ragged.
COMPACT = 2.0
MOST_LESIONS = 8
# Of the pixels. With more left out, too little of the noise would be seen.
LARGEST_SHARE = 0.25
# Standard deviations. Patches of noise that is nearly white are lower.
HIGH = 2.0
# The width of the band along a region's outline, where it may be marked wrongly.
BORDER = 5


def self_fitted(
    image: Floats, usable: Bools | None, region: Bools, most_variance: float | None
) -> Stationary:
    """The region counts as noise, since a selected patch of noise looks just like a lesion.

    But a lesion would then hide itself as a long correlation. So its step is taken out if it is
    more than the rest could make, or if the rest is white. `most_variance` is a pixel's, if known.
    """
    box = box_around(region, region.shape, MOST_VALUES // len(image))
    pixels, mask = (
        image[:, *box],
        np.ones(region[box].shape, bool) if usable is None else usable[box],
    )
    if (white := _white_but_for_steps(pixels, mask, region[box], most_variance)) is not None:
        return white
    lesions = _compact_lesions(region[box] & mask, int(mask.sum()))
    if not lesions:
        return _fitted(pixels, mask, most_variance)
    level = pixels[:, mask & ~region[box]].mean(axis=1) if (mask & ~region[box]).any() else 0.0
    steps = [pixels[:, *each.box][:, each.inside].mean(axis=1) - level for each in lesions]

    def without(chosen: Iterable[int]) -> Stationary:
        rest = pixels.copy()
        for index in chosen:
            rest[:, *lesions[index].box] -= np.multiply.outer(steps[index], lesions[index].inside)
        return _fitted(rest, mask, most_variance)

    def is_obvious(index: int, noise: Stationary) -> bool:
        lesion, step = lesions[index], steps[index]
        mean = Patch(lesion.box, lesion.inside[None] / lesion.size, step)
        return bool((step @ step) ** 2 > OBVIOUS**2 * noise.variance_of(mean, pixels.shape))

    rest = without(every := range(len(lesions)))
    obvious = [index for index in every if is_obvious(index, rest)]
    if obvious:
        return rest if len(obvious) == len(lesions) else without(obvious)
    rest = rest if len(lesions) == 1 else without([0])
    return rest if rest.kernel.size == 1 else without([])


def _white_but_for_steps(
    pixels: Floats, mask: Bools, region: Bools, most_variance: float | None
) -> Stationary | None:
    """The noise of a bright region of any size or shape in independent pixels, if it is that."""
    inside, outside = mask & region, mask & ~region
    is_border = ndimage.maximum_filter(region, BORDER) != ndimage.minimum_filter(region, BORDER)
    kept = mask & ~is_border
    if not (inside.any() and (outside & kept).any()) or kept.sum() < 2 * FEWEST_PIXELS:
        return None
    # Medians, since the region may hold a little of its surroundings.
    step = np.median(pixels[:, inside], axis=1) - np.median(pixels[:, outside], axis=1)
    rest = pixels - np.multiply.outer(step, region)
    if not np.any(np.abs(step) > HIGH * rest[:, kept].std(axis=1)):
        return None
    if (core := inside & kept).any():
        rest[:, core] -= (rest[:, core].mean(axis=1) - rest[:, outside & kept].mean(axis=1))[
            :, None
        ]
    noise = _fitted(rest, kept, most_variance)
    return noise if noise.kernel.size == 1 else None


def _compact_lesions(region: Bools, pixels: int) -> list[Region]:
    """The largest first."""
    found, rank = [], max(len(long_axes(region.shape)), 1)
    for lesion in lesions_of(region, None, min_size=1)[:MOST_LESIONS]:
        padded = np.pad(lesion.inside, [(int(n > 1),) * 2 for n in region.shape])
        outline = sum(np.count_nonzero(np.diff(padded, axis=axis)) for axis in range(region.ndim))
        found += [lesion] * bool(outline <= COMPACT * 2 * rank * lesion.size ** (1 - 1 / rank))
    sizes = np.cumsum([lesion.size for lesion in found])
    return found[: np.searchsorted(sizes, LARGEST_SHARE * pixels)]


def _fitted(pixels: Floats, mask: Bools, most_variance: float | None) -> Stationary:
    try:
        model = fit_noise([pixels], mask=[mask], channel_axis=0)
    except NoiseError as error:
        raise NoiseError(
            f"The image contradicts its noise model, or has none, and none can be fitted: {error} "
            "Fit one on other scans with `roitest noise`."
        ) from None
    # The fit drops axes of length one.
    lengths = iter(model.kernel.shape)
    kernel = model.kernel.reshape([next(lengths) if n > 1 else 1 for n in mask.shape])
    variance = model.variance * (1 if model.channels is None else model.channels.diagonal().max())
    if most_variance is None or variance <= most_variance:
        return Stationary(kernel, channels=model.channels)
    # The excess is anatomy, which is smooth. So only the correlated part is scaled down to fit.
    white = min(_white_variance(pixels, mask), most_variance)
    factor = (most_variance - white) / (variance - white)
    kernel = factor * kernel
    kernel.flat[kernel.size // 2] += (1 - factor) * white * model.variance / variance
    return Stationary(kernel, channels=model.channels)


def _white_variance(pixels: Floats, mask: Bools) -> float:
    """That of the part that is independent between pixels, in the channel with least of it."""
    try:
        return float(robust_sigma(pixels, mask).min() ** 2)
    except NoiseError:  # the image is mostly flat
        return 0.0
