"""What an output folder holds."""

from typing import Any, TypeAlias

FORMAT_VERSION = 1
"""Of everything in the folder."""

DATABASE = "progress.sqlite"
MAP_FOLDERS = REGIONS, PVALUES = "regions", "pvalues"
"""They hold an image for each scan."""
TABLE, LINES, LESIONS = "results.csv", "results.jsonl", "lesions.csv"
RECORD, REPORT = "run.json", "report.html"

Row: TypeAlias = dict[str, Any]
"""One line of results.jsonl."""
