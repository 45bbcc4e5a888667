"""`method="exact"` at real sizes and depths. Each row runs in a process of its own."""

from pathlib import Path

import nibabel
import numpy as np
from harness import (
    Folders,
    Job,
    Timing,
    count,
    duration,
    in_new_process,
    measure,
    outcome,
    peak_gigabytes,
    row,
    table,
)
from images import ball, lesion, noisy_photograph

import roitest
from roitest import Argmax, MinMaxThreshold, Threshold
from roitest.engine.evaluator import Evaluator
from roitest.engine.program import Program
from roitest.engine.walker import Walker
from roitest.engine.warmup import ensure_compiled
from roitest.graph.nodes import Graph
from roitest.graph.tensor import new_input

COLUMNS = "work", "set-up", "test", "passes", "forwards", "peak GB", "p"


def report(folders: Folders) -> None:
    in_new_process(_compile_steps)
    table("The exact test at real sizes", *COLUMNS)
    instance = folders.network("instance_unet"), lesion(128, 14)
    for title, job in {
        "1-D U-Net, 4,096 samples": Job(folders.network("signal_unet"), lesion(4096, 30, rank=1)),
        "unet10 at 1024², one small lesion": Job(folders.network("unet10"), lesion(1024, 10)),
        "3-D U-Net at 64³": Job(folders.network("volume_unet"), lesion(64, 7, rank=3)),
        "instance-norm U-Net at 128²": Job(*instance),
        'the same, `"connected"`': Job(*instance, {"method": "connected", "search": "engine"}),
        "ViT-Ti/16 at 224², until it stops as hopeless": Job(
            folders.network("vit"), lesion(224, 30)
        ),
    }.items():
        _row(title, job)


def report_shared(folders: Folders) -> None:
    table("The exact test on the shared cases", *COLUMNS)
    for name, case in folders.cases.items():
        job = folders.case(name)
        _require_expected(
            name, case, measure(job).result if "si4onnx_steps" in case else _row(name, job)
        )
    unet14 = folders.shared / "cases" / "unet14.onnx"
    seeds = [Job(unet14, lesion(64, 64 / 6, seed=seed)) for seed in range(21, 26)]
    _row("unet14 at 64², the worst of five images", *seeds)
    for title, job in _networks_of_others(folders).items():
        _row(title, job)


def report_deep(folders: Folders) -> None:
    """Each p-value is checked against a fine scan of its line in onnxruntime."""
    in_new_process(_compile_steps)
    table("The exact test through deep networks", *COLUMNS)
    folder = folders.shared / "faults"
    square, disc = np.load(folder / "square16.npy"), np.load(folder / "disc64.npy")
    scaled = {"input_shape": (1, 1, None, None), "scaling": roitest.ZScoreScaling()}
    for name, image, select, loading, expected in (
        ("deep_relu", square, Threshold(-13.4223567), {}, 0.2386),
        ("gated", square, Threshold(0.5992051), {}, 0.275),
        ("instance_norm", disc, Argmax(), scaled, 0.13),
    ):
        result = _row(name, Job(folder / f"{name}.onnx", image, {"select": select}, loading))
        if result.status != "ok" or abs(result.pvalue - expected) > 0.003:
            raise SystemExit(f"{name}: expected p = {expected}, but got {result}")


def _networks_of_others(folders: Folders) -> dict[str, Job]:
    models = folders.shared / "models"
    brain = nibabel.load(Path(nibabel.__file__).parent / "tests/data/anatomical.nii").get_fdata()
    nuclei = 0.002 + 0.02 * ball(1024, (500, 400), 12) + 0.001 * lesion(1024, 0, height=0)
    return {
        "resnet20_cifar10, activation map of the predicted class": Job(
            models / "resnet20_cifar10.onnx",
            noisy_photograph(32),
            {"sigma": 0.05, "select": MinMaxThreshold(0.5, roitest.ClassActivationMap())},
            {"scaling": roitest.FixedScaling(0.45, 0.225)},
        ),
        "meshnet_brain3d on 33 × 41 × 25 voxels, `Argmax`": Job(
            models / "meshnet_brain3d.onnx",
            brain / brain.max(),
            {"sigma": 0.02, "select": Argmax()},
            {"input_shape": (1, 1, None, None, None)},
        ),
        "n2v_unet_keras at 64², `MinMaxThreshold`": Job(
            models / "n2v_unet_keras.onnx",
            100 + 20 * lesion(64, 8, height=3),
            {"sigma": 20, "select": MinMaxThreshold(0.5)},
        ),
        "nuclei_tiny_keras at 1024², its softmax": Job(
            models / "nuclei_tiny_keras.onnx", nuclei, {"sigma": 0.001, "select": None}
        ),
    }


def _row(title: str, *jobs: Job) -> roitest.Result:
    """Of several jobs, the slowest."""
    (seconds, forwards, setup, result), peak = in_new_process(_measure_with_memory, jobs)
    times = duration(setup), duration(seconds)
    row(title, *times, f"{result.passes:,}", count(forwards), peak, outcome(result))
    return result


def _compile_steps() -> None:
    """Into the cache on disk, so that no row's time includes it."""
    evaluator = Evaluator(Program(new_input(Graph(), (1,), None)), np.ones(1))
    Walker(evaluator, origin=0.0).run(0.0, 1.0, allowance=0.0, rounding=0.0)


def _measure_with_memory(jobs: list[Job]) -> tuple[Timing, str]:
    ensure_compiled(print)
    return max(map(measure, jobs), key=lambda timing: timing.seconds), peak_gigabytes()


def _require_expected(name: str, case: dict, result: roitest.Result) -> None:
    (low, high), (our_low, our_high) = case["pvalue_bounds"], result.pvalue_bounds
    agrees = our_low <= high * (1 + 1e-9) and low <= our_high * (1 + 1e-9) and result.status == "ok"
    if not (
        agrees
        and result.region_size == case["region_size"]
        and np.isclose(result.statistic, case["statistic"], rtol=1e-9)
    ):
        raise SystemExit(f"{name}: expected {case}, but got {result}")
