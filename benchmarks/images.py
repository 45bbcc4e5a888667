"""Seeded test images."""

from collections.abc import Sequence

import numpy as np
from matplotlib.cbook import get_sample_data
from PIL import Image, ImageOps


def ball(side: int, centre: Sequence[float], radius: float) -> np.ndarray:
    axes = np.indices((side,) * len(centre), sparse=True)
    return sum((axis - at) ** 2 for axis, at in zip(axes, centre, strict=True)) <= radius**2


def lesion(
    side: int, radius: float, rank: int = 2, height: float = 1.2, seed: int = 0
) -> np.ndarray:
    """A ball near the middle, in unit noise."""
    mask = ball(side, [0.47 * side] * rank, radius)
    return np.random.default_rng(seed).standard_normal(mask.shape) + height * mask


def noisy_photograph(side: int, sigma: float = 0.05) -> np.ndarray:
    """matplotlib's sample photograph, from 0 to 1, with noise added."""
    photograph = Image.open(get_sample_data("grace_hopper.jpg"))
    pixels = np.asarray(ImageOps.fit(photograph, (side, side))) / 255
    return pixels + sigma * np.random.default_rng(0).standard_normal(pixels.shape)
