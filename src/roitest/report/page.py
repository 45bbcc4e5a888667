"""report.html: one file that needs no network. Users' text reaches it only as JSON data."""

import base64
import hashlib
import json
from collections.abc import Iterable, Iterator
from importlib import resources
from string import Template
from typing import Any

from roitest.cohort.layout import LEVEL, Row
from roitest.cohort.table import Cohort
from roitest.drawing.views import NOT_SIGNIFICANT, SIGNIFICANT

_SHOWN = """image slice lesion status pvalue log_pvalue bh_pvalue holm_pvalue naive_pvalue statistic
    standard_error estimate confidence_interval region_size dice notes error"""


def report_page(cohort: Cohort, previews: Iterable[str], methods: str) -> Iterator[bytes]:
    """In pieces, so that the pictures are never all in memory."""
    page, style, script = (
        resources.files(__package__).joinpath(f"page.{suffix}").read_text("utf-8")
        for suffix in ("html", "css", "js")
    )
    script_digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    style += f":root {{ --yes: {SIGNIFICANT}; --no: {NOT_SIGNIFICANT}; }}"
    page = Template(page).substitute(style=style, script=script, script_digest=script_digest)
    before, after = page.split("<!-- data -->")
    yield before.encode()
    yield _data("run", {"record": cohort.record, "methods": methods, "level": LEVEL})
    for row, picture in zip(cohort.rows, previews, strict=True):
        yield _data("row", _shown(row))
        # As text, so that the browser parses a picture only when it is shown.
        yield f'<script type="text/plain" class="preview">{picture}</script>\n'.encode()
    yield after.encode()


def _shown(row: Row) -> Row:
    shown = {name: row[name] for name in _SHOWN.split() if row.get(name) not in (None, [])}
    return shown | ({"lesions": list(map(_shown, row["lesions"]))} if "lesions" in row else {})


def _data(name: str, value: Any) -> bytes:
    text = json.dumps(value, separators=(",", ":")).replace("<", "\\u003c")
    return f'<script type="application/json" class="{name}">{text}</script>\n'.encode()
