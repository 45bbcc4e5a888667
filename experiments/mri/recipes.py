"""The two networks, and the two ways in which a real slice is tested.

Every choice here was made on the train and noise splits alone.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

import roitest
from experiments.mri.classifier import EVIDENCE, classifier
from experiments.mri.slices import Slice
from experiments.mri.symmetry import Asymmetry
from experiments.settings import Settings
from roitest.stats.robust import robust_sigma

# Above 0.95, since the networks have seen most of these slices and mark less in them.
CLEAR_QUANTILE = 0.975


@dataclass(frozen=True)
class Network:
    model: roitest.Model
    select: roitest.Threshold
    takes_relative: bool
    """Whether its input is the slice divided by its brightness."""

    def gain(self, scan: Slice) -> float:
        return 1 / scan.brightness if self.takes_relative else 1.0

    def run(self, test: Callable[..., Any], scan: Slice, sigma: float, **keywords: Any) -> Any:
        """Call one of roitest's tests within the head. `sigma` is in grey levels."""
        gain = self.gain(scan)
        given = {"sigma": sigma * gain, "select": self.select, "mask": scan.head}
        return test(self.model, scan.image * gain, **given, **keywords)

    def asymmetry(self, scan: Slice) -> Asymmetry:
        return Asymmetry(scan.head, scan.brightness * self.gain(scan))


def segmenter(settings: Settings) -> Network:
    model = roitest.load_model(settings.shared_file("cases/mri_unet.onnx"))
    return Network(model, roitest.Threshold(0.0), takes_relative=False)


def networks(settings: Settings) -> dict[str, Network]:
    attention = roitest.Threshold(4.0, of=roitest.Attention(EVIDENCE))
    return {
        "segmentation": segmenter(settings),
        "attention": Network(classifier(settings), attention, takes_relative=True),
    }


class Calibration(NamedTuple):
    """What the clear slices of other patients say."""

    tissue_sigma: float
    """The spread of grey levels within a head."""
    scanner_sigma: float
    """The noise from pixel to pixel."""
    usual_asymmetry: float
    usual_size: float
    """Of a region, for the comparison with a rule that looks at nothing else."""
    regions: int

    def paper_recipe(self, network: Network, scan: Slice) -> dict[str, Any]:
        """Region against background, with all anatomy taken for independent noise."""
        return {"sigma": self.tissue_sigma}

    def mirror_recipe(self, network: Network, scan: Slice) -> dict[str, Any]:
        """Is the region's excess over its mirror image larger than clear slices show?"""
        return {
            "sigma": self.scanner_sigma,
            "contrast": network.asymmetry(scan),
            "null_value": self.usual_asymmetry,
            "alternative": "greater",
        }


def calibrate(network: Network, slices: Sequence[Slice]) -> Calibration:
    clear = [scan for scan in slices if not scan.has_tumour]
    tissue = np.sqrt(np.mean([scan.image[scan.head].var() for scan in clear]))
    scanner = np.median([robust_sigma(scan.image[None], scan.head) for scan in clear])
    found = [
        network.run(roitest.naive_test, scan, 1.0, contrast=network.asymmetry(scan))
        for scan in clear
    ]
    measured = [(each.statistic, each.region.sum()) for each in found if each.pvalue >= 0]
    asymmetry, size = np.quantile(measured or [(0, 0)], CLEAR_QUANTILE, axis=0)
    tissue, scanner, asymmetry, size = np.round([tissue, scanner, asymmetry, size], 1).tolist()
    return Calibration(tissue, scanner, asymmetry, size, len(measured))
