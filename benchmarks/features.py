"""Each feature on a small and a large image."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from harness import LOGITS, Folders, Job, duration, measure, row, table
from images import lesion

import roitest
from roitest import Attention, MinMaxThreshold, Output, Threshold

SIDES = (32, 256)
BLUR = np.outer([0.3, 1, 0.3], [0.3, 1, 0.3])


def with_interval(*arguments: Any, **keywords: Any) -> roitest.Result:
    result = roitest.region_test(*arguments, **keywords)
    result.confidence_interval()
    return result


def variants(job: Job, method: str) -> dict[str, tuple[Job, Callable[..., Any]]]:
    side, job = len(job.image), replace(job, options={"method": method})
    lags = np.abs(np.subtract.outer(*[np.arange(side)] * 2))
    options = {
        "plain `Threshold`": {},
        "`alpha=0.05`": {"alpha": 0.05},
        "`TopShare`": {"select": roitest.TopShare(0.08)},
        "`MinMaxThreshold`": {"select": MinMaxThreshold(0.7)},
        "`Attention`": {"select": MinMaxThreshold(0.6, Attention("/4/Relu_output_0"))},
        "Gaussian smoothing": {"select": Threshold(0.0, Output().gaussian(2))},
        "`ReconstructionError`": {"select": Threshold(6.0, roitest.ReconstructionError().box(3))},
        "`Ring`": {"contrast": roitest.Ring(4)},
        "`Reference`": {"contrast": roitest.Reference(lesion(side, 0, seed=1))},
        "`Stationary` noise": {"sigma": None, "covariance": roitest.Stationary(BLUR)},
        "`Separable` noise": {"sigma": None, "covariance": roitest.Separable([0.3**lags] * 2)},
    }
    jobs = {
        name: (replace(job, options=job.options | chosen), roitest.region_test)
        for name, chosen in options.items()
    }
    return jobs | {
        "`ZScoreScaling`": (
            replace(job, loading={"scaling": roitest.ZScoreScaling()}),
            roitest.region_test,
        ),
        "with a confidence interval": (job, with_interval),
        "`lesion_tests`, `min_size=20`": (
            job,
            lambda *a, **k: roitest.lesion_tests(*a, min_size=20, **k),
        ),
    }


def other_ways(job: Job) -> dict[str, tuple[Job, Callable[..., Any]]]:
    """Methods and sources that are no variant of both tests."""
    model, side = roitest.load_model(job.path), len(job.image)
    network = model.network((1, side, side))

    def scores(image: np.ndarray) -> np.ndarray:
        return network.run(image[None], network.outputs)[0][0, 0]

    def instead(source: Any) -> Callable[..., Any]:
        return lambda _, image, **keywords: roitest.region_test(source, image, **keywords)

    clear = [lesion(side, 0, seed=seed) for seed in range(100, 120)]
    controls = roitest.fit_controls(model, clear, groups=range(20), select=LOGITS)
    default = {"method": "hybrid"}
    options = {
        f'`"{name}"`': {"method": name} for name in ("connected", "simultaneous", "split", "over")
    } | {
        '`search="lattice"`': default | {"search": "lattice"},
        '`sigma="estimate"`': default | {"sigma": "estimate"},
        "`controls`": default | {"sigma": None, "controls": controls},
    }
    jobs = {name: (replace(job, options=o), roitest.region_test) for name, o in options.items()}
    sources = {"a function": scores, "a `Prediction`": roitest.Prediction(scores(job.image))}
    return jobs | {name: (replace(job, options=default), instead(s)) for name, s in sources.items()}


def report(folders: Folders) -> None:
    images = [lesion(side, 4, height=1.5, seed=11) for side in SIDES]
    jobs = [Job(folders.network("fcn"), image) for image in images]
    sizes = [f"{side}²" for side in SIDES]
    headings = (f"{name}, {size}" for name in ("default", '`"exact"`') for size in sizes)
    table("Features, with fcn", "feature", *headings)
    _rows([variants(job, method) for method in ("hybrid", "exact") for job in jobs])
    table("Other methods and sources, with fcn", "way", *sizes)
    _rows([other_ways(job) for job in jobs])


def _rows(columns: list[dict[str, tuple[Job, Callable[..., Any]]]]) -> None:
    for name in columns[0]:
        timings = [measure(*jobs[name], budget=0.1, least=3) for jobs in columns]
        if any(getattr(timing.result, "status", "ok") != "ok" for timing in timings):
            raise SystemExit(f"{name}: no finished test to time")
        row(name, *(duration(timing.seconds) for timing in timings))
