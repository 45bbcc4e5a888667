"""Keeps tables, in memory."""

from roitest.caching import RecentItems
from roitest.outlines.fields import Field
from roitest.outlines.tables import Table, build_table

_TABLES = RecentItems(256)


def table_of(field: Field, keep: bool) -> Table:
    return _TABLES.get((field.name, field.layers, field.grid), lambda: build_table(field))
