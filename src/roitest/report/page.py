"""report.html: one file that needs no network. Users' text reaches it only as JSON data."""

import base64
import hashlib
import json
import math
from collections.abc import Iterable, Iterator, Sequence
from importlib import resources
from string import Template
from typing import Any

from roitest.cohort.layout import Row
from roitest.cohort.rows import Job
from roitest.cohort.store import Store
from roitest.cohort.table import Cohort
from roitest.datasets.dataset import LazyList, Sample
from roitest.drawing.views import NOT_SIGNIFICANT, SIGNIFICANT, UNDECIDED
from roitest.drawing.wording import LEVEL
from roitest.report.methods import methods_paragraph
from roitest.report.names import Names

DETAIL_BYTES = 30_000_000
"""What a report spends on pictures at full resolution. The least p-values come first."""

# They share one scope, and each uses only those before it.
_SCRIPTS = """dom study choices verdicts columns pictures strips zoom viewer notes wording
    overview volumes table main"""
_STYLES = "base overview tables viewer screens print"
_SHOWN = """slice lesion status pvalue log_pvalue adjusted_pvalue bh_pvalue holm_pvalue
    pvalue_given_region score control_patients naive_pvalue permutation_pvalue connected_pvalue
    simultaneous_pvalue unconditional_share statistic standard_error estimate confidence_interval
    region_size volume_mm3 centre_voxel centre_world dice seed search approximate"""


def study_report(
    store: Store, job: Job, samples: Sequence[Sample], cohort: Cohort
) -> Iterator[bytes]:
    previews = LazyList(samples, lambda sample: each.preview if (each := store.get(sample)) else "")
    partners = {source.name for sample in samples for _, source in sample.case.partners}
    return report_page(cohort, previews, methods_paragraph(job, cohort), partners)


def report_page(
    cohort: Cohort, previews: Sequence[str], methods: str, partners: Iterable[str] = ()
) -> Iterator[bytes]:
    """In pieces, so that the pictures are never all in memory.

    Args:
        previews: Each row's, as `drawing.previews.pictures` gives them.
        partners: The paths of masks and the like, which errors may name.
    """
    names = Names((row["image"] for row in cohort.rows), partners)
    before, after = _frame().split("<!-- data -->")
    yield before.encode()
    run = {"record": cohort.record, "methods": methods, "level": LEVEL}
    yield _data("run", names.in_settings(run))
    for row in cohort.rows:
        yield _data("row", _values(row) | _words(row, names))
    yield from _pictures(cohort.rows, previews)
    yield after.encode()


def _frame() -> str:
    def text_of(*path: str) -> str:
        return resources.files(__package__).joinpath(*path).read_text("utf-8")

    script = '"use strict";\n'
    script += "\n".join(text_of("scripts", f"{name}.js") for name in _SCRIPTS.split())
    style = (
        f":root {{ --yes: {SIGNIFICANT}; --no: {NOT_SIGNIFICANT}; --undecided: {UNDECIDED}; }}\n"
    )
    style += "\n".join(text_of("styles", f"{name}.css") for name in _STYLES.split())
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    return Template(text_of("page.html")).substitute(style=style, script=script, digest=digest)


def _values(row: Row) -> Row:
    values = {name: row[name] for name in _SHOWN.split() if row.get(name) is not None}
    return values | ({"lesions": list(map(_values, row["lesions"]))} if "lesions" in row else {})


def _words(row: Row, names: Names) -> Row:
    noises = dict.fromkeys(each.get("noise") for each in (row, *row.get("lesions", ())))
    notes = [*row.get("notes", ()), *(f"Noise model: {noise}" for noise in noises if noise)]
    words = {"image": names.of_scan(row["image"]), "notes": list(map(names.in_message, notes))}
    if "error" in row:
        words["error"] = names.in_message(row["error"].removeprefix(f"{row['image']}: "))
    return words


def _pictures(rows: Sequence[Row], previews: Sequence[str]) -> Iterator[bytes]:
    """As text, so that the browser parses a picture only when it is shown."""

    def log_pvalue(index: int) -> float:
        row = rows[index]
        return math.inf if row["pvalue"] is None else row.get("log_pvalue") or 0.0

    bytes_left = DETAIL_BYTES
    for index in sorted(range(len(rows)), key=log_pvalue):
        small, _, detail = previews[index].partition("\n")
        bytes_left -= len(detail)
        for name, svg in (("small", small), ("detail", detail if bytes_left >= 0 else "")):
            if svg:
                yield f'<script type="text/plain" id="{name}-{index}">{svg}</script>\n'.encode()


def _data(name: str, value: Any) -> bytes:
    text = json.dumps(value, separators=(",", ":")).replace("<", "\\u003c")
    return f'<script type="application/json" class="{name}">{text}</script>\n'.encode()
