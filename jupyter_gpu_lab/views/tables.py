"""Tables for a notebook and for a terminal."""

import io
import shutil
import time
from collections.abc import Sequence
from html import escape

from ..jobs.reports.records import Summary
from ..resources import format_duration, format_size
from .wording import explanation, one_line, state_words

_MAX_NOTE = 160
_SHORT_CELL = 24  # one with fewer characters is never wrapped


def table_text(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, pad_edge=False)
    for number, title in enumerate(header):
        table.add_column(title, no_wrap=number == 0, overflow="fold")
    for row in rows:
        table.add_row(*(Text(one_line(cell)) for cell in row))
    width = max(shutil.get_terminal_size((240, 0)).columns, 100)
    text = io.StringIO()
    Console(file=text, width=width, force_jupyter=False, color_system=None).print(table)
    return "\n".join(line.rstrip() for line in text.getvalue().splitlines())


def table_html(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """With no `thead` or `th`, which nbconvert's sanitizer would print as text."""

    def cell(text: str, is_header: bool) -> str:
        wrapping = ";white-space:nowrap" if len(text) < _SHORT_CELL else ""
        style = f'style="text-align:left{wrapping}"'
        if is_header:
            return f'<td role="columnheader" {style}><b>{escape(text)}</b></td>'
        return f"<td {style}>{escape(text)}</td>"

    def line(texts: Sequence[str], is_header: bool = False) -> str:
        return "<tr>" + "".join(cell(text, is_header) for text in texts) + "</tr>"

    lines = line(header, is_header=True) + "".join(map(line, rows))
    return f'<table class="tex2jax_ignore mathjax_ignore">{lines}</table>'


def _shortened(note: str) -> str:
    return note if len(note) <= _MAX_NOTE else f"{note[: _MAX_NOTE - 1]}…"


def job_table(jobs: Sequence[Summary]) -> tuple[list[str], list[list[str]]]:
    header = ["Job", "Slurm", "Name", "State", "Resources", "Submitted", "Ran", "Size", "Note"]
    return header, [
        [
            job["id"],
            job["slurm_id"] or "",
            job["name"],
            state_words(job),
            job["resources"],
            time.strftime("%b %d %H:%M", time.localtime(job["created"])) if job["created"] else "",
            "" if job["seconds"] is None else format_duration(job["seconds"]),
            "" if job["size"] is None else format_size(job["size"]),
            _shortened(" ".join(explanation({**job, "copy": ""}))),
        ]
        for job in jobs
    ]
