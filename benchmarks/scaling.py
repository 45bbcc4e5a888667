"""The cost of an exact test against image size and depth."""

from pathlib import Path

from harness import Folders, Job, count, duration, measure, row, table
from images import lesion
from matplotlib.figure import Figure

NETWORKS = {"paper": 2, "fcn": 4, "unet10": 10, "unet14": 14}
SIDES = (32, 64, 128, 256)
PICTURE = Path(__file__).parents[1] / "docs" / "images" / "scaling.png"


def report(folders: Folders) -> None:
    table("Size and depth: time (forwards)", "network", *(f"{side}²" for side in SIDES))
    figure = Figure(figsize=(8.5, 3.4), layout="constrained")
    panels = figure.subplots(1, 2)
    for name, depth in NETWORKS.items():
        timings = [
            measure(Job(folders.network(name), lesion(side, side / 6, seed=21))) for side in SIDES
        ]
        row(name, *(f"{duration(t.seconds)} ({count(t.forwards)})" for t in timings))
        panels[0].plot(SIDES, [t.seconds for t in timings], "o-")
        panels[1].plot(SIDES, [t.forwards for t in timings], "o-", label=f"{name}, {depth} layers")
    for panel, label in zip(panels, ("seconds", "forward passes of onnxruntime"), strict=True):
        panel.set(xscale="log", yscale="log", xlabel="image side, pixels", ylabel=label)
        panel.set_xticks(SIDES, map(str, SIDES))
        panel.set_xticks([], minor=True)
        panel.grid(alpha=0.3)
    figure.legend(loc="outside upper center", ncols=len(NETWORKS), frameon=False)
    figure.savefig(PICTURE, dpi=110)
