"""Curves as a chart takes them: `drawCurves` in `views/static/curves.js`."""

import math
from typing import TypedDict

from ...store.curves.curve import Curve
from ...store.curves.reading import read_curves
from ..stored import StoredJob

CHART_POINTS = 300  # of one line
MAX_CHARTS = 24
MAX_LINES = 12  # of one chart


class Line(TypedDict):
    label: str  # of its run
    steps: list[float]
    values: list[float | None]  # None where it is not finite, which JSON cannot say
    last: str
    best: str


class CurveChart(TypedDict):
    name: str
    lines: list[Line]


class Charts(TypedDict):
    charts: list[CurveChart]
    labels: list[str]  # of the runs that have a line, in the order of their colours
    note: str  # on what is left out


def charts_of(runs: dict[str, StoredJob]) -> Charts:
    """A chart for each name, with these jobs or tasks overlaid. They are given by their labels."""
    found: dict[str, dict[str, Curve]] = {}
    note = ""
    for label, job in runs.items():
        if len(found) == MAX_LINES:
            note = f"The charts show the first {MAX_LINES} runs that have curves. "
            break
        if curves := read_curves(job.folder, job.tasks[0]):
            found[label] = curves
    names = list(dict.fromkeys(name for curves in found.values() for name in curves))
    if len(names) > MAX_CHARTS:
        note += f"{MAX_CHARTS} of {len(names)} curves are shown."
    charts = [
        CurveChart(
            name=name,
            lines=[_line(label, name, each[name]) for label, each in found.items() if name in each],
        )
        for name in names[:MAX_CHARTS]
    ]
    return {"charts": charts, "labels": list(found), "note": note.strip()}


def _line(label: str, name: str, curve: Curve) -> Line:
    thinned = curve.thinned(CHART_POINTS)
    return {
        "label": label,
        "steps": list(thinned.steps),
        "values": [value if math.isfinite(value) else None for value in thinned.values],
        "last": f"{curve.last:.4g}",
        "best": f"{curve.best(name):.4g}",
    }
