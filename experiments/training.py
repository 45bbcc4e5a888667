"""Trains a network once, and keeps it as ONNX."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

import roitest
from experiments.settings import Settings
from roitest.arrays import Array

Batches = Callable[[np.random.Generator], tuple[Array, Array]]
"""Draws images and their binary targets, both with batch and channel axes."""


def trained(
    name: str, build: Callable[[], Any], batches: Batches, steps: int, settings: Settings
) -> roitest.Model:
    """The network that `build` makes, fitted to give logits."""
    steps = steps // 8 if settings.quick else steps  # with fewer, a network marks nothing
    path = settings.cache / f"{name}-{steps}.onnx"
    if not path.exists():
        torch.set_num_threads(1)  # the order of a sum depends on the threads
        torch.manual_seed(0)
        rng = np.random.default_rng(0)
        network = build()
        _fit(network, lambda: batches(rng), steps)
        example = torch.tensor(batches(rng)[0][:1]).float()
        path.parent.mkdir(parents=True, exist_ok=True)
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            torch.onnx.export(network.eval(), (example,), path, opset_version=17, dynamo=False)
    return roitest.load_model(path)


def _fit(network: Any, draw: Callable[[], tuple[Array, Array]], steps: int) -> None:
    optimiser = torch.optim.Adam(network.parameters(), lr=5e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps)
    for _ in range(steps):
        images, targets = (torch.tensor(array).float() for array in draw())
        optimiser.zero_grad()
        torch.nn.functional.binary_cross_entropy_with_logits(network(images), targets).backward()
        optimiser.step()
        schedule.step()
