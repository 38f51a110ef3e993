"""How runs differ, for a notebook and for a terminal."""

from collections.abc import Iterator
from html import escape
from typing import Any

from ..jobs.runs.records import CodeChange, Comparison
from ..resources import format_duration
from .curves import charts_html, charts_text
from .tables import table_html, table_text

MAX_ROWS = 100  # of one section
_NONE = "–"
_SAME = "Their scalar inputs, code and packages do not differ. Secrets are not compared."
# Translucent, so that they suit both themes.
_BACKGROUNDS = {"+": "rgba(46,160,67,.2)", "-": "rgba(248,81,73,.2)"}

_Table = tuple[list[str], list[list[str]]]


def _texts(values: list[Any]) -> list[str]:
    """Rounded, and without quotes, unless different values would then look alike."""
    short = [f"{each:.6g}" if isinstance(each, float) else str(each) for each in values]
    exact = list(map(repr, values))
    texts = short if len(set(short)) == len(set(exact)) and all(short) else exact
    return [_NONE if value is None else text for value, text in zip(values, texts, strict=True)]


def _table(comparison: Comparison) -> _Table:
    runs = comparison["runs"]
    facts = {
        "name": [run["name"] for run in runs],
        "state": [run["state"] for run in runs],
        "ran": [format_duration(run["seconds"]) if run["seconds"] else _NONE for run in runs],
        "tags": [", ".join(run["tags"]) or _NONE for run in runs],
        "note": [run["note"] or _NONE for run in runs],
    }
    rows = [["", name, *texts] for name, texts in facts.items() if len(set(texts)) > 1]
    sections = {
        "Inputs": comparison["inputs"],
        "Results": comparison["results"],
        "Set-up": comparison["setup"],
        "Packages": comparison["packages"],
    }
    for title, section in sections.items():
        for number, (name, values) in enumerate(list(section.items())[:MAX_ROWS]):
            rows.append(["" if number else title, name, *_texts(values)])
        if len(section) > MAX_ROWS:
            rows.append(["", f"and {len(section) - MAX_ROWS:,} more", *[""] * len(runs)])
    return ["", "", *(run["id"] for run in runs)], rows


def _remarks(comparison: Comparison) -> list[str]:
    differs = comparison["inputs"] or comparison["code"] or comparison["packages"]
    if differs or comparison["remarks"]:
        return comparison["remarks"]
    return [_SAME]


def _title(change: CodeChange) -> str:
    return f"{change['title']}: from {change['base']} (-) to {change['other']} (+)"


def comparison_text(comparison: Comparison) -> str:
    header, rows = _table(comparison)
    parts = [table_text(header, rows) if rows else ""]
    for change in comparison["code"]:
        shown = (
            char if char.isprintable() or char in "\n\t" else "\ufffd" for char in change["diff"]
        )
        parts.append(f"{_title(change)}\n{''.join(shown)}")
    parts += [charts_text(comparison["curves"]), "\n".join(_remarks(comparison))]
    return "\n\n".join(filter(None, parts))


def _diff_lines(diff: str) -> Iterator[str]:
    for line in diff.split("\n"):
        colour = _BACKGROUNDS.get(line[:1])
        style = f"background-color:{colour}" if colour else "opacity:.6" if line[:1] == "@" else ""
        yield f'<span style="display:block;{style}">{escape(line)}</span>'


def comparison_html(comparison: Comparison) -> str:
    header, rows = _table(comparison)
    parts = [table_html(header, rows) if rows else ""]
    for change in comparison["code"]:
        parts.append(f'<p style="margin:.8em 0 .2em"><b>{escape(_title(change))}</b></p>')
        parts.append(f'<pre style="margin:0">{"".join(_diff_lines(change["diff"]))}</pre>')
    parts.append(charts_html(comparison["curves"]))
    parts += [f"<p>{escape(remark)}</p>" for remark in _remarks(comparison)]
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'
