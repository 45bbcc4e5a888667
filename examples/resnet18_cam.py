"""Tests the class activation map of an ImageNet ResNet-18 at 224×224.

    pip install ".[torch]" huggingface_hub safetensors
    python examples/resnet18_cam.py photo.jpg

Noise of a known level is added to the photograph, since its own is not known.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import torch
from huggingface_hub import hf_hub_download
from PIL import Image, ImageOps
from safetensors.torch import load_file
from torch import nn

import roitest

SIGMA = 0.05
IMAGENET = roitest.FixedScaling(mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225))


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False)
        self.bn1, self.bn2 = nn.BatchNorm2d(outputs), nn.BatchNorm2d(outputs)
        projection = nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs)
        self.downsample = nn.Sequential(*projection if stride > 1 else ())

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return (self.bn2(self.conv2(self.bn1(self.conv1(x)).relu())) + self.downsample(x)).relu()


def resnet18() -> nn.Module:
    """Written out with timm's layer names, so that the example needs neither it nor torchvision."""
    network = nn.Sequential()
    network.add_module("conv1", nn.Conv2d(3, 64, 7, 2, 3, bias=False))
    network.add_module("bn1", nn.BatchNorm2d(64))
    network.add_module("stem", nn.Sequential(nn.ReLU(), nn.MaxPool2d(3, 2, 1)))
    for stage, width in enumerate((64, 128, 256, 512), 1):
        blocks = Block(max(width // 2, 64), width), Block(width, width)
        network.add_module(f"layer{stage}", nn.Sequential(*blocks))
    network.add_module("pool", nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten()))
    network.add_module("fc", nn.Linear(512, 1000))
    network.load_state_dict(
        load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    )
    return network.eval()


def noisy_photograph(path: Path) -> np.ndarray:
    pixels = np.asarray(ImageOps.fit(Image.open(path).convert("RGB"), (224, 224))) / 255
    return pixels + SIGMA * np.random.default_rng(0).standard_normal(pixels.shape)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photograph", type=Path)
    parser.add_argument("--time-limit", type=float, default=600)
    arguments = parser.parse_args()

    model = roitest.load_model(resnet18(), scaling=IMAGENET)
    image = noisy_photograph(arguments.photograph)
    start = time.perf_counter()
    result = roitest.region_test(
        model,
        image,
        sigma=SIGMA,
        select=roitest.MinMaxThreshold(0.5, of=roitest.ClassActivationMap()),
        method="connected",
        time_limit=arguments.time_limit,
    )
    print(f"Predicted class {model(image).argmax()}: {result}")
    print(f"{result.passes} passes in {time.perf_counter() - start:.0f} s, export included")


if __name__ == "__main__":
    main()
