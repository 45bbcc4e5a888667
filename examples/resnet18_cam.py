"""Tests where an ImageNet ResNet-18 looks, in a photograph of any size.

    pip install ".[torch]" huggingface_hub safetensors
    python examples/resnet18_cam.py photo.jpg --plot result.png

The usual resize and centre crop are part of the module, so the test is about the photograph's own
pixels. Noise of a known level is added to it, since its own is not known.
"""

import argparse
from collections import OrderedDict
from pathlib import Path

import numpy as np
import torch
from huggingface_hub import hf_hub_download
from PIL import Image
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


class ResizeAndCrop(nn.Module):
    """The shorter side to 256 pixels, then the middle 224 × 224."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        size = [round(256 * length / min(x.shape[2:])) for length in x.shape[2:]]
        x = nn.functional.interpolate(x, size, mode="bilinear", antialias=True)
        top, left = ((length - 224) // 2 for length in size)
        return x[..., top : top + 224, left : left + 224]


def parser_for(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("photograph", type=Path)
    parser.add_argument("--plot", type=Path, help="where to save a figure")
    return parser


def report(model: roitest.Model, scores: roitest.ScoreMap, arguments: argparse.Namespace) -> None:
    pixels = np.asarray(Image.open(arguments.photograph).convert("RGB")) / 255
    image = pixels + SIGMA * np.random.default_rng(0).standard_normal(pixels.shape)
    select = roitest.MinMaxThreshold(0.5, of=scores)
    result = roitest.region_test(model, image, sigma=SIGMA, select=select)
    print(f"Predicted class {model(image).argmax()}: {result}")
    if arguments.plot:
        result.plot().savefig(arguments.plot)


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--grad-cam", metavar="LAYER", help="such as layer3")
    arguments = parser.parse_args()
    network = nn.Sequential(
        OrderedDict(prepare=ResizeAndCrop(), **dict(resnet18().named_children()))
    )
    layer = arguments.grad_cam
    scores = roitest.GradCAM(layer) if layer else roitest.ClassActivationMap()
    report(roitest.load_model(network, scaling=IMAGENET), scores, arguments)


if __name__ == "__main__":
    main()
