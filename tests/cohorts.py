"""Small cohorts, and contrasts that misbehave on cue, for tests that start other processes."""

import os
import signal
import sys
import time
from pathlib import Path

import numpy as np

from roitest import demo

MODEL = demo.NETWORK
COMMAND = [sys.executable, "-c", "from roitest.cli.main import main; main()"]
ENVIRONMENT = os.environ | {"PYTHONPATH": os.pathsep.join([str(Path(__file__).parent), *sys.path])}
ODD_SHAPE = (24, 32)


def images(count):
    """The first has no region, and all the others have one."""
    return [np.zeros((32, 32))] + [demo.lesion_image(seed) for seed in range(1, count)]


def write_scans(folder, count=6):
    folder.mkdir(exist_ok=True, parents=True)
    for index, image in enumerate(images(count)):
        np.save(folder / f"s{index}.npy", image)
    return folder


def write_odd_scan(path):
    np.save(path, demo.lesion_image()[: ODD_SHAPE[0]])


def outputs(folder):
    """Every file that a user would open."""
    paths = [path for path in folder.rglob("*") if path.is_file()]
    visible = [path for path in paths if not path.name.startswith((".", "progress.sqlite"))]
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in visible}


def background(region):
    return region / region.sum() - ~region / (~region).sum()


def dies_on_the_odd_scan(region):
    """As when the system runs out of memory. With $ONCE, only if that file is not there yet."""
    once = os.environ.get("ONCE")
    if region.shape == ODD_SHAPE and not (once and os.path.exists(once)):
        if once:
            Path(once).touch()
        os.kill(os.getpid(), signal.SIGKILL)
    return background(region)


def hangs_on_the_odd_scan(region):
    """While the folder $HANG exists. It leaves its process's id there."""
    if region.shape == ODD_SHAPE and os.path.isdir(os.environ.get("HANG", "")):
        Path(os.environ["HANG"], str(os.getpid())).touch()
        time.sleep(600)
    return background(region)
