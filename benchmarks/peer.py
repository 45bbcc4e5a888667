"""roitest beside si4onnx, both warm, on one thread, at si4onnx's tolerance."""

import json
import statistics
import subprocess
import venv
from pathlib import Path

import numpy as np
from harness import Folders, Job, count, duration, measure, row, table
from images import lesion

import roitest

TOLERANCE = {"alternative": "equal-tailed", "atol": 1e-3, "rtol": 0}


def peer_python(cache: Path) -> Path:
    folder = cache / "si4onnx"
    python, done = folder / "bin" / "python", folder / "installed"
    if not done.exists():
        venv.create(folder, with_pip=True)
        subprocess.run(
            [python, "-m", "pip", "install", "-q", "torch==2.13.0", "si4onnx==0.1.13"], check=True
        )
        done.touch()
    return python


def peer_jobs(folders: Folders) -> dict[str, Job]:
    if folders.shared is not None:
        names = [name for name, case in folders.cases.items() if "si4onnx_steps" in case]
        return {name: folders.case(name, **TOLERANCE) for name in names}
    sizes = ("paper", 16), ("paper", 64), ("fcn", 32), ("unet10", 16)
    return {
        f"{name}-{side}": Job(folders.network(name), lesion(side, side / 6), TOLERANCE)
        for name, side in sizes
    }


def report(folders: Folders) -> None:
    python, ratios = peer_python(folders.cache), []
    table("Beside si4onnx", "case", "si4onnx", "its steps", "roitest", "its passes", "ratio")
    for name, job in peer_jobs(folders).items():
        np.save(image := folders.cache / "peer-image.npy", job.image)
        script = Path(__file__).with_name("peer_worker.py")
        printed = subprocess.check_output([python, script, job.path, image], text=True)
        theirs, ours = json.loads(printed), measure(job)
        over = roitest.region_test(job.path, job.image, **job.keywords | {"method": "over"})
        if abs(theirs["pvalue"] - ours.result.pvalue) > 2e-3:
            raise SystemExit(f"{name}: si4onnx gives p = {theirs['pvalue']}, and we {ours.result}")
        np.testing.assert_allclose(over.truncation[0], theirs["piece"], atol=1e-6)
        ratios.append(theirs["seconds"] / ours.seconds)
        cells = (
            duration(theirs["seconds"]),
            theirs["steps"],
            duration(ours.seconds),
            ours.result.passes,
        )
        row(name, *cells, f"{count(ratios[-1])}×")
    row("geometric mean", "", "", "", "", f"**{count(statistics.geometric_mean(ratios))}×**")
