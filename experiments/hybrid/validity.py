"""False positives for each source, a search built to fool the bound, and intervals' coverage."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from scipy import ndimage

import roitest
from experiments import drawing
from experiments.hybrid.power import centred
from experiments.rates import LEVEL, rate, share, with_regions
from experiments.settings import Results, Settings
from roitest import demo
from roitest.arrays import Bools, Floats

TRIALS, INTERVALS = 3000, 1000
SHAPE = (32, 32)
HEIGHTS = (0.75, 1.25, 3.0)
WIDTH = 1.5
CORRELATED = roitest.Stationary.smoothed(1.0, WIDTH)
ROWS, COLUMNS = np.indices(SHAPE)

Null = tuple[Floats, dict[str, Any], Floats]
"""An image, the keywords of its test, and the noise that the statistic sees."""


def white(rng: np.random.Generator) -> Null:
    return (noise := rng.standard_normal(SHAPE)), {"sigma": 1.0}, noise


def eight_bit(rng: np.random.Generator) -> Null:
    noise = rng.standard_normal(SHAPE)
    return (100 + 10 * noise).round().astype(np.uint8), {"sigma": 10.0}, noise


def correlated(rng: np.random.Generator) -> Null:
    """Smoothed here, and not drawn from the model that is tested."""
    wider = ndimage.gaussian_filter(rng.standard_normal((48, 48)), WIDTH)
    noise = wider[8:-8, 8:-8] * 2 * WIDTH * np.sqrt(np.pi)
    return noise, {"covariance": CORRELATED}, noise


def with_reference(rng: np.random.Generator) -> Null:
    ours, theirs = 1.5 * centred(SHAPE, 5) + rng.standard_normal((2, *SHAPE))
    return ours, {"sigma": 1.0, "contrast": roitest.Reference(theirs)}, ours - theirs


def with_structure(rng: np.random.Generator) -> Null:
    """Stripes of 50 σ, which the source sees and the mask leaves out."""
    noise, stripes, mask = (
        rng.standard_normal(SHAPE),
        (COLUMNS >= 26) & (ROWS % 8 < 4),
        COLUMNS < 20,
    )
    return noise + 50 * stripes, {"sigma": 1.0, "mask": mask}, noise * mask


def pipeline(image: Floats) -> Bools:
    """Percentile clip, z-score, smoothing and the largest component."""
    clipped = np.clip(image, *np.percentile(image, [1, 99]))
    scores = ndimage.gaussian_filter((clipped - clipped.mean()) / clipped.std(), 1.5)
    labels, _ = ndimage.label(scores > 0.35)
    return np.asarray(labels == 1 + np.bincount(labels.ravel(), minlength=2)[1:].argmax())


def smoothing_module() -> roitest.Model:
    from torch import nn

    layers = nn.AvgPool2d(3, 1, 1), nn.InstanceNorm2d(1), nn.GELU(), nn.AvgPool2d(3, 1, 1)
    return roitest.load_model(nn.Sequential(*layers), input_shape=(1, 1, *SHAPE))


def measure(settings: Settings) -> Results:
    model, trials = demo.load_network(), settings.count(TRIALS)
    low = roitest.Threshold(0.2)  # so that most images of noise have a region
    default = {
        "model": (model, low, white),
        "module": (smoothing_module(), roitest.Threshold(1.5), white),
        "function": (pipeline, None, white),
        "function, 8 bits": (pipeline, None, eight_bit),
        "function, correlated": (pipeline, None, correlated),
        "function, reference": (pipeline, None, with_reference),
        "model, structure elsewhere": (model, low, with_structure),
    }
    searched = {
        "prediction": white,
        "prediction, correlated": correlated,
        "prediction, reference": with_reference,
        "prediction, structure elsewhere": with_structure,
    }
    tests = {name: partial(_default_test, *row) for name, row in default.items()}
    tests |= {name: partial(_best_of_many, null) for name, null in searched.items()}
    rates = {}
    for name, test in tests.items():
        found = with_regions(test, trials, 11)
        rates[name] = {
            "hybrid": rate([result.pvalue for result in found]),
            "naive": rate([result.naive_pvalue for result in found]),
        }
    intervals = {
        f"{way}, height {height:g}": _intervals(model, height, way, settings.count(INTERVALS))
        for way in ("engine", "lattice", "prediction")
        for height in HEIGHTS
    }
    return {"false positives": rates, "intervals": intervals}


def _default_test(
    source: Any, select: Any, null: Callable[[np.random.Generator], Null], rng: np.random.Generator
) -> roitest.Result:
    image, keywords, _ = null(rng)
    return roitest.region_test(source, image, select=select, alpha=LEVEL, **keywords)


def _best_of_many(
    null: Callable[[np.random.Generator], Null], rng: np.random.Generator
) -> roitest.Result:
    """Tests 20 regions that follow the noise, and keeps the one nearest to significance."""
    image, keywords, noise = null(rng)
    regions = map(roitest.Prediction, _candidates(noise / noise.std()))
    results = (roitest.region_test(region, image, **keywords) for region in regions)

    def distance(result: roitest.Result) -> float:
        return result.confidence_interval()[0] / result.standard_error

    return max((result for result in results if result.status == "ok"), key=distance)


def _candidates(noise: Floats) -> Iterator[Bools]:
    smoothed = [ndimage.gaussian_filter(noise, width) for width in (0, 1, 2)]
    for scores in (*smoothed, _denoised(noise, 0.5), _denoised(noise, 1.0)):
        for level in np.quantile(scores, [0.5, 0.9, 0.99, 0.9995]):
            yield scores > level


def _denoised(image: Floats, toll: float) -> Floats:
    """By total variation: projected gradient steps on the flux between neighbours."""
    (rows, columns), result = image.shape, image
    down, across = np.zeros((rows + 1, columns)), np.zeros((rows, columns + 1))
    for _ in range(60):
        down[1:-1] = np.clip(down[1:-1] + np.diff(result, axis=0) / 4.2, -toll, toll)
        across[:, 1:-1] = np.clip(across[:, 1:-1] + np.diff(result, axis=1) / 4.2, -toll, toll)
        result = image + np.diff(down, axis=0) + np.diff(across, axis=1)
    return result


def _intervals(model: roitest.Model, height: float, way: str, trials: int) -> Results:
    mean = height * centred(SHAPE, 5)

    def test(rng: np.random.Generator) -> roitest.Result:
        image = mean + rng.standard_normal(SHAPE)
        if way == "prediction":
            return roitest.region_test(roitest.Prediction(model(image) > 0.5), image, sigma=1.0)
        search: Any = way
        return roitest.region_test(model, image, sigma=1.0, search=search)

    results = with_regions(test, trials, 12)
    truths = np.array([mean[r.region].mean() - mean[~r.region].mean() for r in results])
    low, high = np.transpose([result.confidence_interval() for result in results])
    estimates = np.array([result.estimate() for result in results])
    return {
        "covered": share((low <= truths) & (truths <= high)),
        "finite": bool(np.isfinite(high - low).all()),
        "median width": round(float(np.median(high - low)), 3),
        "median error": round(float(np.median(estimates - truths)), 3),
    }


def draw(results: Results, settings: Settings) -> Figure:
    figure, (rates, covered) = drawing.panels(2, height=3.8)
    drawing.dots(rates, {k: {"hybrid": v["hybrid"]} for k, v in results["false positives"].items()})
    drawing.mark_level(rates, upright=True)
    rates.set(title="False positives")
    drawing.dots(covered, {k: {"hybrid": v["covered"]} for k, v in results["intervals"].items()})
    drawing.mark_level(covered, upright=True, at=1 - LEVEL)
    covered.set(title="Coverage of 95% intervals")
    return figure
