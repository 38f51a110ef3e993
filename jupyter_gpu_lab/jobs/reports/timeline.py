"""How many of a user's jobs were running and waiting over time. Their folders say."""

import math
import time
from bisect import bisect_left, bisect_right
from itertools import accumulate, pairwise
from pathlib import Path
from typing import NamedTuple

from ...config import GpuLab
from ...debug import suppress
from ...errors import GpulabError, OptionError
from ...store.home import Home
from ...store.metrics import latest_readings
from ...store.records import State
from ..stored import StoredJob
from ..verdict import Status
from .records import Timeline

SPANS = {"hour": 3600, "day": 86400, "week": 7 * 86400, "month": 30 * 86400}
POINTS = 120


class _Period(NamedTuple):
    """A time that one task spent pending or running."""

    state: State
    start: float
    end: float


_of_ended_jobs: dict[Path, list[_Period]] = {}  # by folder


def timeline(settings: GpuLab, span: str) -> Timeline:
    """The most at once in each slice of the span, so that a short job still shows."""
    if span not in SPANS:
        raise OptionError(f"span must be one of {', '.join(SPANS)}.")
    home = Home(settings.home_path)
    periods: list[_Period] = []
    for folder in map(home.folder, home.ids()):
        with suppress(GpulabError, OSError):
            periods += _periods(StoredJob(folder, settings))
    now = time.time()
    edges = [now - SPANS[span] * (1 - n / POINTS) for n in range(POINTS + 1)]

    def most(state: State) -> list[int]:
        return peaks([(each.start, each.end) for each in periods if each.state is state], edges)

    return {"time": edges[1:], "running": most(State.RUNNING), "pending": most(State.PENDING)}


def peaks(periods: list[tuple[float, float]], edges: list[float]) -> list[int]:
    """For each slice between two edges, the most periods that overlap at any moment of it.

    Each start adds one to a running count, and each end takes one off. At one moment ends sort
    first, so a period that begins just as another ends does not count as beside it.
    """
    events = []
    for start, end in periods:
        if end > start:
            events += [(start, 1), (end, -1)]
    events.sort()
    times = [moment for moment, _ in events]
    counts = [0, *accumulate(change for _, change in events)]  # counts[n] is that after n events
    return [
        max(counts[bisect_right(times, start) : bisect_left(times, end) + 1])
        for start, end in pairwise(edges)
    ]


def _periods(job: StoredJob) -> list[_Period]:
    if job.folder.path in _of_ended_jobs:
        return _of_ended_jobs[job.folder.path]
    periods = []
    statuses = job.statuses()
    for task in job.spec.queued_tasks:
        status = statuses[task]
        end = end_of(job, task, status) if status.state.is_final else math.inf
        start = status.started or end
        periods.append(_Period(State.PENDING, job.spec.created, start))
        periods.append(_Period(State.RUNNING, start, end))
    if all(status.state.is_final for status in statuses.values()):
        _of_ended_jobs[job.folder.path] = periods
    return periods


def end_of(job: StoredJob, index: int, status: Status) -> float:
    """When a task ended. One that was killed, or never started, has only its last sign of life."""
    if status.ended:
        return status.ended
    task = job.folder.task(index)
    attempt = task.latest()
    if attempt and status.started:
        return max([status.started, *(node["time"] for node in latest_readings(attempt).values())])
    marks = [job.folder.path / "cancel", job.folder.path / f"cancel-{index}", task.final]
    return min((mark.stat().st_mtime for mark in marks if mark.exists()), default=job.spec.created)
