"""Has the server's exports show each card's outputs as an ordinary cell's.

The Lab extension saves the last few so when a job ends. An export has all that the live card shows,
also of a job that still runs, and of a card that another front end or an older release saved.
"""

import re
from html import unescape
from typing import Any

from traitlets.config import Config

from ..debug import suppress
from ..errors import GpulabError
from ..store.outputs import Output
from ..views.card import MIME, VERSION, RecentOutputs, without_refused_tags
from ..views.saved import OUTPUT_MIME, as_saved, saved_outputs
from .base import job_at

_MAX_TEXT, _MAX_OUTPUTS = 50_000, 100  # what a live card is sure to show
# As `views.card` writes one, and as older releases did.
_PICTURE = re.compile(
    r'<img style="max-width:100%" src="data:(image/\w+);base64,([^"]*)" alt="([^"]*)">'
)


def expand_cards_in_exports(config: Config) -> None:
    """First among the preprocessors, since one of them writes the pictures to files."""
    config.Exporter.default_preprocessors.insert(0, f"{__name__}.{expand_cards.__name__}")


def expand_cards(notebook: Any, resources: Any) -> tuple[Any, Any]:
    """An nbconvert preprocessor."""
    from nbformat import from_dict

    for cell in notebook.cells:
        if cell.get("outputs"):
            cell.outputs = from_dict(_expanded(cell.outputs))
    return notebook, resources


def _expanded(outputs: list[Output]) -> list[Output]:
    expanded: list[Output] = []
    renewed = []  # the marks of the saved outputs whose place newer ones have taken
    for output in outputs:
        data = output.get("data", {})
        if data.get(OUTPUT_MIME) in renewed:
            continue
        card = data.get(MIME)
        present = _as_it_stands(card) if _shows_outputs(card) else None
        if card and present:
            renewed.append({"id": card["id"]})
        expanded += present or _with_pictures_apart(output)
    return expanded


def _shows_outputs(card: object) -> bool:
    return isinstance(card, dict) and card.get("version") == VERSION and bool(card.get("output"))


def _as_it_stands(card: Any) -> list[Output] | None:
    """None if this server does not have the job, or cannot read it."""
    with suppress(GpulabError, OSError):
        job = job_at(str(card.get("id")))
        if job.id == card["id"] and job.spec:
            return saved_outputs(job, RecentOutputs(_MAX_TEXT, _MAX_OUTPUTS))
    return None


def _with_pictures_apart(output: Output) -> list[Output]:
    """Of a card that only the notebook has. Any other output stays as it is."""
    data = output.get("data", {})
    card, html = data.get(MIME), data.get("text/html")
    if not isinstance(card, dict) or not isinstance(html, str):
        return [output]
    pictures: list[Output] = [
        {"output_type": "display_data", "data": {mime: content, "text/plain": unescape(label)}}
        for mime, content, label in _PICTURE.findall(html)
    ]
    rest = without_refused_tags(data | {"text/html": _PICTURE.sub("", html)})
    return [{**output, "data": rest}, *(as_saved(str(card.get("id")), each) for each in pictures)]
