"""What a job is using, what it used, and what that suggests."""

from typing import Any

from ...gpus.history import GPU_COLUMNS, IDLE_PERCENT, halved
from ...resources import count_of, format_duration, format_size
from ...store import nfs
from ...store.folder import Attempt
from ...store.metrics import history_rows, latest_readings
from ...store.records import Spec, State
from ..stored import StoredJob
from ..verdict import Status

IDLE_SECONDS = 600
CHART_POINTS = 240
_STALE_SECONDS = 30
_ENOUGH_SAMPLES = 8  # fewer support no remark
_MAX_TASKS_SHOWN = 32


def series_of(rows: list[dict[str, Any]], gpus: int) -> dict[str, Any]:
    """A history as charts want it: `{time, cpu, ram, gpus: [{utilisation: {mean, max}, ...}]}`."""
    while len(rows) > CHART_POINTS:
        rows = halved(rows)

    def column(number: int) -> dict[str, list]:
        return {key: [_short(row[key][number]) for row in rows] for key in ("mean", "max")}

    width = len(GPU_COLUMNS)
    return {
        "time": [round(row["time"], 1) for row in rows],
        "cpu": column(0),
        "ram": column(1),
        "gpus": [
            {name: column(2 + gpu * width + n) for n, name in enumerate(GPU_COLUMNS)}
            for gpu in range(gpus)
        ],
    }


def _short(value: float | None) -> float | None:
    return value and round(value, 1)


def node_view(
    latest: dict[str, Any], rows: list[dict[str, Any]] | None, age: float = 0
) -> dict[str, Any]:
    view = {key: latest[key] for key in ("node", "time", "cpu", "ram", "gpus", "problem")}
    view["stale"] = age > _STALE_SECONDS
    if rows is not None:
        unfinished = [row for row in [latest["open"]] if row]
        view["history"] = series_of(rows + unfinished, len(latest["gpus"]))
    return view


def metrics(job: StoredJob, with_history: bool = True) -> dict[str, Any]:
    """The nodes of the latest attempt. For a sweep, those of its running tasks."""
    spec, each = job.spec, job.statuses()
    running = [task for task, status in each.items() if status.state is State.RUNNING]
    nodes = []
    for task in (running or list(each))[:_MAX_TASKS_SHOWN]:
        if attempt := job.folder.task(task).latest():
            for number, latest in latest_readings(attempt).items():
                rows = history_rows(attempt, number) if with_history else None
                label = {"task": task} if spec.sweep else {}
                age = nfs.age_of(attempt.path / f"latest-{number}.json") if task in running else 0
                nodes.append(node_view(latest, rows, age) | label)
    status = job.status()
    return {
        "title": f"{spec.name} ({job.id})",
        "state": status.state.value,
        "asked": spec.resources.gpus * (len(running) or min(len(each), _MAX_TASKS_SHOWN)),
        "nodes": nodes,
        "advice": advice(job, status),
    }


def advice(job: StoredJob, status: Status) -> dict[str, Any]:
    """A figure that was not measured is None."""
    spec = job.spec
    attempts = [each for task in job.tasks for each in job.folder.task(task).attempts()]
    readings = [list(latest_readings(attempt).values()) for attempt in attempts]
    nodes = [node for each in readings for node in each]
    width = len(GPU_COLUMNS)
    rates = [
        (mean, peak, node["total"]["samples"])
        for node in nodes
        for mean, peak in zip(
            *(node["total"][key][2::width] for key in ("mean", "max")), strict=True
        )
        if mean is not None
    ]
    joules = [node["joules"] for node in nodes if node["joules"] is not None]
    samples = sum(count for _, _, count in rates)
    seconds = sum(_seconds(*pair, status) for pair in zip(attempts, readings, strict=True))
    figures: dict[str, Any] = {
        "gpu_hours": spec.resources.gpus * seconds / 3600,
        "mean_utilisation": sum(mean * n for mean, _, n in rates) / samples if samples else None,
        "peak_gpu_memory": _most(v for node in nodes for v in node["total"]["max"][3::width]),
        "peak_ram": _most(node["total"]["max"][1] for node in nodes),
        "energy_wh": sum(joules) / 3600 if joules else None,
    }
    if not status.state.is_final:
        return figures | {"remarks": list(filter(None, [idle_remark(job, status)]))}
    long_enough = nodes and max(node["total"]["samples"] for node in nodes) >= _ENOUGH_SAMPLES
    return figures | {"remarks": _remarks(spec, status, figures, rates) if long_enough else []}


def _most(values: Any) -> Any:
    return max((value for value in values if value is not None), default=None)


def _seconds(attempt: Attempt, nodes: list[dict[str, Any]], status: Status) -> float:
    if not (start := attempt.read("start")):
        return 0
    end = attempt.end()
    last_seen = _most(node["time"] for node in nodes) or start["time"]
    return max((end.time if end else last_seen) - start["time"], 0)


def _remarks(spec: Spec, status: Status, figures: dict[str, Any], rates: list[tuple]) -> list[str]:
    remarks = []
    measured = [peak for _, peak, count in rates if count >= _ENOUGH_SAMPLES]
    unused = sum(peak == 0 for peak in measured)
    if unused and len(measured) == 1:
        remarks.append("The GPU was never used. Is the model on it?")
    elif unused:
        remarks.append(
            f"{unused} of {len(measured)} GPUs {'was' if unused == 1 else 'were'} never used."
        )
    elif measured and figures["mean_utilisation"] < 20:
        remarks.append(
            "The GPUs were mostly waiting, perhaps for data: try more CPUs or larger batches."
        )
    asked, peak = (spec.resources.memory_mb or 0) * 2**20, figures["peak_ram"]
    # A job that was cut short may not have reached its peak.
    if status.state is State.COMPLETED and peak and asked > max(4 * peak, peak + 2**31):
        remarks.append(f"Asked for {format_size(asked)} of memory, used {format_size(peak)}.")
    return remarks


def idle_remark(job: StoredJob, status: Status) -> str:
    if status.state is not State.RUNNING or len(job.tasks) > 1:
        return ""
    attempt = job.folder.task(job.tasks[0]).latest()
    nodes = [n for n in latest_readings(attempt).values() if n["gpus"]] if attempt else []
    idle = min((node["time"] - node["busy_at"] for node in nodes), default=0)
    if idle < IDLE_SECONDS:
        return ""
    gpus = count_of(sum(len(node["gpus"]) for node in nodes), "GPU")
    return f"Its {gpus} stayed under {IDLE_PERCENT}% use for the last {format_duration(idle)}."
