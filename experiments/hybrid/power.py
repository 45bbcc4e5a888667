"""The default's power beside the other methods', and the lattice's beside the engine's."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.figure import Figure

import roitest
from experiments import drawing
from experiments.rates import LEVEL, Estimate, share
from experiments.settings import Results, Settings
from experiments.synthetic.disc import disc
from experiments.synthetic.square import SELECTION
from roitest import demo
from roitest.arrays import Array, Floats, Shape

TRIALS, GRID_TRIALS = 1000, 200
WAYS: dict[str, dict[str, Any]] = {
    "hybrid": {},
    "exact": {"method": "exact"},
    "split": {"method": "split"},
    "connected, engine": {"method": "connected", "search": "engine"},
    "connected, lattice": {"method": "connected", "search": "lattice"},
    "hybrid, lattice": {"search": "lattice"},
}
CURVES = ("hybrid", "exact", "split")
HEIGHTS = (0.25, 0.5, 0.75, 1.0, 1.5, 2.0, 3.0)
PLANE, VOLUME = (64, 64), (24, 24, 24)
RADII = {PLANE: (3, 6, 12), VOLUME: (2.5, 4.5, 8)}
STEPS = 400


def centred(shape: Shape, radius: float) -> Floats:
    return disc(shape, (np.array(shape) - 1) / 2, radius).astype(float)


def measure(settings: Settings) -> Results:
    fcn, unet = (
        roitest.load_model(settings.shared_file(f"cases/{name}.onnx")) for name in ("fcn", "unet10")
    )
    small, large = centred((32, 32), 5), 0.75 * centred(PLANE, 64 / 6)
    rows = {
        **{f"demo, height {h:g}": (demo.load_network(), h * small, None) for h in (1, 1.5, 2)},
        "fcn": (fcn, large, SELECTION),
        "unet10": (unet, large, SELECTION),
    }
    networks = {
        name: {way: _power(*row, way, settings.count(TRIALS)) for way in WAYS}
        for name, row in rows.items()
    }
    trials = settings.count(GRID_TRIALS)
    curves = {
        f"{len(shape)}-D, radius {radius:g}": {
            way: [
                _power(model, h * centred(shape, radius), SELECTION, way, trials) for h in HEIGHTS
            ]
            for way in CURVES
        }
        for shape, model in ((PLANE, fcn), (VOLUME, _volume_network(settings)))
        for radius in RADII[shape]
    }
    # A threshold on single pixels gives the most ragged outline that there is.
    ragged = {
        f"{h:g}": _power(lambda x, h=h: x > h / 2, h * centred(PLANE, 12), None, "hybrid", trials)
        for h in (1, 2, 3, 4)
    }
    return {"networks": networks, "curves": curves, "ragged": ragged, "hard": _hard(settings)}


def _power(model: Any, mean: Floats, select: Any, way: str, trials: int) -> Estimate:
    """Among all the images, so one without a region is a miss. Every way gets the same ones."""
    rng = np.random.default_rng(10)
    images = (mean + rng.standard_normal(mean.shape) for _ in range(trials))
    options = {"sigma": 1.0, "select": select, "alpha": LEVEL, **WAYS[way]}

    def is_significant(image: Floats) -> bool:
        try:
            return roitest.region_test(model, image, **options).pvalue <= LEVEL
        except roitest.NoiseError:  # "split" refuses the rare image that looks too smooth
            return False

    return share(list(map(is_significant, images)))


def _volume_network(settings: Settings) -> roitest.Model:
    from torch import nn

    from experiments.training import trained

    def build() -> Any:
        return nn.Sequential(
            *(nn.Conv3d(1, 4, 3, padding=1), nn.ReLU(), nn.Conv3d(4, 4, 3, padding=1), nn.ReLU()),
            nn.Conv3d(4, 1, 3, padding=1),
        )

    def batches(rng: np.random.Generator) -> tuple[Array, Array]:
        balls = [disc(VOLUME, rng.uniform(7, 17, 3), rng.uniform(3, 8)) for _ in range(4)]
        masks = np.stack(balls)[:, None]
        heights = rng.uniform(0.5, 2.0, (4, 1, 1, 1, 1))
        return heights * masks + rng.standard_normal(masks.shape), masks

    return trained("balls", build, batches, STEPS, settings)


def _hard(settings: Settings) -> Results:
    """Networks with gates, great depth and instance norm, which are hard to bound."""
    free = {"input_shape": (1, 1, None, None), "scaling": roitest.ZScoreScaling()}
    cases: dict[str, tuple[str, Any, dict[str, Any]]] = {
        "gated": ("square16", roitest.Threshold(0.5992051), {}),
        "deep_relu": ("square16", roitest.Threshold(-13.4223567), {}),
        "instance_norm": ("disc64", roitest.Argmax(), free),
    }
    results: Results = {}
    for name, (scan, select, loading) in cases.items():
        model = roitest.load_model(settings.shared_file(f"faults/{name}.onnx"), **loading)
        image = np.load(settings.shared_file(f"faults/{scan}.npy"))
        found = {
            method: roitest.region_test(model, image, sigma=1.0, select=select, method=method)
            for method in ("hybrid", "connected")
        }
        results[name] = {
            method: {key: getattr(result, key) for key in ("status", "pvalue", "search", "passes")}
            for method, result in found.items()
        }
    return results


def draw(results: Results, settings: Settings) -> Figure:
    figure, grid = drawing.panels(3, rows=2, height=2.7, sharex=True, sharey=True)
    for axes, (title, curves) in zip(grid.flat, results["curves"].items(), strict=True):
        for way, estimates in curves.items():
            drawing.curve(axes, HEIGHTS, estimates, way)
        axes.set(title=title, ylim=(0, 1.03), xlabel="height (σ)", ylabel="found and significant")
        axes.label_outer()
    grid[0, 0].legend()
    return figure
