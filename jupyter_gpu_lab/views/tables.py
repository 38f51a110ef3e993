"""Tables for a notebook and for a terminal."""

import io
import shutil
import time
from collections.abc import Sequence
from html import escape
from typing import Any

from ..resources import format_duration, format_size
from .wording import explanation, one_line, state_words

_MAX_NOTE = 160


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
    Console(
        file=(text := io.StringIO()), width=width, force_jupyter=False, color_system=None
    ).print(table)
    return "\n".join(line.rstrip() for line in text.getvalue().splitlines())


def table_html(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    def line(tag: str, cells: Sequence[str]) -> str:
        styles = [f"text-align:left{';white-space:nowrap' * (len(cell) < 24)}" for cell in cells]
        pairs = zip(styles, map(escape, cells), strict=True)
        return "<tr>" + "".join(f'<{tag} style="{s}">{text}</{tag}>' for s, text in pairs) + "</tr>"

    body = "".join(line("td", row) for row in rows)
    return (
        f'<table class="tex2jax_ignore mathjax_ignore"><thead>{line("th", header)}</thead>'
        f"<tbody>{body}</tbody></table>"
    )


def job_table(jobs: Sequence[dict[str, Any]]) -> tuple[list[str], list[list[str]]]:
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
            note if len(note := explanation(job)) <= _MAX_NOTE else f"{note[: _MAX_NOTE - 1]}…",
        ]
        for job in jobs
    ]
