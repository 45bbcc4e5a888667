"""The default test: in forward passes for each kind of network, and in memory for large jobs."""

import os
import statistics
import tempfile
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from harness import (
    Folders,
    Job,
    count,
    duration,
    forward_pass,
    in_new_process,
    outcome,
    peak_gigabytes,
    row,
    table,
    timed,
)
from images import ball, lesion
from scipy import ndimage

import roitest

IMAGES = 7
"""With a region that needs a search, for each median."""


def report(folders: Folders) -> None:
    columns = "one forward", "decisive lesion", "faint one, median", "its worst", "search"
    table("The default test, in forwards", "network", *columns)
    cam = {"select": roitest.MinMaxThreshold(0.5, roitest.ClassActivationMap())}
    # The side, and the radius and height of a lesion that is found but is not decisive.
    for title, name, side, faint, options in (
        ("fcn at 128²", "fcn", 128, (4, 1.2), {}),
        ("unet10 at 128²", "unet10", 128, (4, 1.2), {}),
        ("unet14 at 128²", "unet14", 128, (4, 1.2), {}),
        ("instance-norm U-Net at 128²", "instance_unet", 128, (4, 1.2), {}),
        ("ResNet-18 activation map at 224²", "resnet18", 224, (0, 0), cam),
        ("ViT-Ti/16 at 224²", "vit", 224, (14, 0.4), {}),
    ):
        job = Job(folders.network(name), lesion(side, side / 6, height=3), options)
        row(title, *_in_forwards(replace(job, options=options | {"method": "hybrid"}), *faint))
    table("Large jobs", "work", "first", "again", "peak GB", "result")
    for title, work in (
        ("4 × 240 × 240 × 155 voxels through a sliding window", _volume),
        ("`lesion_tests` of 4,000 discs at 2048², by a function", _many_lesions),
    ):
        row(title, *in_new_process(_with_empty_cache, work))


def _in_forwards(job: Job, radius: float, height: float) -> list[str]:
    forward, model = forward_pass(job), roitest.load_model(job.path)

    def test(image: np.ndarray) -> roitest.Result:
        return roitest.region_test(model, image, **job.keywords)

    if test(job.image).search is not None:
        raise SystemExit(f"{job.path.name}: the bright lesion is not decisive")
    decisive, searched, search = timed(lambda: test(job.image), least=3)[0], [], None
    for seed in range(10 * IMAGES):
        image = lesion(len(job.image), radius, height=height, seed=seed)
        seconds, result = timed(lambda image=image: test(image), budget=0)
        if result.search is not None:
            searched += [seconds / forward] * (search is not None)  # the first one sets up
            search = result.search
        if len(searched) == IMAGES:
            costs = decisive / forward, statistics.median(searched), max(searched)
            return [duration(forward), *map(count, costs), search]
    raise SystemExit(f"{job.path.name}: too few faint lesions were found")


def _with_empty_cache(prepare: Callable[[], Callable[[], str]]) -> list[str]:
    """The first test builds the table for its image size, and the second reads it."""
    work = prepare()
    with tempfile.TemporaryDirectory() as os.environ["ROITEST_CACHE_DIR"]:
        (first, _), (again, result) = timed(work, budget=0), timed(work, budget=0)
    return [duration(first), duration(again), peak_gigabytes(), result]


def _volume() -> Callable[[], str]:
    import torch
    from monai.inferers import sliding_window_inference

    network = torch.nn.Sequential(
        torch.nn.Conv3d(4, 8, 3, padding=1), torch.nn.ReLU(), torch.nn.Conv3d(8, 1, 1)
    )
    for layer, bias in ((network[0], 0.0), (network[2], -0.75)):  # each takes a mean
        torch.nn.init.constant_(layer.weight, 1 / layer.weight[0].numel())
        torch.nn.init.constant_(layer.bias, bias)

    @torch.no_grad()
    def segment(volume: np.ndarray) -> np.ndarray:
        batch = torch.tensor(volume[None], dtype=torch.float32)
        return sliding_window_inference(batch, 128, 1, network)[0, 0].numpy() > 0

    volume = np.random.default_rng(0).standard_normal((4, 240, 240, 155))
    volume += 1.5 * ball(240, (120, 100, 80), 15)[..., :155]
    return lambda: f"p = {outcome(roitest.region_test(segment, volume, sigma=1.0))}"


def _many_lesions() -> Callable[[], str]:
    discs = np.tile(ball(32, (16, 16), 6), (64, 64))
    discs[-32:], discs[-64:-32, 1024:] = False, False
    image = np.random.default_rng(0).standard_normal(discs.shape) + 4 * discs

    def segment(pixels: np.ndarray) -> np.ndarray:
        return ndimage.uniform_filter(pixels, 3) > 2

    def work() -> str:
        adjusted = roitest.lesion_tests(segment, image, sigma=1.0, min_size=20).adjusted_pvalues
        return f"{np.sum(np.array(adjusted) < 0.05):,} of {len(adjusted):,} significant"

    return work
