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
    def cell(tag: str, text: str) -> str:
        wrapping = ";white-space:nowrap" if len(text) < _SHORT_CELL else ""
        return f'<{tag} style="text-align:left{wrapping}">{escape(text)}</{tag}>'

    def line(tag: str, texts: Sequence[str]) -> str:
        return "<tr>" + "".join(cell(tag, text) for text in texts) + "</tr>"

    body = "".join(line("td", row) for row in rows)
    return (
        f'<table class="tex2jax_ignore mathjax_ignore"><thead>{line("th", header)}</thead>'
        f"<tbody>{body}</tbody></table>"
    )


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
            _shortened(explanation(job)),
        ]
        for job in jobs
    ]
