"""Writes each scan's region and its map of p-values, in the scan's own geometry."""

from __future__ import annotations

import itertools
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from roitest.arrays import Array, long_axes
from roitest.cohort.layout import PVALUES, REGIONS, Row
from roitest.cohort.rows import unpacked
from roitest.cohort.store import Store
from roitest.datasets.dataset import Reader, Sample
from roitest.errors import RoitestError
from roitest.io.files import open_source
from roitest.io.region_names import RegionNames
from roitest.io.regions import encode_region, region_format

_LEAST_PVALUE = np.finfo(np.float32).tiny
_KINDS = ((REGIONS, "region_file", False), (PVALUES, "pvalue_file", True))
"""Each folder, the field that names its file in a row, and whether it holds fractions."""


def write_maps(
    store: Store, reader: Reader, samples: Sequence[Sample], rows: Sequence[Row]
) -> None:
    """Under the scans' own names, below the folder that they share. Rows learn the files' names."""
    places = [os.path.abspath(sample.case.scan.name) for sample in samples]
    names = {folder: RegionNames(places) for folder, _, _ in _KINDS}
    for place, group in itertools.groupby(range(len(samples)), places.__getitem__):
        indices = list(group)
        stored_rows = [store.get(samples[index]) for index in indices]
        labels = [unpacked(each.labels) for each in stored_rows if each is not None]
        if len(labels) < len(indices):  # zeros in a failed slice would claim that it has no region
            continue
        first, own_rows = samples[indices[0]], [rows[index] for index in indices]
        try:
            kind, stored = open_source(first.case.scan, reader.key)
        except RoitestError:  # the scan was moved away after its test
            continue
        for folder, field, is_map in _KINDS:
            parts = list(map(_pvalues if is_map else _numbers, labels, own_rows))
            values = parts[0]
            if first.slice is not None and reader.slices is not None:
                axis = len(long_axes(stored.space[: reader.slices % len(stored.space)]))
                values = np.stack(
                    [part.squeeze() for part in parts], min(axis, values.squeeze().ndim)
                )
            path = Path(folder, names[folder].new(place, region_format(kind, stored, is_map)))
            store.write(path, [encode_region(values, kind, stored)])
            for row in own_rows:
                row[field] = path.as_posix()


def _numbers(labels: Array, row: Row) -> Array:
    """A slice's lesions are stored from 1, but numbered through the volume."""
    if "lesions" not in row:
        return labels
    numbers = [0, *(lesion["lesion"] for lesion in row["lesions"])]
    return np.array(numbers, np.min_scalar_type(numbers[-1]))[labels]


def _pvalues(labels: Array, row: Row) -> Array:
    """1 where nothing was tested, since some viewers read NaN as 0."""
    lesions = row.get("lesions")
    found = [row["pvalue"]] if lesions is None else [each["adjusted_pvalue"] for each in lesions]
    values = np.array([1.0 if p is None else p for p in (None, *found)], np.float32)
    return values.clip(min=_LEAST_PVALUE)[labels.view(np.uint8) if lesions is None else labels]
