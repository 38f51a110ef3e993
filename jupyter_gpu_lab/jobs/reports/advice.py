"""What a job is using, what it used, and what that suggests."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ...gpus.history import IDLE_PERCENT, halved
from ...gpus.readings import GpuUsage, HistoryRow, NodeReadings, Usage, usage_in
from ...resources import count_of, format_duration, format_size
from ...store import nfs
from ...store.folder import Attempt
from ...store.metrics import history_rows, latest_readings
from ...store.records import Spec, State
from ..stored import StoredJob
from ..verdict import Status, overall
from .records import Advice, Chart, GpuView, NodeView, Series

IDLE_SECONDS = 600
CHART_POINTS = 240
_STALE_SECONDS = 30
_ENOUGH_SAMPLES = 8  # fewer support no remark
_LOW_PERCENT = 20
_MAX_TASKS_SHOWN = 32


class _Utilisation(NamedTuple):
    """One GPU's utilisation over one attempt, in percent."""

    mean: float
    peak: float | None
    samples: int


def chart_of(rows: list[HistoryRow], gpus: int) -> Chart:
    """A history by column, thinned to what a chart can show."""
    while len(rows) > CHART_POINTS:
        rows = halved(rows)
    means = [usage_in(row["mean"]) for row in rows]
    peaks = [usage_in(row["max"]) for row in rows]

    def of_gpu(gpu: int) -> dict[str, Series]:
        its_means = [usage.gpus[gpu] for usage in means]
        its_peaks = [usage.gpus[gpu] for usage in peaks]
        return {name: _series(its_means, its_peaks, name) for name in GpuUsage._fields}

    return {
        "time": [round(row["time"], 1) for row in rows],
        "cpu": _series(means, peaks, "cpu"),
        "ram": _series(means, peaks, "ram"),
        "gpus": [of_gpu(gpu) for gpu in range(gpus)],
    }


def _series(
    means: Sequence[Usage | GpuUsage], peaks: Sequence[Usage | GpuUsage], name: str
) -> Series:
    return {
        "mean": [_short(getattr(usage, name)) for usage in means],
        "max": [_short(getattr(usage, name)) for usage in peaks],
    }


def _short(value: float | None) -> float | None:
    return None if value is None else round(value, 1)


def node_view(latest: NodeReadings, rows: list[HistoryRow] | None, age: float = 0) -> NodeView:
    """A node's latest readings, which are `age` seconds old, and its history if that is given."""
    view: NodeView = {
        "node": latest["node"],
        "time": latest["time"],
        "cpu": latest["cpu"],
        "ram": latest["ram"],
        "gpus": latest["gpus"],
        "problem": latest["problem"],
        "stale": age > _STALE_SECONDS,
    }
    if rows is not None:
        unfinished = [latest["open"]] if latest["open"] else []
        view["history"] = chart_of(rows + unfinished, len(latest["gpus"]))
    return view


def metrics(job: StoredJob, with_history: bool = True) -> GpuView:
    statuses = job.statuses()
    status = overall(list(statuses.values()))
    return {
        "title": f"{job.spec.name} ({job.id})",
        "state": status.state.value,
        "asked": job.spec.resources.gpus * len(_running(statuses) or _tasks_shown(statuses)),
        "nodes": node_views(job, statuses, with_history),
        "advice": advice(job, status),
    }


def node_views(
    job: StoredJob, statuses: dict[int, Status], with_history: bool = True
) -> list[NodeView]:
    """The nodes of the latest attempt. For a sweep, those of its running tasks."""
    nodes = []
    for task in _tasks_shown(statuses):
        is_running = statuses[task].state is State.RUNNING
        nodes += _nodes_of(job, task, with_history, is_running)
    return nodes


def _running(statuses: dict[int, Status]) -> list[int]:
    return [task for task, status in statuses.items() if status.state is State.RUNNING]


def _tasks_shown(statuses: dict[int, Status]) -> list[int]:
    return (_running(statuses) or list(statuses))[:_MAX_TASKS_SHOWN]


def _nodes_of(job: StoredJob, task: int, with_history: bool, is_running: bool) -> list[NodeView]:
    attempt = job.folder.task(task).latest()
    if attempt is None:
        return []
    views = []
    for number, latest in latest_readings(attempt).items():
        rows = history_rows(attempt, number) if with_history else None
        age = nfs.age_of(attempt.path / f"latest-{number}.json") if is_running else 0
        view = node_view(latest, rows, age)
        if job.spec.sweep:
            view["task"] = task
        views.append(view)
    return views


def advice(job: StoredJob, status: Status) -> Advice:
    """What the job has used, over all its tasks, attempts and nodes."""
    nodes = []
    seconds = 0.0
    for task in job.tasks:
        for attempt in job.folder.task(task).attempts():
            readings = list(latest_readings(attempt).values())
            nodes += readings
            seconds += _seconds(attempt, readings)
    totals = [node["total"] for node in nodes]
    uses = [use for total in totals for use in _utilisations(total)]
    samples = sum(use.samples for use in uses)
    weighted = sum(use.mean * use.samples for use in uses)
    peaks = [usage_in(total["max"]) for total in totals]
    joules = [node["joules"] for node in nodes if node["joules"] is not None]
    found: Advice = {
        "gpu_hours": job.spec.resources.gpus * seconds / 3600,
        "mean_utilisation": weighted / samples if samples else None,
        "peak_gpu_memory": _most(gpu.memory for peak in peaks for gpu in peak.gpus),
        "peak_ram": _most(peak.ram for peak in peaks),
        "energy_wh": sum(joules) / 3600 if joules else None,
        "remarks": [],
    }
    if idle := idle_remark(job, status):
        found["remarks"] = [idle]
    elif status.state.is_final and any(total["samples"] >= _ENOUGH_SAMPLES for total in totals):
        found["remarks"] = _remarks(job.spec, status, found, uses)
    return found


def _utilisations(total: HistoryRow) -> list[_Utilisation]:
    """Of a node's GPUs, those that report their utilisation."""
    means = usage_in(total["mean"]).gpus
    peaks = usage_in(total["max"]).gpus
    return [
        _Utilisation(mean.utilisation, peak.utilisation, total["samples"])
        for mean, peak in zip(means, peaks, strict=True)
        if mean.utilisation is not None
    ]


def _most(values: Iterable[float | None]) -> float | None:
    return max((value for value in values if value is not None), default=None)


def _seconds(attempt: Attempt, nodes: list[NodeReadings]) -> float:
    """How long it ran: until its end, or else until its last reading."""
    start = attempt.start()
    if not start:
        return 0
    end = attempt.end()
    last_seen = _most(node["time"] for node in nodes) or start["time"]
    return max((end.time if end else last_seen) - start["time"], 0)


def _remarks(spec: Spec, status: Status, figures: Advice, uses: list[_Utilisation]) -> list[str]:
    remarks = []
    measured = [use.peak for use in uses if use.samples >= _ENOUGH_SAMPLES]
    unused = sum(peak == 0 for peak in measured)
    if unused and len(measured) == 1:
        remarks.append("The GPU was never used. Is the model on it?")
    elif unused:
        remarks.append(
            f"{unused} of {len(measured)} GPUs {'was' if unused == 1 else 'were'} never used."
        )
    elif measured and (figures["mean_utilisation"] or 0) < _LOW_PERCENT:
        remarks.append(
            "The GPUs were mostly waiting, perhaps for data: try more CPUs or larger batches."
        )
    asked = (spec.resources.memory_mb or 0) * 2**20
    peak = figures["peak_ram"]
    # A job that was cut short may not have reached its peak.
    if status.state is State.COMPLETED and peak and asked > max(4 * peak, peak + 2**31):
        remarks.append(f"Asked for {format_size(asked)} of memory, used {format_size(peak)}.")
    return remarks


def idle_remark(job: StoredJob, status: Status) -> str:
    """Empty unless the job is running, and all its GPUs have long been unused."""
    if status.state is not State.RUNNING or len(job.tasks) > 1:
        return ""
    attempt = job.folder.task(job.tasks[0]).latest()
    nodes = [n for n in latest_readings(attempt).values() if n["gpus"]] if attempt else []
    idle = min((node["time"] - node["busy_at"] for node in nodes), default=0)
    if idle < IDLE_SECONDS:
        return ""
    gpus = count_of(sum(len(node["gpus"]) for node in nodes), "GPU")
    return f"Its {gpus} stayed under {IDLE_PERCENT}% use for the last {format_duration(idle)}."
