"""Noise models that are made of others."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from roitest.arrays import Floats, Shape
from roitest.stats.fields import Stationary
from roitest.stats.noise import IndependentNoise, NoiseModel
from roitest.stats.patches import Patch


@dataclass(frozen=True, eq=False)
class _Sum(NoiseModel):
    first: NoiseModel
    second: NoiseModel

    def describe(self) -> str:
        return self.first.describe()

    def times(self, weights: Floats) -> Floats:
        return self.first.times(weights) + self.second.times(weights)

    def draw(self, rng: np.random.Generator, shape: Shape) -> Floats:
        return self.first.draw(rng, shape) + self.second.draw(rng, shape)

    def variance_of(self, patch: Patch, shape: Shape) -> float:
        return self.first.variance_of(patch, shape) + self.second.variance_of(patch, shape)


@dataclass(frozen=True, eq=False)
class _Copied(NoiseModel):
    source: NoiseModel
    originals: tuple[int, ...]

    def describe(self) -> str:
        return self.source.describe()

    def times(self, weights: Floats) -> Floats:
        gathered = np.zeros(weights.shape)
        for channel, original in enumerate(self.originals):
            gathered[original] += weights[channel]
        return self.source.times(gathered)[list(self.originals)]

    def draw(self, rng: np.random.Generator, shape: Shape) -> Floats:
        return self.source.draw(rng, shape)[list(self.originals)]


def plus_independent(model: NoiseModel, variance: Floats) -> NoiseModel:
    if isinstance(model, IndependentNoise):
        return IndependentNoise(model.variance + variance)
    return _Sum(model, IndependentNoise(variance))


def with_copies(model: NoiseModel, originals: tuple[int, ...], rank: int) -> NoiseModel:
    """Each channel gets the very noise of the one that it is a copy of."""
    if isinstance(model, IndependentNoise) and np.shape(model.variance)[-rank:] in (
        (),
        (1,) * rank,
    ):
        sigmas = np.sqrt(np.broadcast_to(np.ravel(model.variance), len(originals)))[list(originals)]
        channels = np.outer(sigmas, sigmas) * np.equal.outer(originals, originals)
        return Stationary(np.ones((1,) * rank), channels=channels)
    return _Copied(model, originals)
