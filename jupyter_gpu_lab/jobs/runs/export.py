"""Runs as CSV."""

import datetime
from collections.abc import Sequence
from typing import Any

from ...text import csv_text
from .records import Run, column_names, columns_of


def as_csv(runs: list[Run], columns: Sequence[str] | None = None) -> str:
    """Numbers keep all their digits, and a spreadsheet takes no text for a formula."""
    names = list(columns) if columns else column_names(runs)
    lines: list[list[Any]] = [list(names)]
    for run in runs:
        created = datetime.datetime.fromtimestamp(run["created"]).astimezone()
        row = columns_of(run)
        row |= {"created": created.isoformat(" ", "seconds"), "tags": ", ".join(run["tags"])}
        lines.append([row.get(name) for name in names])
    return csv_text(lines)
