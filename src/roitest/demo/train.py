"""Trains the demo's network on discs in noise: `python -m roitest.demo.train` (needs PyTorch)."""

from typing import Any

import numpy as np
import torch
from torch import nn

from roitest.demo import NETWORK, SIDE, disc


def batch(rng: np.random.Generator, size: int = 32) -> tuple[Any, Any]:
    masks = np.stack(
        [disc(tuple(rng.uniform(6, SIDE - 6, 2)), rng.uniform(2.5, 6)) for _ in range(size)]
    )
    images = rng.standard_normal(masks.shape) + masks * rng.uniform(0.8, 2.5, (size, 1, 1))
    return torch.tensor(images[:, None]).float(), torch.tensor(masks[:, None]).float()


def main() -> None:
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    body = nn.Sequential(
        *(nn.Conv2d(1, 8, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(8, 8, 3, padding=1), nn.ReLU(), nn.Upsample(scale_factor=2)),
        nn.Conv2d(8, 1, 3, padding=1),
    )
    optimiser = torch.optim.Adam(body.parameters(), lr=5e-3)
    for _ in range(600):
        images, masks = batch(rng)
        optimiser.zero_grad()
        nn.functional.binary_cross_entropy_with_logits(body(images), masks).backward()
        optimiser.step()
    torch.onnx.export(
        nn.Sequential(body, nn.Sigmoid()).eval(),
        (batch(rng, 1)[0],),
        NETWORK,
        input_names=["image"],
        output_names=["probability"],
        dynamic_axes={name: {2: "height", 3: "width"} for name in ("image", "probability")},
        opset_version=17,
        dynamo=False,  # the newer exporter records source paths in the file
    )


if __name__ == "__main__":
    main()
