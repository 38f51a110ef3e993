"""The card under a submitted cell. It holds a job's id, never a path."""

import re
from html import escape
from typing import Any

from ..store.outputs import Output, as_text
from .wording import COLOURS, FAILURE_COLOUR, details, explanation, state_words, status_text

MAX_TEXT, MAX_OUTPUTS = 8000, 12
_MUTED = "color:var(--jp-ui-font-color2,#777)"
_CODE = (
    "margin:4px 0 0;white-space:pre-wrap;background:none;font-size:var(--jp-code-font-size,13px)"
)


class RecentOutputs:
    """The end of a job's outputs, as a notebook would be showing them."""

    def __init__(self) -> None:
        self.outputs: list[Output] = []
        self.cut = self._clear_next = False

    def add(self, output: Output) -> None:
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
            joins = self.outputs and self.outputs[-1].get("name") == output["name"]
            text = (self.outputs.pop()["text"] if joins else "") + output["text"]
            self.cut |= len(text) > MAX_TEXT
            text = re.sub(r"[^\n]*\r(?=[^\n])", "", text[-MAX_TEXT:])  # a bar redraws its line
            self.outputs.append(output | {"text": text})
        elif kind != "clear_output":
            self.outputs.append(output)
        self.cut |= len(self.outputs) > MAX_OUTPUTS
        del self.outputs[:-MAX_OUTPUTS]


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


def card(
    job: dict[str, Any], hint: str = "", recent: RecentOutputs | None = None
) -> dict[str, str]:
    """A display bundle, from a job's summary."""
    colour = FAILURE_COLOUR if job["never"] else COLOURS.get(job["state"], FAILURE_COLOUR)
    outputs = recent.outputs if recent else []
    cut = f"Earlier output: %jobs logs {job['id']}" if recent and recent.cut else ""
    lines = [
        f'<b style="color:{colour}">{escape(state_words(job).capitalize())}</b> '
        f"<b>{escape(job['name'])}</b> "
        f'<span style="{_MUTED}">{escape(" · ".join([job["id"], *details(job)]))}</span>',
        escape(explanation(job)),
        *(f'<span style="{_MUTED}">{escape(text)}</span>' for text in (hint, cut) if text),
        *map(_output_html, outputs),
    ]
    body = "".join(f"<div>{line}</div>" for line in lines if line)
    style = f"border-left:3px solid {colour};padding:2px 10px;overflow-wrap:anywhere"
    text = "\n".join(filter(None, [status_text(job), hint, cut, as_text(outputs).rstrip()]))
    # The classes keep MathJax away from the dollar signs in users' text.
    html = f'<div class="tex2jax_ignore mathjax_ignore" style="{style}">{body}</div>'
    return {"text/html": html, "text/plain": text}
