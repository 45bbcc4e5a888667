"""Sorts the LGG segmentation data set into folders of FLAIR slices, for docs/tutorial.md.

Usage: python prepare.py DOWNLOADED_FOLDER NEW_FOLDER
"""

import sys
from pathlib import Path

import numpy as np
import tifffile
from scipy import ndimage

import roitest
from roitest.arrays import Array

FLAIR = 1
# Patients are dealt out in turn, so that none is in two folders.
ROLES = ("train", "test", "train", "noise", "train", "clear")


def halved(pixels: Array) -> Array:
    """Means of blocks that do not overlap, which leave independent noise independent."""
    rows, columns = pixels.shape
    return np.asarray(pixels.reshape(rows // 2, 2, columns // 2, 2).mean(axis=(1, 3)))


def head_of(pixels: Array) -> Array:
    """Without its rim, which is partly air."""
    smooth = ndimage.gaussian_filter(pixels, 1.5)
    filled = ndimage.binary_fill_holes(smooth > np.quantile(smooth, 0.95) / 4)
    return np.asarray(ndimage.binary_erosion(filled, iterations=3))


def prepare(download: Path, target: Path) -> None:
    for folder in {*ROLES, "heads", "tumours"}:
        (target / folder).mkdir(parents=True)
    for number, patient in enumerate(sorted(download.glob("TCGA_*"))):
        role = ROLES[number % len(ROLES)]
        for outline in patient.glob("*_mask.tif"):
            name = outline.name.replace("_mask", "")
            pixels = halved(roitest.read_scan(patient / name, channel=FLAIR).pixels)
            tumour = halved(roitest.read_scan(outline).pixels > 0) > 0.5
            if role in ("noise", "clear") and tumour.any():
                continue
            tifffile.imwrite(target / role / name, pixels.astype(np.float32))
            tifffile.imwrite(target / "heads" / name, head_of(pixels) * np.uint8(255))
            tifffile.imwrite(target / "tumours" / name, tumour * np.uint8(255))


if __name__ == "__main__":
    prepare(*map(Path, sys.argv[1:]))
