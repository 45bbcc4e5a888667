"""Whole commands, a second core, and the convolution kernel against BLAS."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from harness import Folders, Job, duration, measure, row, table, timed
from images import lesion

from roitest.engine.evaluator import Evaluator
from roitest.engine.program import Program
from roitest.graph.nodes import Graph
from roitest.graph.tensor import new_input
from roitest.graph.windows import convolve


def report(folders: Folders) -> None:
    table("Commands, cores and the kernel", "what", "measured", "target")
    cases = folders.shared / "cases"
    small = ["test", cases / "fcn.onnx", cases / "fcn-32.npy", "--sigma", "1", "--threshold", "0"]
    mri = [
        "test",
        cases / "mri_unet.onnx",
        cases / "mri-tumour-2.npy",
        "--sigma",
        "32",
        "--threshold",
        "0",
    ]
    with tempfile.TemporaryDirectory() as cache:
        row("the first `roitest test`, which compiles", _command(small, cache, runs=1), "30 s")
        row("a later one, on fcn-32", _command(small, cache), "1.5 s")
        row("a later one, on mri-tumour-2", _command(mri, cache), "")
        row("`roitest --help`", _command(["--help"], cache), "0.3 s")
    large = {
        "3-D U-Net at 64³": Job(folders.built("volume_unet"), lesion(64, 7, rank=3)),
        "unet10 at 1024²": Job(folders.network("unet10"), lesion(1024, 10)),
        "unet14-64": folders.case("unet14-64"),
    }
    for title, job in large.items():
        one, two = np.min([[_on_threads(job, n) for n in (1, 2)] for _ in range(2)], axis=0)
        row(f"two cores against one, {title}", f"{one / two:.2f}×", "1.6×")
    matrix = np.random.default_rng(0).random((1000, 1000))
    blas = 2e9 / timed(lambda: matrix @ matrix)[0]
    for channels in (8, 64):
        rate = _convolution_rate(channels)
        measured = f"{rate / 1e9:.1f} GFLOP/s, {rate / blas:.2f} of BLAS"
        row(f"3×3 convolution, {channels} channels", measured, "0.5")


def _command(arguments: list[str | Path], cache: str, runs: int = 5) -> str:
    command = [Path(sys.executable).with_name("roitest"), *arguments]
    environment = {k: v for k, v in os.environ.items() if k != "OMP_NUM_THREADS"} | {
        "NUMBA_CACHE_DIR": cache
    }
    seconds, _ = timed(
        lambda: subprocess.run(command, env=environment, check=True, capture_output=True), 0, runs
    )
    return duration(seconds)


def _on_threads(job: Job, threads: int) -> float:
    os.environ["OMP_NUM_THREADS"] = str(threads)  # the engine reads it for each test
    try:
        return measure(job).seconds
    finally:
        os.environ["OMP_NUM_THREADS"] = "1"


def _convolution_rate(channels: int, side: int = 66) -> float:
    rng = np.random.default_rng(0)
    image = new_input(Graph(), (1, channels, side, side), channel_axis=1)
    reads = np.arange(side - 2)[:, None] + np.arange(3)
    output = convolve(
        image, [reads, reads], rng.random((channels, channels, 3, 3)), np.zeros(channels), 1
    )
    evaluator = Evaluator(Program(output), rng.random(image.address.size))
    seconds, _ = timed(lambda: evaluator.run(evaluator.program.everything, 0.0), least=5)
    return 2 * 9 * channels * output.address.size / seconds
