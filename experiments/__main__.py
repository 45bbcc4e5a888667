"""Runs the studies, stores their results as JSON and draws them."""

from __future__ import annotations

import argparse
import importlib
import json
import time
from pathlib import Path

from experiments.drawing import save
from experiments.settings import MissingInputError, Settings

HOME = Path(__file__).parent
# Each module has `measure(settings)` and `draw(results, settings)`.
PARTS = {
    "paper-false-positives": "synthetic.false_positives",
    "paper-power": "synthetic.power",
    "paper-truncation": "synthetic.truncation",
    "paper-robustness": "synthetic.robustness",
    "paper-disc": "synthetic.disc",
    "hybrid-power": "hybrid.power",
    "hybrid-validity": "hybrid.validity",
    "mri-controls": "mri.controls",
    "mri-examples": "mri.examples",
    "mri-result": "mri.result",
    "mri-paper": "mri.paper_recipe",
    "mri-repeated": "mri.repeated",
}


def main() -> None:
    parser = argparse.ArgumentParser("python -m experiments", description=__doc__)
    add = parser.add_argument
    add("parts", nargs="*", metavar="PART", help=f"by default all: {', '.join(PARTS)}")
    add("--shared", type=Path, help="the folder with cases/*.onnx and data/brain_mri.npz")
    add("--quick", action="store_true", help="a small share of the work, to see that it runs")
    add("--draw-only", action="store_true", help="draw from the stored results")
    add("--cache", type=Path, default=HOME / "cache", help="keeps the trained networks")
    add("--out", type=Path, help="by default docs/images, or with --quick CACHE/quick")
    given = parser.parse_args()
    if unknown := sorted(set(given.parts) - set(PARTS)):
        parser.error(f"There is no part {unknown[0]}. Choose from {', '.join(PARTS)}.")
    settings = Settings(given.shared, given.cache, given.quick)
    out = given.out or (given.cache / "quick" if given.quick else HOME.parent / "docs" / "images")
    out.mkdir(parents=True, exist_ok=True)

    skipped = []
    for name in given.parts or PARTS:
        try:
            run(name, settings, out, given.draw_only)
        except MissingInputError as error:
            skipped.append(f"Skipped {name}. {error}\n")
    parser.exit(2 if skipped else 0, "".join(skipped))


def run(name: str, settings: Settings, out: Path, draw_only: bool) -> None:
    part, start = importlib.import_module(f"experiments.{PARTS[name]}"), time.process_time()
    stored, picture = out / f"{name}.json", out / f"{name}.png"
    if not draw_only:
        stored.write_text(json.dumps(part.measure(settings)) + "\n")
    elif not stored.is_file():
        raise MissingInputError(f"There is no {stored} to draw from.")
    save(part.draw(json.loads(stored.read_text()), settings), picture)
    print(f"{picture} ({time.process_time() - start:.0f} s of CPU)", flush=True)


if __name__ == "__main__":
    main()
