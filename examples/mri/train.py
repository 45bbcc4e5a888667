"""Trains a U-Net on the folders of prepare.py, and exports it to ONNX."""

import argparse
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

import roitest

WIDTHS = (16, 32, 48, 64)
EPOCHS, BATCH = 40, 16
GRAFTS = 6  # slices in each batch that are offered the tumour of another
# A tumour that is not marked cannot be tested, whereas the test deals with false marks.
MISS_COST = 20.0
PEAK_COST = 0.3
# The soft maximum of a lesion's logits lies above its peak, by about the log of its size.
PEAK_OFFSET = 5.0
PIXELS = (1, 2, 3)  # the axes of one slice


def head_median(images: Tensor) -> Tensor:
    """MRI has no fixed unit, so each slice is divided by this."""
    values = images.flatten(1).sort().values
    # Weighing each pixel by itself gives a level of tissue however much of the slice is air.
    tissue = values.square().sum(1, keepdim=True) / (values.sum(1, keepdim=True) + 1e-6)
    air = (values < tissue / 3).sum(1, keepdim=True)
    median = values.gather(1, (air + values.shape[1] - 1) // 2)
    return median[..., None, None] + 1e-6


def block(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, stride, padding=1, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True),
    )


class UNet(nn.Module):
    """From scaled slices, with sides divisible by 16, to logits. It works at half their size."""

    def __init__(self) -> None:
        super().__init__()
        steps = list(pairwise(WIDTHS))
        self.first = nn.Sequential(
            block(1, WIDTHS[0], kernel=4, stride=2), block(WIDTHS[0], WIDTHS[0])
        )
        self.down = nn.ModuleList(
            nn.Sequential(nn.MaxPool2d(2), block(fine, coarse), block(coarse, coarse))
            for fine, coarse in steps
        )
        self.narrow = nn.ModuleList(nn.Conv2d(coarse, fine, 1) for fine, coarse in steps[::-1])
        self.up = nn.ModuleList(block(fine, fine) for fine, _ in steps[::-1])
        self.last = nn.Conv2d(WIDTHS[0], 1, 1)
        nn.init.constant_(self.last.bias, -3.0)  # Few pixels are tumour.

    def forward(self, scaled: Tensor) -> Tensor:
        levels = [self.first(scaled - 1)]
        for down in self.down:
            levels.append(down(levels[-1]))
        features = levels.pop()
        for narrow, up in zip(self.narrow, self.up, strict=True):
            features = up(levels.pop() + functional.interpolate(narrow(features), scale_factor=2))
        return functional.interpolate(self.last(features), scale_factor=2, mode="bilinear")


def uniform(low: float, high: float, *shape: int) -> Tensor:
    return torch.empty(shape).uniform_(low, high)


def augmented(scaled: Tensor, tumours: Tensor) -> tuple[Tensor, Tensor]:
    """Mirrors, turns, zooms and shifts each slice, and varies its contrast, shading and noise."""
    count = len(scaled)
    angle = uniform(-0.3, 0.3, count)
    turn = torch.stack([angle.cos(), -angle.sin(), angle.sin(), angle.cos()], 1).view(-1, 2, 2)
    linear = turn * uniform(0.7, 1.3, count, 1, 1) * uniform(0.92, 1.08, count, 1, 2)
    linear[:, 0] *= uniform(-1, 1, count, 1).sign()
    affine = torch.cat([linear, uniform(-0.12, 0.12, count, 2, 1)], 2)
    grid = functional.affine_grid(affine, list(scaled.shape), align_corners=False)
    moved = functional.grid_sample(torch.cat([scaled, tumours], 1), grid, align_corners=False)
    scaled, tumours = moved.split(1, 1)
    shading = functional.interpolate(
        uniform(0.88, 1.12, count, 1, 3, 3), scaled.shape[2:], mode="bilinear"
    )
    noise = torch.randn_like(scaled) * uniform(0, 0.06, count, 1, 1, 1)
    return scaled ** uniform(-0.4, 0.4, count, 1, 1, 1).exp() * shading + noise, tumours


def grafted(
    scaled: Tensor, tumours: Tensor, donors: Tensor, grafts: Tensor
) -> tuple[Tensor, Tensor]:
    """Blends each donor's tumour into a slice, if it fits in the head.

    Clear slices lie mostly above and below the brain. Without this, the network could learn where
    tumours occur in place of how they look.
    """
    head = functional.avg_pool2d(scaled, 5, stride=1, padding=2) > 0.55
    fits = (grafts * head).sum(PIXELS, keepdim=True) > 0.97 * grafts.sum(PIXELS, keepdim=True)
    opacity = functional.avg_pool2d(grafts * fits, 3, stride=1, padding=1)
    blended = scaled.lerp(donors, opacity * uniform(0.5, 1, len(scaled), 1, 1, 1))
    return blended, tumours.maximum(grafts * fits)


def outline_loss(logits: Tensor, tumours: Tensor) -> Tensor:
    """Dice over the batch, plus cross-entropy, which keeps the logits fit to be ranked."""
    chances = logits.sigmoid()
    dice = (2 * (chances * tumours).sum() + 1) / ((chances + tumours).sum() + 1)
    entropy = functional.binary_cross_entropy_with_logits(
        logits, tumours, pos_weight=torch.tensor(MISS_COST)
    )
    return entropy + 1 - dice


def peak_loss(logits: Tensor, tumours: Tensor) -> Tensor:
    """The test ranks peaks: raise that of each tumour, however small, and lower clear slices'."""
    is_tumour = tumours > 0.5
    has_tumour = is_tumour.any(PIXELS, keepdim=True)
    peaks = logits.masked_fill(has_tumour & ~is_tumour, -torch.inf).logsumexp(PIXELS, keepdim=True)
    return functional.binary_cross_entropy_with_logits(peaks - PEAK_OFFSET, has_tumour.float())


def train(images: Tensor, tumours: Tensor, epochs: int) -> UNet:
    """Takes slices and their outlines of 0 and 1, both of shape (count, 1, rows, columns)."""
    torch.manual_seed(0)
    network = UNet().to(memory_format=torch.channels_last)
    scaled, has_tumour = images / head_median(images), tumours.amax(PIXELS)
    steps = epochs * len(images) // BATCH
    order = torch.cat([torch.randperm(len(images)) for _ in range(epochs)])
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.006, steps, pct_start=0.15)
    for batch in order.split(BATCH)[:steps]:
        inputs, truth = augmented(scaled[batch], tumours[batch])
        donors = has_tumour.multinomial(GRAFTS, replacement=True)
        inputs[:GRAFTS], truth[:GRAFTS] = grafted(
            inputs[:GRAFTS], truth[:GRAFTS], *augmented(scaled[donors], tumours[donors])
        )
        logits = network(inputs)
        optimiser.zero_grad()
        (outline_loss(logits, truth) + PEAK_COST * peak_loss(logits, truth)).backward()
        optimiser.step()
        schedule.step()
    return network.to(memory_format=torch.contiguous_format).eval()


class Segmenter(nn.Module):
    """Averages the logits of a slice and of its mirror image. By default it takes raw slices."""

    def __init__(self, network: UNet, scales: bool = True) -> None:
        super().__init__()
        self.network, self.scales = network, scales

    def forward(self, image: Tensor) -> Tensor:
        scaled = image / head_median(image) if self.scales else image
        return (self.network(scaled) + self.network(scaled.flip(3)).flip(3)) / 2


def export(segmenter: Segmenter, example: Tensor, path: Path) -> None:
    torch.onnx.export(segmenter.eval(), (example,), path, external_data=False, verbose=False)


def stacked(paths: list[Path]) -> Tensor:
    pixels = np.stack([roitest.read_scan(path).pixels for path in paths])
    return torch.tensor(pixels[:, None], dtype=torch.float32)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that prepare.py made")
    parser.add_argument("model", type=Path, help="the ONNX file to write")
    parser.add_argument("--epochs", type=int, default=EPOCHS)
    given = parser.parse_args()
    paths = sorted((given.data / "train").iterdir())
    images = stacked(paths)
    tumours = stacked([given.data / "tumours" / path.name for path in paths]) / 255
    export(Segmenter(train(images, tumours, given.epochs)), images[:1], given.model)


if __name__ == "__main__":
    main()
