"""What the parts of the benchmark share: jobs, clocks and tables."""

import json
import multiprocessing
import re
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import roitest

LOGITS = roitest.Threshold(0.0)


@dataclass(frozen=True)
class Job:
    path: Path
    image: np.ndarray
    options: dict[str, Any] = field(default_factory=dict)
    loading: dict[str, Any] = field(default_factory=dict)

    @property
    def keywords(self) -> dict[str, Any]:
        return {"sigma": 1.0, "select": LOGITS, "progress": False, "method": "exact"} | self.options


class Folders(NamedTuple):
    cache: Path
    shared: Path | None

    @property
    def cases(self) -> dict[str, dict[str, Any]]:
        return json.loads((self.shared / "cases" / "cases.json").read_text())

    def case(self, name: str, **options: Any) -> Job:
        case, folder = self.cases[name], self.shared / "cases"
        settings = {"sigma": case["sigma"], "select": roitest.Threshold(case["threshold"])}
        return Job(folder / case["model"], np.load(folder / case["image"]), settings | options)

    def network(self, name: str) -> Path:
        """One of the networks of architectures.py, made on first use."""
        path = self.cache / f"{name}.onnx"
        if not path.exists():
            in_new_process(_build, name, path)
        return path


def _build(name: str, path: Path) -> None:
    import architectures

    architectures.build(name, path)


def in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def timed(
    work: Callable[[], Any],
    budget: float = 0.5,
    least: int = 1,
    clock: Callable[[], float] = time.process_time,
) -> tuple[float, Any]:
    """The median CPU time of as many runs as fit in the budget, and the last result."""
    times: list[float] = []
    while sum(times) < budget or len(times) < least:
        start = clock()
        result = work()
        times.append(clock() - start)
    return statistics.median(times), result


def peak_gigabytes() -> str:
    """This process's resident memory, on Linux."""
    status = Path("/proc/self/status")
    peak = re.search(r"VmHWM:\s*(\d+)", status.read_text()) if status.exists() else None
    return f"{int(peak[1]) * 1024 / 1e9:.2f}" if peak else ""


class Timing(NamedTuple):
    seconds: float
    forwards: float
    setup: float
    """Loading, lowering and checking the model for this image size, and the first selection."""
    result: Any


def measure(job: Job, test: Callable[..., Any] = roitest.region_test, **runs: Any) -> Timing:
    """A warm test, against onnxruntime's forward pass on one thread. `runs` go to `timed`."""
    forward = forward_pass(job)
    stop = {} if "controls" in job.options else {"time_limit": 0}  # they have no search to stop
    start = time.process_time()
    model = roitest.load_model(job.path, **job.loading)
    roitest.region_test(model, job.image, **job.keywords | stop)
    setup = time.process_time() - start
    seconds, result = timed(lambda: test(model, job.image, **job.keywords), **runs)
    return Timing(seconds, seconds / forward, setup, result)


def forward_pass(job: Job) -> float:
    """On a model of its own, so that onnxruntime's memory is gone before the test."""
    model = roitest.load_model(job.path, **job.loading)
    pixels = model.input.fit(job.image)
    network = model.network(pixels.shape)
    network.run(pixels, network.outputs)
    return timed(lambda: network.run(pixels, network.outputs), budget=0.1, least=3)[0]


def duration(seconds: float) -> str:
    return f"{seconds * 1e3:.3g} ms" if seconds < 0.9995 else f"{seconds:.3g} s"


def count(value: float) -> str:
    return f"{value:.1f}" if value < 10 else f"{float(f'{value:.3g}'):,.0f}"


def outcome(result: roitest.Result) -> str:
    return {"ok": "", "incomplete": "≤ ", "no_region": "no region: "}[
        result.status
    ] + f"{result.pvalue:.3g}"


def table(title: str, *columns: str) -> None:
    print(f"\n## {title}\n")
    row(*columns)
    row(*["---"] * len(columns))


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
