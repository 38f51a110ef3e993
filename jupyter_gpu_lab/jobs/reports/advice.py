"""What a job is using, what it used, and what that suggests."""

import time
from collections.abc import Iterable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from ...debug import suppress
from ...gpus.history import halved
from ...gpus.idle import IDLE_PERCENT, IDLE_SECONDS, idle_seconds
from ...gpus.readings import GpuUsage, HistoryRow, NodeReadings, Usage, usage_in
from ...resources import count_of, first_few, format_duration, format_size
from ...store import nfs
from ...store.folder import Attempt, JobFolder, Task
from ...store.metrics import history_rows, latest_readings
from ...store.records import Spec, State
from ..stored import StoredJob
from ..verdict import Status, overall
from .records import Advice, Chart, GpuView, NodeView, Overall, Series

CHART_POINTS = 240
_STALE_SECONDS = 30
_ENOUGH_SAMPLES = 8  # fewer support no remark
_LOW_PERCENT = 20
_MAX_TASKS_SHOWN = 32
_MAX_NAMED = 5  # idle nodes or tasks, in a remark
_SWEEP_READINGS = 40  # how often a sweep's readings are looked at, in IDLE_SECONDS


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
    status = overall(list(statuses.values()), job.folder.may_lose_tasks)
    return {
        "title": f"{job.spec.name} ({job.id})",
        "state": status.state.value,
        "asked": job.spec.resources.gpus * len(_running(statuses) or _tasks_shown(statuses)),
        "nodes": node_views(job, statuses, with_history),
        "advice": advice(job, status),
        "shards": job.spec.resources.shards,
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
        if not is_running:
            view["overall"] = _overall(latest["total"])
        if job.spec.sweep:
            view["task"] = task
        views.append(view)
    return views


def _overall(total: HistoryRow) -> Overall:
    means, peaks = usage_in(total["mean"]), usage_in(total["max"])
    gpus = [
        peak._replace(utilisation=mean.utilisation)._asdict()
        for mean, peak in zip(means.gpus, peaks.gpus, strict=True)
    ]
    return {"cpu": means.cpu, "ram": peaks.ram, "gpus": gpus}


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


class _IdleNode(NamedTuple):
    name: str
    gpus: int
    seconds: float


def idle_remark(job: StoredJob, status: Status) -> str:
    """Empty unless the job is running, and all its GPUs on some node have long been unused."""
    tasks = idle_tasks(job, status)
    nodes = [node for each in tasks.values() for node in each]
    if not nodes:
        return ""
    count = sum(node.gpus for node in nodes)
    gpus = count_of(count, "GPU")
    if len(job.tasks) > 1:
        whose = f"{gpus} of {'task' if len(tasks) == 1 else 'tasks'} {_listed(tasks)}"
    elif count < job.spec.resources.gpus and job.spec.resources.nodes > len(nodes):
        whose = f"Its {gpus} on {_listed(node.name for node in nodes)}"
    else:
        whose = f"Its {gpus}"
    time_idle = format_duration(min(node.seconds for node in nodes))
    return f"{whose} stayed under {IDLE_PERCENT}% use for the last {time_idle}."


def _listed(items: Iterable[object]) -> str:
    return first_few(list(map(str, items)), _MAX_NAMED)


def idle_tasks(job: StoredJob, status: Status) -> dict[int, list[_IdleNode]]:
    """The running tasks that have idle nodes, each with those."""
    resources = job.spec.resources
    if status.state is not State.RUNNING or not (resources.gpus or resources.shards):
        return {}
    if len(job.tasks) == 1:
        nodes = _idle_nodes(job.folder.task(job.tasks[0]).latest())
        return {job.tasks[0]: nodes} if nodes else {}
    now = time.time()
    if now - (status.started or now) < IDLE_SECONDS:
        return {}
    return _idle_in_sweep(job.folder.path, now * _SWEEP_READINGS // IDLE_SECONDS)


@lru_cache(16)
def _idle_in_sweep(path: Path, _period: float) -> dict[int, list[_IdleNode]]:
    """Once in a period, since it reads the folder of every task."""
    folder = JobFolder(path)
    found = {task: _idle_nodes(_running_attempt(folder.task(task))) for task in folder.spec.tasks}
    return {task: nodes for task, nodes in found.items() if nodes}


def _running_attempt(task: Task) -> Attempt | None:
    """By the folder alone: a task that was killed has no end record, and no new readings."""
    attempt = task.latest()
    names = attempt.names() if attempt else []
    if attempt is None or "end.json" in names or "latest-0.json" not in names:
        return None
    with suppress(OSError):
        if nfs.age_of(attempt.path / "latest-0.json") <= _STALE_SECONDS:
            return attempt
    return None


def _idle_nodes(attempt: Attempt | None) -> list[_IdleNode]:
    readings = latest_readings(attempt).values() if attempt else []
    nodes = [_IdleNode(each["node"], len(each["gpus"]), idle_seconds(each)) for each in readings]
    return [node for node in nodes if node.seconds >= IDLE_SECONDS]
