"""Tests what a whole MONAI pipeline finds in a volume: the pipeline is just a function.

    pip install ".[torch]" monai
    python examples/monai_pipeline.py

A small U-Net is trained for a moment on synthetic heads. The test gets the raw volume, with its
noise in raw units, so every step from the clipping to the largest component is accounted for.
"""

import argparse
from collections.abc import Callable

import numpy as np
import torch
from monai.inferers import sliding_window_inference
from monai.losses import DiceCELoss
from monai.networks.nets import UNet
from monai.transforms import NormalizeIntensity
from scipy import ndimage

import roitest

TISSUE, SIGMA = 400.0, 20.0


def head(side: int, height: float, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """A skull-stripped volume, and its lesion, which is `height` brighter than the tissue."""
    grid = np.indices((side,) * 3)

    def ball(centre: np.ndarray, radius: float) -> np.ndarray:
        return np.linalg.norm(grid - side * centre[:, None, None, None], axis=0) < side * radius

    brain, lesion = ball(np.full(3, 0.5), 0.47), ball(rng.uniform(0.4, 0.6, 3), 0.2)
    return brain * (TISSUE + height * lesion + SIGMA * rng.standard_normal(brain.shape)), lesion


def normalised(volume: np.ndarray) -> torch.Tensor:
    """Clipped to percentiles and z-scored, both over the non-zero voxels. With a channel axis."""
    brain = volume != 0
    clipped = brain * np.clip(volume, *np.percentile(volume[brain], [0.5, 99.5]))
    return NormalizeIntensity(nonzero=True)(clipped[None]).as_tensor()


def trained_network(side: int, steps: int, rng: np.random.Generator) -> torch.nn.Module:
    torch.manual_seed(0)
    network = UNet(3, 1, 1, channels=(8, 16), strides=(2,), num_res_units=1, norm="batch")
    optimiser, loss = torch.optim.Adam(network.parameters(), 0.02), DiceCELoss(sigmoid=True)
    for _ in range(steps):
        volumes, lesions = zip(*(head(side, h * SIGMA, rng) for h in (1.5, 3)), strict=True)
        optimiser.zero_grad()
        logits = network(torch.stack([normalised(volume) for volume in volumes]))
        loss(logits, torch.tensor(np.array(lesions))[:, None].float()).backward()
        optimiser.step()
    return network.eval()


def pipeline(network: torch.nn.Module, window: int) -> Callable[[np.ndarray], np.ndarray]:
    @torch.no_grad()
    def segment(volume: np.ndarray) -> np.ndarray:
        batch = normalised(volume)[None]
        views = [
            sliding_window_inference(batch.flip(axes), window, 4, network).flip(axes).sigmoid()
            for axes in ([], [2], [3], [4])
        ]
        labels, count = ndimage.label(torch.stack(views).mean(0)[0, 0].numpy() > 0.5)
        sizes = np.bincount(labels.ravel())[1:]
        return labels == sizes.argmax() + 1 if count else labels > 0

    return segment


def main(side: int, steps: int) -> roitest.Result:
    rng = np.random.default_rng(0)
    segment = pipeline(trained_network(side, steps, rng), window=side * 3 // 4)
    volume, lesion = head(side, 3 * SIGMA, rng)
    result = roitest.region_test(segment, volume, sigma=SIGMA, mask=volume != 0)
    print(result)
    print(f"{(result.region & lesion).sum()} of the lesion's {lesion.sum()} voxels were found.")
    return result


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, default=32, help="of the volume; a multiple of 8")
    parser.add_argument("--steps", type=int, default=100, help="of training")
    main(**vars(parser.parse_args()))
