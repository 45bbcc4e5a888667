"""A second core, by the wall clock, so only on a quiet machine. And the kernel against BLAS."""

import os
import time
from functools import partial

import numpy as np
from harness import Folders, Job, row, table, timed
from images import lesion

import roitest
from roitest.engine.evaluator import Evaluator
from roitest.engine.program import Program
from roitest.graph.nodes import Graph
from roitest.graph.tensor import new_input
from roitest.graph.windows import convolve


def report(folders: Folders) -> None:
    table("Cores and the kernel", "what", "measured")
    for title, job in {
        "3-D U-Net at 64³": Job(folders.network("volume_unet"), lesion(64, 7, rank=3)),
        "unet10 at 1024²": Job(folders.network("unet10"), lesion(1024, 10)),
        "unet14 at 64²": Job(folders.network("unet14"), lesion(64, 64 / 6, seed=21)),
    }.items():
        model = roitest.load_model(job.path)
        one, two = np.min([[_on_threads(model, job, n) for n in (1, 2)] for _ in range(2)], axis=0)
        row(f"two cores against one, {title}", f"{one / two:.2f}×")
    matrix = np.random.default_rng(0).random((1000, 1000))
    blas = 2e9 / timed(lambda: matrix @ matrix)[0]
    for channels in (8, 64):
        rate = _convolution_rate(channels)
        measured = f"{rate / 1e9:.1f} GFLOP/s, {rate / blas:.2f} of BLAS"
        row(f"3×3 convolution, {channels} channels", measured)


def _on_threads(model: roitest.Model, job: Job, threads: int) -> float:
    os.environ["OMP_NUM_THREADS"] = str(threads)  # the engine reads it for each test
    try:
        test = partial(roitest.region_test, model, job.image, **job.keywords)
        return timed(test, clock=time.perf_counter)[0]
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
