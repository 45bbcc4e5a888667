"""The benchmark's networks. Most are trained briefly to mark a ball in unit noise."""

import itertools
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from images import ball
from torch import nn


class UNet(nn.Module):
    def __init__(self, widths: tuple[int, ...], rank: int = 2, norm: str = "Batch") -> None:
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


def conv(inputs: int, outputs: int, stride: int = 1) -> nn.Module:
    return nn.Conv2d(inputs, outputs, 3, stride, padding=1)


def paper() -> nn.Module:
    return nn.Sequential(conv(1, 4), nn.MaxPool2d(2), nn.Upsample(scale_factor=2), conv(4, 1))


def fcn() -> nn.Module:
    encoder = conv(1, 8), nn.ReLU(), nn.MaxPool2d(2), conv(8, 16), nn.ReLU()
    return nn.Sequential(*encoder, conv(16, 8), nn.ReLU(), nn.Upsample(scale_factor=2), conv(8, 1))


class Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.branch = nn.Sequential(
            conv(inputs, outputs, stride), nn.ReLU(), conv(outputs, outputs)
        )
        self.skip = nn.Conv2d(inputs, outputs, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return (self.branch(x) + self.skip(x)).relu()


def resnet18() -> nn.Module:
    """For one channel, and without the batch normalisation that an export folds away."""
    widths = itertools.pairwise((64, 64, 64, 128, 128, 256, 256, 512, 512))
    stem = nn.Conv2d(1, 64, 7, 2, 3), nn.ReLU(), nn.MaxPool2d(3, 2, 1)
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 1000)
    return nn.Sequential(*stem, *itertools.starmap(Residual, widths), *head)


class VisionTransformer(nn.Module):
    """ViT-Ti/16 at 224², with a score for each patch that is interpolated to the pixels."""

    def __init__(self) -> None:
        super().__init__()
        self.patches, self.head = nn.Conv2d(1, 192, 16, 16), nn.Linear(192, 1)
        self.places = nn.Parameter(0.02 * torch.randn(196, 192))
        options = {"activation": "gelu", "batch_first": True, "norm_first": True, "dropout": 0}
        self.blocks = nn.Sequential(
            *(nn.TransformerEncoderLayer(192, 3, 768, **options) for _ in range(12))
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        tokens = self.blocks(self.patches(x).flatten(2).transpose(1, 2) + self.places)
        scores = self.head(tokens).reshape(-1, 1, 14, 14)
        return nn.functional.interpolate(scores, scale_factor=16, mode="bilinear")


class Recipe(NamedTuple):
    make: Callable[[], nn.Module]
    side: int = 32
    rank: int = 2
    steps: int = 150
    rate: float = 5e-3
    takes_any_size: bool = True


RECIPES = {
    "paper": Recipe(paper, steps=600, rate=2e-2),
    "fcn": Recipe(fcn, steps=600),
    "unet10": Recipe(lambda: UNet((8, 16, 32))),
    "unet14": Recipe(lambda: UNet((16, 32, 64, 128))),
    "signal_unet": Recipe(lambda: UNet((8, 16, 32), rank=1), side=256, rank=1),
    "instance_unet": Recipe(lambda: UNet((8, 16, 32), norm="Instance"), side=64),
    "volume_unet": Recipe(lambda: UNet((8, 16, 32), rank=3), side=16, rank=3),
    "resnet18": Recipe(resnet18, side=224, steps=0),
    "vit": Recipe(VisionTransformer, side=224, steps=40, rate=3e-4, takes_any_size=False),
}


def build(name: str, path: Path) -> None:
    recipe, rng = RECIPES[name], np.random.default_rng(0)
    torch.manual_seed(0)
    network, side = recipe.make(), recipe.side
    optimiser = torch.optim.Adam(network.parameters(), lr=recipe.rate)
    for _ in range(recipe.steps):
        centres = rng.uniform(0.3, 0.7, (4, recipe.rank)) * side
        radii = rng.uniform(0.1, 0.25, 4) * side
        masks = np.stack([ball(side, *pair)[None] for pair in zip(centres, radii, strict=True)])
        images = rng.standard_normal(masks.shape) + masks * rng.uniform(0.8, 2)
        optimiser.zero_grad()
        nn.functional.binary_cross_entropy_with_logits(
            network(torch.tensor(images).float()), torch.tensor(masks).float()
        ).backward()
        optimiser.step()
    sizes = {"image": list(range(2, 2 + recipe.rank))} if recipe.takes_any_size else None
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            network.eval(),
            (torch.zeros(1, 1, *[side] * recipe.rank),),
            path,
            input_names=["image"],
            dynamic_axes=sizes,
            opset_version=17,
            dynamo=False,
        )
