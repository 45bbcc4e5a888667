"""Rounded pixels, which can leave a gap among the scores that would pass for evidence.

A conditional p-value rests on how near the image lies to an end of its truncation set. With
continuous noise that distance is random; with rounded scores, it is set by the rounding.

- If the noise is only a few steps wide, the image is dithered: it gets Gaussian noise enough to
  hide the grid, which counts as noise. Uniform dither would leave steps in the density.
- Otherwise the image stands for a continuous one within half a step of it, and the rounding is a
  part of the pipeline. On a lattice that costs nothing, and needs to know nothing of the source.
- The engine cannot follow rounding, so there the image is dithered if its scores are rounded too.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from roitest.arrays import Bools, Floats, Shape, channel_means
from roitest.hypotheses.scorers import Marking
from roitest.inference.randomness import generator_for
from roitest.stats.noise import NoiseModel
from roitest.stats.roughness import Expected

DITHER = 0.6
"""In steps. What is left of the grid is then under a thousandth of the density."""
UNEVEN_DITHER = 1.0
"""Uneven steps also leave ripples that are about two steps long."""
COARSE = 4.0
"""Noise of fewer steps than this is too far from Gaussian, once it is rounded."""
FEWEST_STEPS = 0.6
"""Values that only gather near a grid, and further apart than that, are tissues and not steps."""
NEAREST = 32


class Rounding(NamedTuple):
    steps: Floats
    originals: list[int]
    tilts: Floats
    """How much the logarithm of each pixel's density falls across its step, under the null."""

    def of_moves(self, image: Floats) -> Callable[[Floats], Floats]:
        """Turns a move of the continuous image into that of the rounded one."""
        rng, _ = generator_for(image, None, purpose=2)
        fractions = rng.random(image.shape, np.float32)[self.originals]
        # Of the values that round alike, those nearer the mean are likelier. Drawn evenly, too few
        # would lie near a threshold, and the false positive rate would reach 0.07.
        fractions -= self.tilts / 2 * fractions * (1 - fractions)
        has_grid = self.steps > 0
        steps = np.where(has_grid, self.steps, 1.0)
        return lambda move: np.where(has_grid, np.floor(move / steps + fractions) * steps, move)


def typical_sigmas(noise: NoiseModel, shape: Shape, usable: Bools | None) -> Floats:
    """The noise of a typical pixel, as channels × 1 × …"""
    if (expected := Expected.of([(noise, 1.0)])) is None:
        variance = noise.draw(np.random.default_rng(0), shape) ** 2
    else:
        variance = expected.variances[0]
    if np.size(variance) > shape[0]:
        variance = channel_means(np.broadcast_to(variance, shape), usable)
    return np.sqrt(variance).reshape(-1, *[1] * (len(shape) - 1))


def tilts(residual: Floats, usable: Bools | None, steps: Floats, sigmas: Floats) -> Floats:
    """See `Rounding`. `residual` is the image less what the null expects, but for a constant."""
    slopes = (residual - channel_means(residual, usable)).astype(np.float32)
    slopes *= steps / sigmas**2
    return np.asarray(slopes.clip(-1, 1))


def are_rounded(plain: Marking, dithered: Marking, dither: Floats, noise_steps: float) -> bool:
    """Do the scores nearest the threshold lie on a grid, or follow their own pixel alone?

    `dither` is what was added, in steps, and the noise is `noise_steps` wide.
    """
    size = plain.region.size
    before, after = plain.margins.values[:size], dithered.margins.values[:size]
    if not plain.is_pixelwise:
        marked = plain.region.ravel()
        before, after = (m - m[marked].min(initial=m.max()) for m in (before, after))
    moved = np.flatnonzero(before != after)
    nearest = moved[np.argsort(np.abs(before[moved]), kind="stable")[:NEAREST]]
    # Upsampling repeats scores too, but then they stay equal whatever the image.
    if len(np.unique(before[nearest])) < 0.9 * len(np.unique(after[nearest])):
        return True
    change, own = np.abs(after - before)[nearest], np.abs(dither.reshape(-1, size)[0, nearest])
    if len(nearest) < NEAREST:
        return False
    slope = change @ own / (own @ own)
    # The other pixels blur the grid by this share of the noise.
    others = np.sqrt(np.mean((change / slope - own) ** 2) / np.mean(own**2))
    return bool(others * noise_steps < DITHER)
