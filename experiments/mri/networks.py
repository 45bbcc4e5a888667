"""The networks that are tested on real slices. All were trained on the train split alone."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

import roitest
from examples.mri import train
from experiments.mri.classifier import EVIDENCE, classifier
from experiments.mri.slices import Slice, read_slices
from experiments.settings import Settings
from roitest.arrays import Floats


@dataclass(frozen=True)
class Network:
    model: roitest.Model
    select: roitest.Threshold
    takes_scaled: bool
    """Whether its input is the slice divided by its brightness."""

    def gain(self, scan: Slice) -> float:
        return 1 / scan.brightness if self.takes_scaled else 1.0

    def input(self, scan: Slice) -> Floats:
        return scan.image * self.gain(scan)

    def run(self, test: Callable[..., Any], scan: Slice, sigma: float, **keywords: Any) -> Any:
        """Call one of roitest's Gaussian tests within the head. `sigma` is in grey levels."""
        given = {"sigma": sigma * self.gain(scan), "select": self.select, "mask": scan.head}
        return test(self.model, self.input(scan), **given, **keywords)


def segmenter(settings: Settings, takes_scaled: bool = False) -> Network:
    """The tutorial's U-Net. The exact method cannot follow a median, so it needs `takes_scaled`."""
    epochs = settings.count(train.EPOCHS)
    path = settings.cache / f"mri-unet-{epochs}{'-scaled' if takes_scaled else ''}.onnx"
    if not path.exists():
        example = _stacked([read_slices(settings, ["train"])[0].image])
        train.export(train.Segmenter(_unet(settings, epochs), not takes_scaled), example, path)
    return Network(roitest.load_model(path), roitest.Threshold(0.0), takes_scaled)


def _unet(settings: Settings, epochs: int) -> train.UNet:
    path = settings.cache / f"mri-unet-{epochs}.pt"
    if not path.exists():
        torch.set_num_threads(1)  # the order of a sum depends on the threads
        slices = read_slices(settings, ["train"])
        images, tumours = _stacked([s.image for s in slices]), _stacked([s.tumour for s in slices])
        path.parent.mkdir(parents=True, exist_ok=True)
        torch.save(train.train(images, tumours, epochs).state_dict(), path)
    network = train.UNet()
    network.load_state_dict(torch.load(path))
    return network


def _stacked(arrays: list[Any]) -> torch.Tensor:
    return torch.tensor(np.stack(arrays)[:, None], dtype=torch.float32)


def attention(settings: Settings) -> Network:
    select = roitest.Threshold(4.0, of=roitest.Attention(EVIDENCE))
    return Network(classifier(settings), select, takes_scaled=True)


def small_segmenter(settings: Settings) -> Network:
    """It marks something in many clear slices, which a study of false positives needs."""
    model = roitest.load_model(settings.shared_file("cases/mri_unet.onnx"))
    return Network(model, roitest.Threshold(0.0), takes_scaled=False)
