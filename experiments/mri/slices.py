"""The brain MRI slices, and what each one tells of its own head."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from scipy import ndimage

from examples.mri.train import head_median
from experiments.settings import Settings
from roitest.arrays import Bools, Floats


@dataclass(frozen=True, eq=False)
class Slice:
    image: Floats
    tumour: Bools
    patient: str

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
        """The unit of the networks that take scaled slices."""
        return float(head_median(torch.tensor(self.image[None, None])))


def read_slices(settings: Settings, splits: Collection[str]) -> list[Slice]:
    """In the file's order, which is random."""
    with np.load(settings.shared_file("data/brain_mri.npz")) as data:
        chosen = np.isin(data["split"], list(splits))
        rows = zip(*(data[name][chosen] for name in ("images", "masks", "patient")), strict=True)
        return [Slice(image.astype(float), mask > 0, str(code)) for image, mask, code in rows]


def held_out(settings: Settings) -> list[Slice]:
    """Of patients that no network has seen. A quick run only tries the code, and spares them."""
    return read_slices(settings, ["train"] if settings.quick else ["noise", "test"])


def by_kind(slices: Sequence[Slice]) -> dict[str, list[Slice]]:
    return {
        "clear": [scan for scan in slices if not scan.has_tumour],
        "tumour": [scan for scan in slices if scan.has_tumour],
    }
