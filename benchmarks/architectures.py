"""U-Nets that the shared cases lack, trained briefly on balls in unit noise. Needs PyTorch."""

import itertools
import warnings
from pathlib import Path

import numpy as np
import torch
from images import ball
from torch import nn


class UNet(nn.Module):
    def __init__(self, widths: tuple[int, ...], rank: int, norm: str) -> None:
        super().__init__()
        conv = getattr(nn, f"Conv{rank}d")

        def block(inputs: int, outputs: int) -> nn.Module:
            return nn.Sequential(
                *(
                    layer
                    for channels in (inputs, outputs)
                    for layer in (
                        conv(channels, outputs, 3, padding=1),
                        getattr(nn, f"{norm}Norm{rank}d")(outputs, affine=True),
                        nn.ReLU(),
                    )
                )
            )

        self.down = nn.ModuleList(itertools.starmap(block, itertools.pairwise((1, *widths))))
        self.up = nn.ModuleList(block(a + b, b) for a, b in itertools.pairwise(widths[::-1]))
        self.pool, self.head = getattr(nn, f"MaxPool{rank}d")(2), conv(widths[0], 1, 1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        skips = []
        for depth, block in enumerate(self.down):
            x = block(self.pool(x) if depth else x)
            skips.append(x)
        for block, skip in zip(self.up, skips[-2::-1], strict=True):
            x = block(torch.cat([nn.functional.interpolate(x, scale_factor=2), skip], 1))
        return self.head(x)


def train_unet(path: Path, widths: tuple[int, ...], rank: int, norm: str, side: int) -> None:
    torch.manual_seed(0)
    rng, network = np.random.default_rng(0), UNet(widths, rank, norm)
    optimiser = torch.optim.Adam(network.parameters(), lr=5e-3)
    for _ in range(150):
        centres, radii = rng.uniform(0.3, 0.7, (4, rank)) * side, rng.uniform(0.1, 0.25, 4) * side
        masks = np.stack([ball(side, *pair)[None] for pair in zip(centres, radii, strict=True)])
        images = torch.tensor(
            rng.standard_normal(masks.shape) + masks * rng.uniform(0.8, 2)
        ).float()
        optimiser.zero_grad()
        nn.functional.binary_cross_entropy_with_logits(
            network(images), torch.tensor(masks).float()
        ).backward()
        optimiser.step()
    sizes = {"image": list(range(2, 2 + rank))}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            network.eval(),
            (images[:1],),
            path,
            input_names=["image"],
            dynamic_axes=sizes,
            dynamo=False,
        )
