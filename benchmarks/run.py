"""Times roitest, prints the tables of docs/performance.md, and draws its plot.

    pip install ".[dev,torch]" huggingface_hub safetensors
    python benchmarks/run.py SHARED [PART ...]

SHARED holds `cases/` and `models/`. The first run installs si4onnx in an environment of its own
and trains two networks, all under --cache.
"""

import argparse
import os
import platform
from pathlib import Path

os.environ["OMP_NUM_THREADS"] = "1"  # before NumPy starts its threads

import features
import peer
import processes
import scaling
import targets
from harness import Folders

PARTS = {
    "peer": peer.report,
    "targets": targets.report,
    "processes": processes.report,
    "features": features.report,
    "scaling": scaling.report,
}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("shared", type=Path)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; by default all")
    parser.add_argument("--cache", type=Path, default=Path(__file__).with_name(".cache"))
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"no such part: {', '.join(unknown)}")
    arguments.cache.mkdir(exist_ok=True)
    (arguments.cache / ".gitignore").write_text("*\n")
    print(f"{platform.platform()}, {os.cpu_count()} cores, Python {platform.python_version()}")
    for part in arguments.parts or PARTS:
        PARTS[part](Folders(arguments.shared.resolve(), arguments.cache.resolve()))


if __name__ == "__main__":
    main()
