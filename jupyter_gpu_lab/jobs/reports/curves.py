"""Curves laid out as charts. Lab's `card/curves.tsx` and `views.curves` only paint them."""

import math
import time
from pathlib import Path
from typing import Any, TypedDict

from ...errors import GpulabError
from ...store import nfs
from ...store.curves.curve import Curve
from ...store.curves.goals import goal_of, summary_of
from ...store.curves.reading import read_curves
from ...store.records import State
from ...store.trials import best_task
from ..stored import StoredJob
from .axes import Axis, Tick
from .records import Summary

SIDE = 1000  # of the square in which a line's path is given
CHART_POINTS = 240  # of one line
MAX_CHARTS = 24
MAX_LINES = 12  # of one chart
_REMOTE_SECONDS = 4  # between two readings of a running job on a file server
_REMOTE_SECONDS_WITH_NONE = 15  # most jobs never have a curve
_REMEMBERED = 200


class Line(TypedDict):
    label: str  # of its run
    path: str  # SVG's. A value that is not finite leaves a gap, as does a step that goes back
    dots: str  # a path of the points that have no neighbour
    points: list[tuple[int, str, str]]  # each one's x in the path, its step and its value
    last: str
    summary: str  # such as "best 0.1", or with no known goal "min 0 · max 4"


class CurveChart(TypedDict):
    name: str
    lines: list[Line]
    x_ticks: list[Tick]
    y_ticks: list[Tick]
    is_log: bool


class Charts(TypedDict):
    charts: list[CurveChart]
    labels: list[str]  # of the runs that have a line, in the order of their colours
    note: str  # on what is left out


_recent: dict[tuple[Path, int | None], tuple[float, Charts | None]] = {}  # with when they were read


def card_charts(job: StoredJob, facts: Summary) -> Charts | None:
    """What a job's card shows: its curves, its latest tasks', or those of its live workers."""
    if not facts["kind"]:
        return None
    if State(facts["state"]).is_final or not nfs.is_remote(job.folder.home):
        return _read_charts(job, facts)
    key = (job.folder.path, job.task)
    read_at, charts = _recent.get(key, (-math.inf, None))
    pause = _REMOTE_SECONDS if charts else _REMOTE_SECONDS_WITH_NONE
    if facts["state"] != State.PENDING and time.monotonic() > read_at + pause:
        if len(_recent) > _REMEMBERED:
            _recent.clear()
        charts = _read_charts(job, facts)
        _recent[key] = time.monotonic(), charts
    return charts


def _read_charts(job: StoredJob, facts: Summary) -> Charts | None:
    try:
        if facts["kind"] == "allocation":
            if not facts["workers"]:
                return None
            job = StoredJob(job.folder.sibling(facts["workers"]["id"]), job.settings)
        charts = _of_sweep(job) if job.is_whole_sweep else charts_of({job.id: job})
    except GpulabError as error:  # the rest of the card is still of use
        return Charts(charts=[], labels=[], note=str(error))
    return charts if charts["charts"] else None


def _of_sweep(job: StoredJob) -> Charts:
    """Tasks begin in their order, so the last that have begun include those that are running."""
    begun = sorted(job.folder.begun_tasks())
    best = best_task(job.folder) if job.spec.search else None
    labels = {} if best is None else {best: f"Task {best} (best)"}
    others = [task for task in begun if task != best][len(labels) - MAX_LINES :]
    labels |= {task: f"Task {task}" for task in others}
    charts = charts_of({label: job.at(task) for task, label in labels.items()})
    if len(begun) > MAX_LINES:
        which = "the latest" if best is None else "the best and the latest"
        note = f"The charts show {which} of {len(begun):,} tasks. {charts['note']}"
        charts["note"] = note.strip()
    return charts


def charts_of(runs: dict[str, StoredJob]) -> Charts:
    """A chart for each name, with these jobs or tasks overlaid. They are given by their labels."""
    found: dict[str, dict[str, Curve]] = {}
    notes = []
    for label, job in runs.items():
        curves = read_curves(job.folder, job.tasks[0])
        if curves and len(found) == MAX_LINES:
            notes.append(f"The charts show the first {MAX_LINES} runs that have curves.")
            break
        if curves:
            found[label] = curves
    names = list(dict.fromkeys(name for curves in found.values() for name in curves))
    if len(names) > MAX_CHARTS:
        notes.append(f"The first {MAX_CHARTS} of {len(names)} curves are shown.")
    searches = {label: runs[label].spec.search for label in found}
    charts = [
        chart_of(name, {run: each[name] for run, each in found.items() if name in each}, searches)
        for name in names[:MAX_CHARTS]
    ]
    return Charts(charts=charts, labels=list(found), note=" ".join(notes))


def chart_of(name: str, curves: dict[str, Curve], searches: dict[str, Any]) -> CurveChart:
    """`searches` has the search of each run that is a trial, by label."""
    curves = {label: curve.thinned(CHART_POINTS) for label, curve in curves.items()}
    steps = [step for curve in curves.values() for step in curve.steps]
    values = [value for each in curves.values() for value in each.values if math.isfinite(value)]
    rises = any(goal_of(name, searches.get(label)) == "max" for label in curves)
    x, y = Axis.over(steps), Axis.over(values, may_be_log=not rises)
    return CurveChart(
        name=name,
        lines=[
            _line(label, curve, summary_of(name, curve, searches.get(label)), x, y)
            for label, curve in curves.items()
        ],
        x_ticks=x.ticks(whole=all(step.is_integer() for step in steps)),
        y_ticks=y.ticks() if values else [],
        is_log=y.is_log,
    )


def _line(label: str, curve: Curve, summary: dict[str, float], x: Axis, y: Axis) -> Line:
    pieces: list[list[str]] = [[]]
    points, previous = [], -math.inf
    for step, value in curve:
        across = round(x.place(step) * SIDE)
        points.append((across, f"{step:.10g}", f"{value:.5g}"))
        if step < previous or not math.isfinite(value):
            pieces.append([])
        if math.isfinite(value):
            pieces[-1].append(f"{across} {round((1 - y.place(value)) * SIDE)}")
        previous = step
    return Line(
        label=label,
        path="".join("M" + "L".join(piece) for piece in pieces if len(set(piece)) > 1),
        dots="".join(f"M{piece[0]}h0.01" for piece in pieces if len(set(piece)) == 1),
        points=points,
        last=f"{summary.pop('last'):.4g}",
        summary=" · ".join(f"{word} {value:.4g}" for word, value in summary.items()),
    )
