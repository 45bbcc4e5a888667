"""The brain MRI slices, and what each one tells of its own head."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import ndimage

from experiments.settings import Settings
from roitest.arrays import Bools, Floats

CREDIT = (
    "Slices and tumour outlines: LGG segmentation data set (Buda, Saha and Mazurowski, 2019), "
    "from TCGA-LGG at The Cancer Imaging Archive. CC BY-NC-SA 4.0."
)


@dataclass(frozen=True, eq=False)
class Slice:
    image: Floats
    tumour: Bools
    patient: int

    @property
    def has_tumour(self) -> bool:
        return bool(self.tumour.any())

    @cached_property
    def head(self) -> Bools:
        """The largest bright blob, with its holes filled."""
        smooth = ndimage.gaussian_filter(self.image, 1.5)
        labels, _ = ndimage.label(ndimage.binary_fill_holes(smooth > np.quantile(smooth, 0.95) / 4))
        largest: Bools = labels == 1 + np.bincount(labels.ravel())[1:].argmax()
        return largest

    @cached_property
    def brightness(self) -> float:
        """The head's median. MRI has no absolute scale, so this serves as the unit."""
        return float(np.median(self.image[self.head]))


def read_slices(settings: Settings, splits: Collection[str]) -> list[Slice]:
    """In the file's order, which is random."""
    with np.load(settings.shared_file("data/brain_mri.npz")) as data:
        chosen = np.isin(data["split"], list(splits))
        rows = zip(*(data[name][chosen] for name in ("images", "masks", "patient")), strict=True)
        return [Slice(image.astype(float), mask > 0, int(code)) for image, mask, code in rows]


def development_and_test(settings: Settings) -> tuple[list[Slice], list[Slice]]:
    """A quick run only shows that the code works, so it leaves the test split alone."""
    development = read_slices(settings, ["train", "noise"])
    tested = read_slices(settings, ["noise" if settings.quick else "test"])
    return settings.some(development), settings.some(tested)
