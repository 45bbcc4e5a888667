"""Trains a small U-Net on the folders of prepare.py, and exports it to ONNX.

Usage: python train.py PREPARED_FOLDER MODEL.onnx
"""

import sys
from pathlib import Path

import numpy as np
import torch
from torch import nn

import roitest

STEPS, BATCH = 600, 8


def block(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, padding=1), nn.BatchNorm2d(outputs), nn.ReLU()
    )


class UNet(nn.Module):
    """Takes raw intensities, so that the noise is stated in the scans' own units."""

    def __init__(self) -> None:
        super().__init__()
        self.fine = block(1, 4)
        self.coarse = nn.Sequential(
            *(nn.MaxPool2d(2), block(4, 8), nn.MaxPool2d(2), block(8, 16), block(16, 16)),
            *(block(16, 4), nn.Upsample(scale_factor=4, mode="bilinear")),
        )
        self.head = nn.Sequential(block(8, 4), nn.Conv2d(4, 1, 1))

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        fine = self.fine(image / 64 - 1)
        return self.head(torch.cat([fine, self.coarse(fine)], dim=1))


def stacked(paths: list[Path]) -> torch.Tensor:
    return torch.tensor(np.stack([roitest.read_scan(path).pixels for path in paths]))[:, None]


def train(data: Path, model: Path) -> None:
    torch.manual_seed(0)
    paths = sorted((data / "train").iterdir())
    images, tumours = (
        stacked(paths),
        stacked([data / "tumours" / path.name for path in paths]) / 255,
    )
    network = UNet()
    optimiser = torch.optim.Adam(network.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.02, total_steps=STEPS)
    for _ in range(STEPS):
        batch = torch.randint(len(images), (BATCH,))
        logits, truth = network(images[batch]), tumours[batch]
        overlap = 2 * (logits.sigmoid() * truth).sum() / (logits.sigmoid() + truth).sum()
        optimiser.zero_grad()
        (nn.functional.binary_cross_entropy_with_logits(logits, truth) - overlap).backward()
        optimiser.step()
        schedule.step()
    torch.onnx.export(network.eval(), (images[:1],), model, external_data=False, verbose=False)


if __name__ == "__main__":
    train(*map(Path, sys.argv[1:]))
