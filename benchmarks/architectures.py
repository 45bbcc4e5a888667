"""Networks that the shared cases lack. The U-Nets are trained briefly on balls in unit noise."""

import itertools
import runpy
import warnings
from functools import partial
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
    _export(network, images[:1], path)


def fetch_resnet18(path: Path) -> None:
    example = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "resnet18_cam.py"))
    _export(example["resnet18"](), torch.zeros(1, 3, 224, 224), path)


def _export(network: nn.Module, example: torch.Tensor, path: Path) -> None:
    sizes = {"image": list(range(2, example.ndim))}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            network.eval(),
            (example,),
            path,
            input_names=["image"],
            dynamic_axes=sizes,
            dynamo=False,
        )


BUILDERS = {
    "signal_unet": partial(train_unet, widths=(8, 16, 32), rank=1, norm="Batch", side=256),
    "instance_unet": partial(train_unet, widths=(8, 16, 32), rank=2, norm="Instance", side=64),
    "volume_unet": partial(train_unet, widths=(8, 16, 32), rank=3, norm="Batch", side=16),
    "resnet18": fetch_resnet18,
}
