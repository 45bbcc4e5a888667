"""Real sizes and depths, in forward passes of onnxruntime. Each runs in a process of its own."""

import re
from pathlib import Path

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
    row,
    table,
)
from images import lesion, noisy_photograph

import roitest
from roitest.engine.warmup import ensure_compiled

CASE_TARGETS = {
    "mri-tumour-1": 300,
    "mri-tumour-2": 300,
    "mri-clear-1": 600,
    "unet10-256": 100,
    "unet14-64": 2000,
}


def report(folders: Folders) -> None:
    table("Real sizes", "work", "set-up", "test", "passes", "forwards", "target", "peak GB", "p")
    for name, case in folders.cases.items():
        if "si4onnx_steps" in case:
            result = measure(folders.case(name)).result
        else:
            result = _row(name, folders.case(name), CASE_TARGETS.get(name))
        _require_expected(name, case, result)
    connected = {"method": "connected"}
    cam = {"sigma": 0.05, "select": roitest.MinMaxThreshold(0.5, roitest.ClassActivationMap())}
    imagenet = {"scaling": roitest.FixedScaling((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))}
    instance = folders.built("instance_unet"), lesion(128, 14)
    _row("unet10 at 1024², one small lesion", Job(folders.network("unet10"), lesion(1024, 10)), 100)
    _row("3-D U-Net at 64³", Job(folders.built("volume_unet"), lesion(64, 7, rank=3)), 3000)
    _row("instance-norm U-Net at 128²", Job(*instance, {"time_limit": 600}), 3000)
    _row('the same, `"connected"`', Job(*instance, connected), None)
    resnet = Job(folders.built("resnet18"), noisy_photograph(224), cam | connected, imagenet)
    _row('ResNet-18 activation map at 224², `"connected"`', resnet, 3000)
    _row('mri-tumour-2, `"split"`', folders.case("mri-tumour-2", method="split"), 3)
    _row('unet10-256, `"split"`', folders.case("unet10-256", method="split"), 3)


def _row(title: str, job: Job, target: int | None) -> roitest.Result:
    timing, peak = in_new_process(_measure_with_memory, job)
    times = duration(timing.setup), duration(timing.seconds), timing.result.passes
    row(
        title,
        *times,
        count(timing.forwards),
        f"{target:,}" if target else "",
        peak,
        outcome(timing.result),
    )
    return timing.result


def _measure_with_memory(job: Job) -> tuple[Timing, str]:
    ensure_compiled(print)
    timing, status = measure(job), Path("/proc/self/status")
    peak = re.search(r"VmHWM:\s*(\d+)", status.read_text()) if status.exists() else None
    return timing, f"{int(peak[1]) * 1024 / 1e9:.2f}" if peak else ""


def _require_expected(name: str, case: dict, result: roitest.Result) -> None:
    (low, high), (our_low, our_high) = case["pvalue_bounds"], result.pvalue_bounds
    agrees = our_low <= high * (1 + 1e-9) and low <= our_high * (1 + 1e-9) and result.status == "ok"
    if not (
        agrees
        and result.region_size == case["region_size"]
        and np.isclose(result.statistic, case["statistic"], rtol=1e-9)
    ):
        raise SystemExit(f"{name}: expected {case}, but got {result}")
