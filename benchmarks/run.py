"""Times roitest, prints the tables of docs/performance.md, and draws its plot.

    pip install ".[dev,torch]"
    python benchmarks/run.py [PART ...] [--shared FOLDER]

The first run trains the networks and installs si4onnx in an environment of its own, all under
--cache. FOLDER holds `cases/`, `faults/` and `models/`, which add two parts and replace the
images on which si4onnx is timed.
"""

import argparse
import os
import platform
from pathlib import Path

os.environ["OMP_NUM_THREADS"] = "1"  # before NumPy starts its threads

import commands
import cores
import defaults
import exact
import features
import peer
import scaling
from harness import Folders

PARTS = {
    "default": defaults.report,
    "commands": commands.report,
    "features": features.report,
    "peer": peer.report,
    "exact": exact.report,
    "scaling": scaling.report,
    "cores": cores.report,
}
SHARED_PARTS = {"cases": exact.report_shared, "deep": exact.report_deep}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS | SHARED_PARTS)}")
    parser.add_argument("--shared", type=Path, metavar="FOLDER")
    parser.add_argument("--cache", type=Path, default=Path(__file__).with_name(".cache"))
    arguments = parser.parse_args()
    parts = PARTS | (SHARED_PARTS if arguments.shared else {})
    if unknown := set(arguments.parts) - set(parts):
        parser.error(f"no such part, or it needs --shared: {', '.join(unknown)}")
    arguments.cache.mkdir(exist_ok=True)
    (arguments.cache / ".gitignore").write_text("*\n")
    print(f"{platform.platform()}, {os.cpu_count()} cores, Python {platform.python_version()}")
    for part in arguments.parts or parts:
        parts[part](Folders(arguments.cache.resolve(), arguments.shared))


if __name__ == "__main__":
    main()
