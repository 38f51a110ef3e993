"""The card under a submitted cell. It holds a job's id, never a path."""

import time
from html import escape
from typing import Any, TypedDict

from ..jobs.reports.outputs import output_tail, without_redrawn
from ..jobs.reports.records import Summary
from ..jobs.reports.summary import closing_advice, summary
from ..jobs.stored import StoredJob
from ..store.outputs import Output, as_text
from ..store.records import State
from .wording import COLOURS, FAILURE_COLOUR, details, explanation, state_words, status_text

MIME = "application/vnd.gpulab.job+json"
VERSION = 1  # of what a notebook keeps under MIME; docs/lab.md describes it
MAX_TEXT, MAX_OUTPUTS = 8000, 12
_MUTED = "color:var(--jp-ui-font-color2,#777)"
_CODE = (
    "margin:4px 0 0;white-space:pre-wrap;background:none;font-size:var(--jp-code-font-size,13px)"
)


Bundle = dict[str, Any]  # a display's data, by MIME type


class SavedCard(TypedDict):
    """What a notebook keeps under MIME, from which the Lab extension draws a live card."""

    version: int
    id: str
    ended: bool
    output: bool  # whether the card shows the job's outputs, rather than the cell


class RecentOutputs:
    """The end of a job's outputs, as a notebook would be showing them."""

    def __init__(self) -> None:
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
        self.cut |= len(self.outputs) > MAX_OUTPUTS
        del self.outputs[:-MAX_OUTPUTS]

    def _add_text(self, output: Output) -> None:
        text = output["text"]
        if self.outputs and self.outputs[-1].get("name") == output["name"]:
            text = self.outputs.pop()["text"] + text
        text = without_redrawn(text).replace("\n\r", "\n").removeprefix("\r")
        self.cut |= len(text) > MAX_TEXT
        self.outputs.append({**output, "text": text[-MAX_TEXT:]})


def _output_html(output: Output) -> str:
    data = output.get("data", {})
    for mime in ("image/png", "image/jpeg"):
        if isinstance(data.get(mime), str):
            source, label = f"data:{mime};base64,{data[mime]}", data.get("text/plain", "")
            return f'<img style="max-width:100%" src="{escape(source)}" alt="{escape(label)}">'
    # Rich output is the user's own cell's, and is trusted as the notebook is.
    if markup := data.get("text/html") or data.get("image/svg+xml"):
        return f"<div>{markup}</div>"
    return f'<pre style="{_CODE}">{escape(as_text([output]).rstrip())}</pre>'


def is_over(facts: Summary) -> bool:
    return facts["kind"] is None or State(facts["state"]).is_final


def next_step(job: StoredJob, facts: Summary, name: str | None, pulled: bool) -> str:
    """What to type, where there are no buttons. `name` is the variable that holds the job."""
    if facts["kind"] is None:
        return ""
    if facts["kind"] == "allocation":
        return "" if is_over(facts) else "To let it go: %alloc release"
    if not is_over(facts):
        return f"To stop it: {name}.cancel()" if name else f"To stop it: %jobs cancel {job.id}"
    if job.is_whole_sweep:
        handle = name or f"jupyter_gpu_lab.get_job({job.id!r})"
        return f"Its results: {handle}.table()"
    has_results = facts["state"] == "completed" and facts["kind"] == "cell" and facts["has_data"]
    if has_results and not pulled:
        command = f"{name}.pull()" if name else f"%jobs pull {job.id}"
        return f"To load its results: {command}"
    return ""


def current_card(job: StoredJob, with_output: bool) -> Bundle:
    """For a notebook whose kernel is no longer there to redraw it."""
    facts = summary(job)
    facts["advice"] = closing_advice(job, facts)
    if not with_output:
        return card(facts, drawn=time.time())
    recent = RecentOutputs()
    if facts["kind"]:
        recent.read(job)
    return card(facts, next_step(job, facts, None, pulled=False), recent, time.time())


def card(
    job: Summary,
    hint: str = "",
    recent: RecentOutputs | None = None,
    drawn: float | None = None,
) -> Bundle:
    """A display bundle, from a job's summary. Without `recent`, the outputs are the cell's own."""
    # A saved notebook may be read long after, and must not claim that the job still runs.
    dated = drawn and not is_over(job)
    when = [time.strftime("as of %Y-%m-%d %H:%M %Z", time.localtime(drawn))] if dated else []
    colour = FAILURE_COLOUR if job["never"] else COLOURS.get(job["state"], FAILURE_COLOUR)
    outputs = recent.outputs if recent else []
    cut = f"Earlier output: %jobs logs {job['id']}" if recent and recent.cut else ""
    lines = [
        f'<b style="color:{colour}">{escape(state_words(job).capitalize())}</b> '
        f"<b>{escape(job['name'])}</b> "
        f'<span style="{_MUTED}">{escape(" · ".join([job["id"], *details(job), *when]))}</span>',
        escape(explanation(job)),
        *(f'<span style="{_MUTED}">{escape(text)}</span>' for text in (hint, cut) if text),
        *map(_output_html, outputs),
    ]
    body = "".join(f"<div>{line}</div>" for line in lines if line)
    style = f"border-left:3px solid {colour};padding:2px 10px;overflow-wrap:anywhere"
    text = "\n".join(filter(None, [status_text(job), hint, cut, as_text(outputs).rstrip()]))
    # The classes keep MathJax away from the dollar signs in users' text.
    html = f'<div class="tex2jax_ignore mathjax_ignore" style="{style}">{body}</div>'
    saved = SavedCard(version=VERSION, id=job["id"], ended=is_over(job), output=bool(recent))
    return {MIME: saved, "text/html": html, "text/plain": text}
