"""Writes a finished cohort's files from the stored rows."""

from __future__ import annotations

import json
from collections.abc import Sequence

from roitest.cohort import layout
from roitest.cohort.rows import Job
from roitest.cohort.store import Store
from roitest.cohort.table import Cohort, csv_lines
from roitest.datasets.dataset import Sample
from roitest.report.maps import write_maps
from roitest.report.page import study_report


def write_outputs(store: Store, job: Job, samples: Sequence[Sample], cohort: Cohort) -> None:
    """The record comes last, so a new folder that has one is complete."""
    rows = cohort.rows
    store.begin_outputs()
    write_maps(store, job.reader, samples, rows)
    store.write(layout.LINES, (json.dumps(row).encode() + b"\n" for row in rows))
    store.write(layout.TABLE, csv_lines(rows))
    if job.analysis.spec.lesions is not None:
        store.write(layout.LESIONS, csv_lines(cohort.lesion_rows()))
    store.write(layout.REPORT, study_report(store, job, samples, cohort))
    store.write(layout.RECORD, [json.dumps(cohort.record, indent=2).encode(), b"\n"])
    failed = [
        sample for sample, row in zip(samples, rows, strict=True) if row["status"] == "failed"
    ]
    store.drop_all_but(samples, failed)
