"""How many of a user's jobs were running and waiting over time. Their folders say."""

import math
import time
from bisect import bisect_left, bisect_right
from itertools import accumulate
from pathlib import Path
from typing import Any

from ...config import GpuLab
from ...debug import suppress
from ...errors import GpulabError, OptionError
from ...store.home import Home
from ...store.metrics import latest_readings
from ..stored import StoredJob
from ..verdict import Status

SPANS = {"hour": 3600, "day": 86400, "week": 7 * 86400, "month": 30 * 86400}
POINTS = 120

Period = tuple[str, float, float]  # a state, from when and until when
_settled: dict[Path, list[Period]] = {}


def timeline(settings: GpuLab, span: str) -> dict[str, Any]:
    """The most at once in each slice of the span, so that a short job still shows."""
    if span not in SPANS:
        raise OptionError(f"span must be one of {', '.join(SPANS)}.")
    home, periods = Home(settings.home_path), []
    for folder in map(home.folder, home.ids()):
        with suppress(GpulabError, OSError):
            periods += _periods(StoredJob(folder, settings))
    now = time.time()
    edges = [now - SPANS[span] * (1 - n / POINTS) for n in range(POINTS + 1)]
    return {"time": edges[1:]} | {
        state: peaks([period[1:] for period in periods if period[0] == state], edges)
        for state in ("running", "pending")
    }


def peaks(periods: list[tuple[float, float]], edges: list[float]) -> list[int]:
    events = sorted(
        event for start, end in periods if end > start for event in ((start, 1), (end, -1))
    )
    times = [moment for moment, _ in events]
    counts = [0, *accumulate(change for _, change in events)]
    return [
        max(counts[bisect_right(times, start) : bisect_left(times, end) + 1])
        for start, end in zip(edges, edges[1:], strict=False)
    ]


def _periods(job: StoredJob) -> list[Period]:
    if (path := job.folder.path) in _settled:
        return _settled[path]
    periods: list[Period] = []
    each, spec = job.statuses(), job.spec
    for task in spec.queued_tasks:
        status = each[task]
        end = end_of(job, task, status) if status.state.is_final else math.inf
        start = status.started or end
        periods += [("pending", spec.created, start), ("running", start, end)]
    if all(status.state.is_final for status in each.values()):
        _settled[path] = periods
    return periods


def end_of(job: StoredJob, index: int, status: Status) -> float:
    """One that was killed, or never started, left no end: take the last sign of life."""
    task = job.folder.task(index)
    if status.ended:
        return status.ended
    if (attempt := task.latest()) and status.started:
        return max([status.started, *(node["time"] for node in latest_readings(attempt).values())])
    marks = [job.folder.path / "cancel", job.folder.path / f"cancel-{index}", task.final]
    return min((m.stat().st_mtime for m in marks if m.exists()), default=job.spec.created)
