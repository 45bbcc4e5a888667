"""Measures cohort runs through the `roitest` command, from files to report.

    python benchmarks/cohort.py full    --data brain_mri.npz --model mri_unet.onnx [--keep DIR]
    python benchmarks/cohort.py scaling --data brain_mri.npz --model mri_unet.onnx
    python benchmarks/cohort.py memory
    python benchmarks/cohort.py volumes

The archive holds `images` and `split`; its test slices are used. Time only a quiet machine.
"""

import argparse
import contextlib
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

COMMAND = [sys.executable, "-c", "from roitest.cli.main import main; main()", "test"]
MRI_OPTIONS = ["--sigma", "32", "--threshold", "0"]


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    """Of the command and its workers."""
    megabytes: list[int]
    """The peak resident memory of the command, then of each worker. Linux only."""


def run(model: Path, scans: Path, out: Path, options: list[str], poll: float = 1) -> Cost:
    """Memory is read every `poll` seconds."""
    start, before = time.perf_counter(), os.times()
    peaks: dict[int, int] = {}
    line = [*COMMAND, str(model), str(scans), "--out", str(out), *options]
    with subprocess.Popen(line, stdout=subprocess.DEVNULL) as command:
        while command.poll() is None:
            peaks |= peak_memory(command.pid)
            with contextlib.suppress(subprocess.TimeoutExpired):
                command.wait(poll)
    seconds, after = time.perf_counter() - start, os.times()
    if command.returncode:
        sys.exit(f"roitest exited with {command.returncode}")
    return Cost(seconds, sum(after[2:4]) - sum(before[2:4]), list(peaks.values()))


def peak_memory(process: int) -> dict[int, int]:
    try:
        status = Path(f"/proc/{process}/status").read_text()
        peaks = {process: int(status.split("VmHWM:")[1].split()[0]) * 1024 // 10**6}
        for children in Path(f"/proc/{process}/task").glob("*/children"):
            for child in children.read_text().split():
                peaks |= peak_memory(int(child))
    except (OSError, IndexError):  # it has just ended
        return {}
    return peaks


def write_slices(data: Path, folder: Path, count: int | None = None) -> Path:
    with np.load(data) as archive:
        slices = archive["images"][archive["split"] == "test"][:count]
    folder.mkdir(parents=True)
    for index, pixels in enumerate(slices):
        Image.fromarray(pixels).save(folder / f"slice{index:03}.png")
    return folder


def full(arguments: argparse.Namespace, folder: Path) -> None:
    import roitest

    scans = write_slices(arguments.data, folder / "scans", arguments.count)
    for title in ("first run", "rerun"):
        cost = run(arguments.model, scans, folder / "out", MRI_OPTIONS)
        print(f"{title}: {cost.seconds:.1f} s, {cost.cpu_seconds:.1f} CPU s, {cost.megabytes} MB")
    size = (folder / "out" / "report.html").stat().st_size
    print(f"{roitest.load_cohort(folder / 'out')}; the report has {size / 1e6:.1f} MB")


def scaling(arguments: argparse.Namespace, folder: Path) -> None:
    """Start-up and the report count, so use enough slices to keep one worker busy for 45 s."""
    scans = write_slices(arguments.data, folder / "scans", arguments.count or 120)
    run(arguments.model, scans / "slice000.png", folder / "warm", MRI_OPTIONS)  # compiles
    one, two = (
        run(arguments.model, scans, folder / f"out{n}", [*MRI_OPTIONS, "--workers", str(n)])
        for n in (1, 2)
    )
    tables = {(folder / f"out{n}" / "results.csv").read_bytes() for n in (1, 2)}
    print(f"{len(list(scans.iterdir()))} slices; the tables are equal: {len(tables) == 1}")
    for title, cost in (("one worker", one), ("two workers", two)):
        print(f"{title}: {cost.seconds:.1f} s, {cost.cpu_seconds:.1f} CPU s")
    print(f"speed-up: {one.seconds / two.seconds:.2f}")


def memory(arguments: argparse.Namespace, folder: Path) -> None:
    from roitest import demo

    for count in (200, 2000):
        (scans := folder / f"scans{count}").mkdir(parents=True)
        for seed in range(count):
            np.save(scans / f"scan{seed}.npy", demo.lesion_image(seed))
        cost = run(demo.NETWORK, scans, folder / f"out{count}", ["--sigma", "1"], poll=0.02)
        print(f"{count} scans: {cost.seconds:.1f} s, {cost.cpu_seconds:.1f} CPU s", end="; ")
        print(f"peak MB of the command and each worker: {cost.megabytes}")


def write_subject(folder: Path, study: str, number: int) -> None:
    """A head of smooth anatomy in BIDS, with its prediction. Every third patient has a lesion."""
    import nibabel
    from scipy import ndimage

    rng, (i, j, k) = np.random.default_rng(number), np.indices((128, 128, 64), sparse=True)
    image = 400 + 60 * ndimage.zoom(rng.standard_normal((16, 16, 8)), 8, order=1)
    image += rng.normal(0, 15, image.shape)
    if study != "clear" and number % 3 == 0:
        image += 330 * ((i - 60) ** 2 + (j - 70) ** 2 + 3 * (k - 30) ** 2 < rng.uniform(20, 120))
    image *= ((i - 64) / 55) ** 2 + ((j - 64) / 60) ** 2 + ((k - 32) / 29) ** 2 < 1
    scores = (ndimage.uniform_filter(image, 3) - 500).clip(0).astype(np.float32)
    name, affine = f"sub-{number:03}", np.diag([1.5, 1.5, 2.5, 1])
    for path, values in (
        (folder / study / name / "anat" / f"{name}_FLAIR.nii.gz", image.astype(np.int16)),
        (folder / "predictions" / f"{name}_probseg.nii.gz", scores),
    ):
        path.parent.mkdir(parents=True, exist_ok=True)
        nibabel.save(nibabel.Nifti1Image(values, affine), path)


def volumes(arguments: argparse.Namespace, folder: Path) -> None:
    import roitest

    for number in range(260):
        study = "study/first" if number < 20 else "study" if number < 200 else "clear"
        write_subject(folder, study, number)
    predictions, file = folder / "predictions", folder / "controls.json"
    source, select = roitest.Prediction(predictions), roitest.Threshold(45)
    roitest.save_controls(roitest.fit_controls(source, folder / "clear", select=select), file)
    options = ["--threshold", "45", "--controls", str(file), "--lesions"]
    for count, scans in ((20, "study/first"), (200, "study")):
        cost = run(predictions, folder / scans, folder / f"out{count}", options, poll=0.02)
        print(f"{count} volumes: {cost.seconds:.1f} s, {cost.cpu_seconds:.1f} CPU s", end="; ")
        print(f"peak MB of the command and each worker: {cost.megabytes}")


if __name__ == "__main__":
    measurements = {each.__name__: each for each in (full, scaling, memory, volumes)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("measurement", choices=measurements)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--model", type=Path)
    parser.add_argument("--count", type=int, help="use only the first slices")
    parser.add_argument("--keep", type=Path, help="leave the scans and results in this new folder")
    given = parser.parse_args()
    if given.measurement in ("full", "scaling") and not (given.data and given.model):
        parser.error("this measurement needs --data and --model")
    with tempfile.TemporaryDirectory() as scratch:
        measurements[given.measurement](given, given.keep or Path(scratch))
