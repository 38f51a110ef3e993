"""The card under a submitted cell. It holds a job's id, never a path."""

import re
import time
from html import escape
from typing import TYPE_CHECKING, Any, NamedTuple, TypedDict

from ..jobs.reports.outputs import output_tail, without_redrawn
from ..jobs.reports.records import Summary
from ..jobs.reports.summary import closing_advice, summary
from ..jobs.reports.sweeps import sweep_table
from ..jobs.stored import StoredJob
from ..store.outputs import Output, as_text
from .hints import next_step
from .tables import table_html, table_text
from .wording import (
    COLOURS,
    FAILURE_COLOUR,
    details,
    explanation,
    is_over,
    state_words,
    status_text,
)

if TYPE_CHECKING:
    from ..jobs.reports.curves import Charts

MIME = "application/vnd.gpulab.job+json"
VERSION = 1  # of what a notebook keeps under MIME; docs/saved-cards.md describes it
MAX_TEXT, MAX_OUTPUTS = 8000, 12
MAX_ROWS = 200  # of a sweep
_MUTED = "color:var(--jp-ui-font-color2,var(--vscode-descriptionForeground,#777))"
_CODE = (
    "margin:4px 0 0;white-space:pre-wrap;background:none;font-size:var(--jp-code-font-size,13px)"
)

# A data frame's markup, in the few tags that nbconvert's sanitizer does not print as text.
_IN_PLAIN_TAGS = {
    r"<style[^>]*>.*?</style>|</?t(?:head|body)>": "",
    r"<th(\s[^>]*)?>(.*?)</th>": r"<td\1><b>\2</b></td>",
    r"<(/?)(?:p|small)>": r"<\1div>",
}

Bundle = dict[str, Any]  # a display's data, by MIME type


class SavedCard(TypedDict):
    """What a notebook keeps under MIME, from which the Lab extension draws a live card."""

    version: int
    id: str
    ended: bool
    output: bool  # whether the card shows the job's outputs, rather than the cell


class Table(NamedTuple):
    header: list[str]
    rows: list[list[str]]


class RecentOutputs:
    """The end of a job's outputs, as a notebook would be showing them."""

    def __init__(self, max_text: int = MAX_TEXT, max_outputs: int = MAX_OUTPUTS) -> None:
        self._max_text, self._max_outputs = max_text, max_outputs
        self.outputs: list[Output] = []
        self.cut = self._clear_next = False
        self._attempt = self._offset = 0

    def read(self, job: StoredJob) -> None:
        """Catch up with the first rank. A sweep has no outputs of its own."""
        more = len(job.tasks) == 1
        while more:
            piece = output_tail(job.at(job.tasks[0]), 0, self._attempt, self._offset)
            self._attempt, self._offset, more = piece["attempt"], piece["offset"], piece["more"]
            self.cut |= piece["cut"]
            for output in piece["outputs"]:
                self.add(output)

    def add(self, output: Output) -> None:
        """Do what a notebook does with an output: show it, update a display, or clear."""
        kind = output["output_type"]
        if kind == "update_display_data":
            for each in self.outputs:
                if each.get("transient") == output["transient"]:
                    each["data"] = output["data"]
            return
        if self._clear_next or (kind == "clear_output" and not output["wait"]):
            self.outputs, self.cut = [], False
        self._clear_next = kind == "clear_output" and output["wait"]
        if kind == "stream":
            self._add_text(output)
        elif kind != "clear_output":
            self.outputs.append(output)
        self.cut |= len(self.outputs) > self._max_outputs
        del self.outputs[: -self._max_outputs]

    def _add_text(self, output: Output) -> None:
        text = output["text"]
        if self.outputs and self.outputs[-1].get("name") == output["name"]:
            text = self.outputs.pop()["text"] + text
        text = without_redrawn(text).replace("\n\r", "\n").removeprefix("\r")
        self.cut |= len(text) > self._max_text
        self.outputs.append({**output, "text": text[-self._max_text :]})


def without_refused_tags(data: Bundle) -> Bundle:
    """A copy in which a data frame or a progress bar reads well in a sanitized export too."""
    data, html = dict(data), data.get("text/html")
    if not isinstance(html, str):
        return data
    if 'class="dataframe"' in html:
        for pattern, plain in _IN_PLAIN_TAGS.items():
            html = re.sub(pattern, plain, html, flags=re.S)
        data["text/html"] = html
    elif "<progress" in html and "text/plain" in data and MIME not in data:
        del data["text/html"]
    return data


def _output_html(output: Output) -> str:
    data = without_refused_tags(output.get("data", {}))
    for mime in ("image/png", "image/jpeg"):
        if isinstance(data.get(mime), str):
            source, label = f"data:{mime};base64,{data[mime]}", data.get("text/plain", "")
            return f'<img style="max-width:100%" src="{escape(source)}" alt="{escape(label)}">'
    # Rich output is the user's own cell's, and is trusted as the notebook is.
    if markup := data.get("text/html") or data.get("image/svg+xml"):
        return f"<div>{markup}</div>"
    return f'<pre style="{_CODE}">{escape(as_text([output]).rstrip())}</pre>'


def table_of(job: StoredJob, facts: Summary) -> Table | None:
    """Of a sweep, its first tasks."""
    if not facts["kind"] or not job.is_whole_sweep:
        return None
    table = sweep_table(job, count=MAX_ROWS)
    rows = [
        [str(row["task"]), row["state"].replace("_", " "), *row["cells"]] for row in table["rows"]
    ]
    if "best" in table and table["best"]["task"] < len(rows):
        rows[table["best"]["task"]][1] += ", best"
    return Table(["Task", "State", *table["columns"]], rows)


def curves_of(job: StoredJob, facts: Summary) -> "Charts | None":
    if facts["state"] == "pending":  # so a submit need not import the reader
        return None
    from ..jobs.reports.curves import card_charts

    return card_charts(job, facts)


def _curves_shown(curves: "Charts | None") -> tuple[str, str]:
    """As HTML, and as text."""
    if curves is None:
        return "", ""
    from .curves import CARD_CHARTS, charts_html, charts_text

    return charts_html(curves, CARD_CHARTS), charts_text(curves, CARD_CHARTS)


def current_card(job: StoredJob, with_output: bool) -> Bundle:
    """For a notebook whose kernel is no longer there to redraw it."""
    facts = summary(job)
    facts["advice"] = closing_advice(job, facts)
    table, curves = table_of(job, facts), curves_of(job, facts)
    if not with_output:
        return card(facts, drawn=time.time(), table=table, curves=curves)
    recent = RecentOutputs()
    if facts["kind"]:
        recent.read(job)
    hint = next_step(job, facts, None, pulled=False)
    return card(facts, hint, recent, time.time(), table, curves)


def card(
    job: Summary,
    hint: str = "",
    recent: RecentOutputs | None = None,
    drawn: float | None = None,
    table: Table | None = None,
    curves: "Charts | None" = None,
) -> Bundle:
    """A display bundle, from a job's summary. Without `recent`, the outputs are the cell's own."""
    # A saved notebook may be read long after, and must not claim that the job still runs.
    dated = drawn and not is_over(job)
    when = [time.strftime("as of %Y-%m-%d %H:%M %Z", time.localtime(drawn))] if dated else []
    colour = FAILURE_COLOUR if job["never"] else COLOURS.get(job["state"], FAILURE_COLOUR)
    outputs = recent.outputs if recent else []
    cut = f"Earlier output: %jobs logs {job['id']}" if recent and recent.cut else ""
    if table and job["tasks"] > len(table.rows):
        cut = f"The table shows the first {len(table.rows)} of {job['tasks']:,} tasks."
    notes = [*hint.splitlines(), cut]
    curves_html, curves_text = _curves_shown(curves)
    lines = [
        f'<b style="color:{colour}">{escape(state_words(job).capitalize())}</b> '
        f"<b>{escape(job['name'])}</b> "
        f'<span style="{_MUTED}">{escape(" · ".join([job["id"], *details(job), *when]))}</span>',
        *map(escape, explanation(job)),
        *(f'<span style="{_MUTED}">{escape(text)}</span>' for text in notes if text),
        table_html(*table) if table else "",
        curves_html,
        *map(_output_html, outputs),
    ]
    body = "".join(f"<div>{line}</div>" for line in lines if line)
    style = f"border-left:3px solid {colour};padding:2px 10px;overflow-wrap:anywhere"
    shown = table_text(*table) if table else as_text(outputs).rstrip()
    text = "\n".join(filter(None, [status_text(job), *notes, curves_text, shown]))
    # The classes keep MathJax away from the dollar signs in users' text.
    html = f'<div class="tex2jax_ignore mathjax_ignore" style="{style}">{body}</div>'
    saved = SavedCard(version=VERSION, id=job["id"], ended=is_over(job), output=bool(recent))
    return {MIME: saved, "text/html": html, "text/plain": text}
