"""From Python and from the command line, with and without what is kept on disk."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from harness import Folders, Job, duration, measure, row, table, timed
from images import lesion

COMMAND = Path(sys.executable).with_name("roitest")
SCRIPT = """
import sys, numpy, roitest
model, image, method = sys.argv[1:]
roitest.region_test(model, numpy.load(image), sigma=1, select=roitest.Threshold(0), method=method)
"""


def report(folders: Folders) -> None:
    columns = "command, first ever", "command", "Python script", "Python, warm"
    table("Cold and warm, with unet10", "test", *columns)
    for title, image, method in (
        ("default, decisive, 128²", lesion(128, 20, height=3), "hybrid"),
        ("default, decisive, 416²", lesion(416, 20, height=3), "hybrid"),
        ("default, faint, 128²", lesion(128, 4), "hybrid"),
        ("default, faint, 416²", lesion(416, 4), "hybrid"),
        ('`"exact"`, 128²', lesion(128, 20), "exact"),
    ):
        job = Job(folders.network("unet10"), image, {"method": method})
        row(title, *_in_processes(job, method), duration(measure(job).seconds))
    row("`roitest --help`", "", _time([COMMAND, "--help"], {}, runs=3), "", "")


def _in_processes(job: Job, method: str) -> list[str]:
    with tempfile.TemporaryDirectory() as folder:
        np.save(image := Path(folder, "image.npy"), job.image)
        caches = {"NUMBA_CACHE_DIR": folder, "ROITEST_CACHE_DIR": folder}
        options = "--sigma", "1", "--threshold", "0", "--method", method
        command = [COMMAND, "test", job.path, image, *options]
        script = [sys.executable, "-c", SCRIPT, job.path, image, method]
        return [
            _time(line, caches, runs) for line, runs in ((command, 1), (command, 3), (script, 3))
        ]


def _time(line: list[str | Path], variables: dict[str, str], runs: int) -> str:
    def run() -> None:
        subprocess.run(line, env=os.environ | variables, check=True, capture_output=True)

    return duration(timed(run, budget=0, least=runs, clock=lambda: sum(os.times()[2:4]))[0])
