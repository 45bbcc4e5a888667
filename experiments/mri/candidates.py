"""Which statistic best tells tumour from clear slices? On the train and noise splits.

Each candidate is cut where 5% of the clear slices with a region lie above it. The share of tumour
slices above that cut is about the most that a test of the statistic can reach.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure
from scipy import ndimage

import roitest
from experiments import drawing
from experiments.mri.recipes import Network, networks
from experiments.mri.slices import Slice, read_slices
from experiments.rates import LEVEL, share
from experiments.settings import Results, Settings
from roitest.arrays import Bools, Floats


class Anatomy:
    """The mean and the stationary covariance of clear slices, in units of their brightness."""

    def __init__(self, clear: Sequence[Slice]) -> None:
        heads = np.array([scan.head for scan in clear])
        images = np.array([scan.image / scan.brightness for scan in clear])
        self.template: Floats = (images * heads).sum(0) / np.maximum(heads.sum(0), 1)
        self._spectrum = np.mean(np.abs(np.fft.fft2((images - self.template) * heads)) ** 2, 0)

    def covariance_power(self, weights: Floats, power: float) -> Floats:
        return np.fft.ifft2(np.fft.fft2(weights) * self._spectrum**power).real


def statistics(scan: Slice, region: Bools, mirror: Floats, anatomy: Anatomy) -> dict[str, float]:
    """z is a contrast over its standard error, up to a factor that all slices share."""
    image, shape = scan.image / scan.brightness, (1, *region.shape)

    def z(weights: Floats, values: Floats = image, is_stationary: bool = False) -> float:
        spread = anatomy.covariance_power(weights, 1) if is_stationary else weights
        return float(np.vdot(weights, values) / np.sqrt(np.vdot(weights, spread)))

    def weights_of(contrast: roitest.Background | roitest.Ring, pixels: Bools) -> Floats:
        return np.squeeze(np.asarray(contrast.weights(pixels, scan.head, shape)))

    labels, _ = ndimage.label(region)
    largest = labels == 1 + np.bincount(labels.ravel())[1:].argmax()
    background, ring = (weights_of(c, region) for c in (roitest.Background(), roitest.Ring(4)))
    residual = (image - anatomy.template) * scan.head
    whitened = anatomy.covariance_power(background, -1)
    return {
        "background, z": z(background),
        "template, z": z(background, residual),
        "whitened background, z": z(whitened, residual, is_stationary=True),
        "ring of 4, z": z(ring),
        "ring of 4, stationary noise, z": z(ring, is_stationary=True),
        "ring of the largest lesion, z": z(weights_of(roitest.Ring(4), largest)),
        "region's size": float(region.sum()),
        "mirror, stationary noise, z": z(mirror, is_stationary=True),
        "mirror, z": z(mirror),
        "mirror, sum": float(np.vdot(mirror, scan.image)),
    }


def measure(settings: Settings) -> Results:
    splits = {name: settings.some(read_slices(settings, [name])) for name in ("train", "noise")}
    anatomy = Anatomy([s for slices in splits.values() for s in slices if not s.has_tumour])
    return {name: _reach(network, splits, anatomy) for name, network in networks(settings).items()}


def _reach(network: Network, splits: dict[str, list[Slice]], anatomy: Anatomy) -> Results:
    clear, tumour = [], {split: list[tuple[int, dict[str, float]]]() for split in splits}
    for split, slices in splits.items():
        for scan in slices:
            contrast = network.asymmetry(scan)
            found = network.run(roitest.naive_test, scan, 1.0, contrast=contrast)
            if np.isnan(found.pvalue):
                continue
            mirror = contrast(found.region) * network.gain(scan)
            values = statistics(scan, found.region, mirror, anatomy)
            if scan.has_tumour:
                tumour[split].append((scan.patient, values))
            else:
                clear.append(values)
    names = clear[0] if clear else {}
    cuts = {name: np.quantile([values[name] for values in clear], 1 - LEVEL) for name in names}
    return {
        name: {
            split: share([values[name] > cut for _, values in rows], [owner for owner, _ in rows])
            for split, rows in tumour.items()
        }
        for name, cut in cuts.items()
    }


def draw(results: Results, settings: Settings) -> Figure:
    figure, row = drawing.panels(len(results), height=4.0, sharex=True, sharey=True)
    for axes, (network, reach) in zip(row, results.items(), strict=True):
        drawing.dots(axes, reach)
        axes.set(title=network, xlim=(0, 1), xlabel="tumour slices above 95% of clear ones")
    figure.legend(*row[0].get_legend_handles_labels(), loc="outside lower center", ncols=2)
    return figure
