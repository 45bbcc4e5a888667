"""Each feature on a small and a large image, and networks that others trained."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from harness import Folders, Job, count, duration, measure, outcome, row, table
from images import ball, lesion, noisy_photograph

import roitest
from roitest import Attention, MinMaxThreshold, Output, Threshold

SIDES = (32, 256)
BLUR = np.outer([0.3, 1, 0.3], [0.3, 1, 0.3])


def with_interval(*arguments: Any, **keywords: Any) -> roitest.Result:
    result = roitest.region_test(*arguments, **keywords)
    result.confidence_interval()
    return result


def variants(job: Job) -> dict[str, tuple[Job, Callable[..., Any]]]:
    side = len(job.image)
    lags = np.abs(np.subtract.outer(*[np.arange(side)] * 2))
    options = {
        '`"exact"`, `Threshold`': {},
        '`"connected"`': {"method": "connected"},
        '`"over"`': {"method": "over"},
        '`"split"`': {"method": "split"},
        "`alpha=0.05`": {"alpha": 0.05},
        "`TopShare`": {"select": roitest.TopShare(0.08)},
        "`MinMaxThreshold`": {"select": MinMaxThreshold(0.7)},
        "`Attention`": {"select": MinMaxThreshold(0.6, Attention("/4/Relu_output_0"))},
        "Gaussian smoothing": {"select": Threshold(0.0, Output().gaussian(2))},
        "`ReconstructionError`": {"select": Threshold(6.0, roitest.ReconstructionError().box(3))},
        "`Ring`": {"contrast": roitest.Ring(4)},
        "`Reference`": {"contrast": roitest.Reference(lesion(side, 0, seed=1))},
        "`Stationary` noise": {"sigma": None, "covariance": roitest.Stationary(BLUR)},
        "`Separable` noise": {"sigma": None, "covariance": roitest.Separable([0.3**lags] * 2)},
    }
    jobs = {
        name: (replace(job, options=chosen), roitest.region_test)
        for name, chosen in options.items()
    }
    return jobs | {
        "`ZScoreScaling`": (
            replace(job, loading={"scaling": roitest.ZScoreScaling()}),
            roitest.region_test,
        ),
        "with a confidence interval": (job, with_interval),
        "`lesion_tests`, `min_size=20`": (
            job,
            lambda *a, **k: roitest.lesion_tests(*a, min_size=20, **k),
        ),
    }


def report(folders: Folders) -> None:
    table("Features, with fcn.onnx", "feature", *(f"{side}²" for side in SIDES))
    by_side = [
        variants(Job(folders.network("fcn"), lesion(side, side / 6, seed=11))) for side in SIDES
    ]
    for name in by_side[0]:
        timings = [measure(*jobs[name]) for jobs in by_side]
        if any(getattr(timing.result, "status", "ok") != "ok" for timing in timings):
            raise SystemExit(f"{name}: no finished test to time")
        row(name, *(duration(timing.seconds) for timing in timings))
    table("Other networks", "work", "set-up", "test", "passes", "forwards", "p")
    for title, job in other_networks(folders).items():
        seconds, forwards, setup, result = measure(job)
        row(
            title,
            duration(setup),
            duration(seconds),
            result.passes,
            count(forwards),
            outcome(result),
        )


def other_networks(folders: Folders) -> dict[str, Job]:
    models, limit = folders.shared / "models", {"time_limit": 60}
    brain = nibabel.load(
        Path(nibabel.__file__).parent / "tests" / "data" / "anatomical.nii"
    ).get_fdata()
    nuclei = 0.002 + 0.02 * ball(1024, (500, 400), 12) + 0.001 * lesion(1024, 0, height=0)
    return {
        "1-D U-Net, 4,096 samples": Job(folders.built("signal_unet"), lesion(4096, 30, rank=1)),
        "resnet20_cifar10, activation map of the predicted class": Job(
            models / "resnet20_cifar10.onnx",
            noisy_photograph(32),
            {"sigma": 0.05, "select": MinMaxThreshold(0.5, roitest.ClassActivationMap()), **limit},
            {"scaling": roitest.FixedScaling(0.45, 0.225)},
        ),
        "meshnet_brain3d on 33 × 41 × 25 voxels, `Argmax`": Job(
            models / "meshnet_brain3d.onnx",
            brain / brain.max(),
            {"sigma": 0.02, "select": roitest.Argmax(), **limit},
            {"input_shape": (1, 1, None, None, None)},
        ),
        "n2v_unet_keras at 64², `MinMaxThreshold`": Job(
            models / "n2v_unet_keras.onnx",
            100 + 20 * lesion(64, 8, height=3),
            {"sigma": 20, "select": MinMaxThreshold(0.5), **limit},
        ),
        "nuclei_tiny_keras at 1024², its softmax": Job(
            models / "nuclei_tiny_keras.onnx", nuclei, {"sigma": 0.001, "select": None, **limit}
        ),
    }
