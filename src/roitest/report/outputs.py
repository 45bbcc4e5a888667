"""Writes a finished cohort's files from the stored rows."""

from __future__ import annotations

import itertools
import json
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from roitest.cohort import layout
from roitest.cohort.rows import Job, unpacked
from roitest.cohort.store import Store
from roitest.cohort.table import Cohort, csv_lines
from roitest.datasets.arranging import long_axes
from roitest.datasets.dataset import Sample
from roitest.errors import RoitestError
from roitest.io.files import open_source
from roitest.io.region_names import RegionNames
from roitest.io.regions import encode_region, region_format
from roitest.report.methods import methods_paragraph
from roitest.report.page import report_page


def write_outputs(store: Store, job: Job, samples: Sequence[Sample], cohort: Cohort) -> None:
    """The record comes last, so a new folder that has one is complete."""
    rows = cohort.rows
    store.begin_outputs()
    _write_regions(store, job, samples, rows)
    store.write(layout.LINES, (json.dumps(row).encode() + b"\n" for row in rows))
    store.write(layout.TABLE, csv_lines(rows))
    if job.analysis.spec.lesions is not None:
        store.write(layout.LESIONS, csv_lines(cohort.lesion_rows()))
    previews = (tested.preview if tested else "" for tested in map(store.get, samples))
    store.write(layout.REPORT, report_page(cohort, previews, methods_paragraph(job, cohort)))
    store.write(layout.RECORD, [json.dumps(cohort.record, indent=2).encode(), b"\n"])
    failed = [
        sample for sample, row in zip(samples, rows, strict=True) if row["status"] == "failed"
    ]
    store.drop_all_but(samples, failed)


def _write_regions(
    store: Store, job: Job, samples: Sequence[Sample], rows: Sequence[layout.Row]
) -> None:
    """Under the scans' own names, below the folder that they share. Rows learn the file's name."""
    places = [os.path.abspath(sample.case.scan.name) for sample in samples]
    names = RegionNames(places)
    for place, group in itertools.groupby(range(len(samples)), places.__getitem__):
        indices = list(group)
        stored_rows = [store.get(samples[index]) for index in indices]
        parts = [unpacked(each.labels) for each in stored_rows if each is not None]
        if len(parts) < len(indices):  # zeros in a failed slice would claim that it has no region
            continue
        first = samples[indices[0]]
        try:
            kind, stored = open_source(first.case.scan, job.reader.key)
        except RoitestError:  # the scan was moved away after its test
            continue
        labels = parts[0]
        if first.slice is not None and job.reader.slices is not None:
            axis = len(long_axes(stored.space[: job.reader.slices % len(stored.space)]))
            labels = np.stack([part.squeeze() for part in parts], min(axis, labels.squeeze().ndim))
        path = Path(layout.REGIONS, names.new(place, region_format(kind, stored)))
        store.write(path, [encode_region(labels, kind, stored)])
        for index in indices:
            rows[index]["region_file"] = path.as_posix()
