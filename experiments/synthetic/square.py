"""The paper's problem: a central square in unit noise, and the network that segments it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

import roitest
from experiments.rates import Estimate, rate, with_regions
from experiments.settings import Settings
from roitest.arrays import Array, Floats

STEPS, BATCH = 2000, 32
SELECTION = roitest.Threshold(0.0)  # on logits: the paper's 0.5 after a sigmoid


def square(side: int) -> Floats:
    """1 on the central square of half the side, 0 around it."""
    return np.pad(np.ones((side // 2, side // 2)), side // 4)


def paper_network(side: int, settings: Settings) -> roitest.Model:
    """One network for each image size, as the authors train them."""
    from torch import nn

    from experiments.training import trained

    def build() -> Any:
        return nn.Sequential(
            *(nn.Conv2d(1, 4, 3, padding=1), nn.MaxPool2d(2)),
            *(nn.Upsample(scale_factor=2), nn.Conv2d(4, 1, 3, padding=1)),
        )

    def batches(rng: np.random.Generator) -> tuple[Array, Array]:
        masks = np.broadcast_to(square(side), (BATCH, 1, side, side))
        return masks + rng.standard_normal(masks.shape), masks

    return trained(f"paper-{side}", build, batches, STEPS, settings)


def rejections(
    model: roitest.Model,
    draw: Callable[[np.random.Generator], Floats],
    trials: int,
    seed: Any,
    **keywords: Any,
) -> Estimate:
    """How often `region_test` rejects, among drawn images with a region."""
    results = with_regions(
        lambda rng: roitest.region_test(model, draw(rng), select=SELECTION, **keywords),
        trials,
        seed,
    )
    return rate([result.pvalue for result in results])


def in_unit_noise(mean: Floats) -> Callable[[np.random.Generator], Floats]:
    return lambda rng: mean + rng.standard_normal(mean.shape)
