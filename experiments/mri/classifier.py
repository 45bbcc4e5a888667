"""A small classifier of slices, with a 16×16 map of evidence inside: its attention."""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np

import roitest
from experiments.mri.slices import read_slices
from experiments.settings import Settings
from roitest.arrays import Array

STEPS, BATCH = 2500, 32
LARGEST_SHIFT = 8
EVIDENCE = "/15/Conv_output_0"  # the last convolution, as the exporter names it


def classifier(settings: Settings) -> roitest.Model:
    """It takes a slice divided by its brightness. It sees labels of slices, never an outline."""
    from torch import nn

    from experiments.training import trained

    def layer(inputs: int, outputs: int) -> tuple[Any, ...]:
        return nn.Conv2d(inputs, outputs, 3, padding=1), nn.BatchNorm2d(outputs), nn.ReLU()

    def build() -> Any:
        return nn.Sequential(
            *(nn.AvgPool2d(2), *layer(1, 8)),
            *(nn.MaxPool2d(2), *layer(8, 16)),
            *(nn.MaxPool2d(2), *layer(16, 24), *layer(24, 24)),
            nn.Conv2d(24, 1, 1),
            *(nn.AvgPool2d(3, stride=1), nn.AdaptiveMaxPool2d(1), nn.Flatten()),
        )

    @cache
    def examples() -> tuple[Array, Array]:
        slices = read_slices(settings, ["train"])
        images = np.array([[each.image / each.brightness] for each in slices], np.float32)
        return images, np.array([[each.has_tumour] for each in slices])

    def batches(rng: np.random.Generator) -> tuple[Array, Array]:
        images, labels = examples()
        chosen = rng.choice(len(images), BATCH, replace=False)
        flipped = images[chosen][..., :: rng.choice([-1, 1])]
        shifted = np.roll(flipped, rng.integers(-LARGEST_SHIFT, LARGEST_SHIFT + 1, 2), (2, 3))
        return shifted * rng.uniform(0.85, 1.15, (BATCH, 1, 1, 1)), labels[chosen]

    return trained("mri-classifier", build, batches, STEPS, settings)
