"""Sorts the LGG segmentation data set into folders of FLAIR slices, for docs/tutorial.md."""

import argparse
from pathlib import Path

import numpy as np
import tifffile

import roitest
from roitest.arrays import Array

FLAIR = 1
# Slices nearer than this to an outline often show the tumour's edge.
CLEAR_DISTANCE = 3


def halved(pixels: Array) -> Array:
    rows, columns = pixels.shape
    return np.asarray(pixels.reshape(rows // 2, 2, columns // 2, 2).mean(axis=(1, 3)))


def write_patient(patient: Path, target: Path, is_for_training: bool) -> None:
    outlines = {
        int(path.stem.split("_")[-2]): roitest.read_scan(path).pixels > 0
        for path in patient.glob("*_mask.tif")
    }
    with_tumour = [number for number, outline in outlines.items() if outline.any()]
    for number, outline in outlines.items():
        is_clear = all(abs(number - other) >= CLEAR_DISTANCE for other in with_tumour)
        if is_for_training:
            folders = ["train"] if is_clear or number in with_tumour else []
        else:
            folders = ["study", "clear"] if is_clear else ["study"]
        name = f"{patient.name}_{number}.tif"
        pixels = halved(roitest.read_scan(patient / name, channel=FLAIR).pixels).astype(np.float32)
        for folder in folders:
            tifffile.imwrite(target / folder / name, pixels)
        tifffile.imwrite(target / "tumours" / name, (halved(outline) > 0.5) * np.uint8(255))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("download", type=Path, help="the folder with a TCGA_* for each patient")
    parser.add_argument("data", type=Path, help="the new folder to make")
    given = parser.parse_args()
    if not (patients := sorted(given.download.glob("TCGA_*"))):
        parser.error(f"There is no folder TCGA_* in {given.download}.")
    if given.data.exists():
        parser.error(f"{given.data} exists already.")
    for folder in ("train", "study", "clear", "tumours"):
        (given.data / folder).mkdir(parents=True)
    for number, patient in enumerate(patients):
        write_patient(patient, given.data, is_for_training=number % 2 == 0)


if __name__ == "__main__":
    main()
