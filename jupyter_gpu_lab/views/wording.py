"""A job's status in words."""

import re
import time

from ..jobs.reports.records import Advice, Summary
from ..resources import count_of, format_duration, format_size
from ..store.records import State

# Mid tones, which read on light and dark pages alike.
COLOURS = {
    "pending": "#c98a00",
    "running": "#2a7fd4",
    "completed": "#3a9a48",
    "cancelled": "#8a8a8a",
    "unknown": "#8a8a8a",
}
FAILURE_COLOUR = "#d9473c"
ON_SHARDS = (
    "This job shares its GPU. The readings include other jobs' work, "
    "and no GPU memory is set aside for it."
)


def one_line(text: str) -> str:
    """Users' text, safe to show in a terminal."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]+", " ", text)


def is_over(job: Summary) -> bool:
    return job["kind"] is None or State(job["state"]).is_final


def state_words(job: Summary) -> str:
    return "can never start" if job["never"] else job["state"].replace("_", " ")


def details(job: Summary) -> list[str]:
    """The short facts that follow a job's state."""
    nodes = f"on {job['nodes']}" if job["nodes"] else ""
    allocation = "in the allocation" if job["allocation"] else ""
    parts = [
        count_of(job["tasks"], "task") if job["tasks"] > 1 else "",
        job["resources"],
        f"{nodes} {allocation}".strip(),
        "" if job["seconds"] is None else format_duration(job["seconds"]),
        _time_left(job),
        f"Slurm job {job['slurm_id']}" if job["slurm_id"] else "",
    ]
    return list(filter(None, parts))


def explanation(job: Summary) -> list[str]:
    """The lines under a job's state. Some end in the user's own code or text, with no full stop."""
    message = job["message"]
    wait = (job["estimate"] or 0) - time.time()
    if wait > 1 and not job["never"]:
        message += f" Slurm expects it to start in {format_duration(wait)}."
    lines = [message.strip(), _holding_text(job), _kept_text(job), job["reached"]]
    lines.append(job.get("cell", ""))
    if job["shards"] and not is_over(job):
        lines.append(ON_SHARDS)
    lines.append(advice_text(job.get("advice")))
    if job.get("copy"):
        lines.append(f"Its executed copy: {job['copy']}")
    if job["kind"] and not job["has_data"]:
        lines.append("Its data has been deleted.")
    return list(filter(None, lines))


def _holding_text(job: Summary) -> str:
    """Of a held allocation. Its time left is among the details, where the clocks are."""
    parts = [f"Held by {one_line(job['owner'])}"] if job["owner"] else []
    workers = job["workers"]
    if workers and workers["state"] != "ended":
        parts.append(f"{count_of(workers['ranks'], 'live worker')} {workers['state']}")
    return " · ".join(parts)


def _time_left(job: Summary) -> str:
    if job["kind"] != "allocation" or is_over(job) or job["seconds"] is None or not job["limit"]:
        return ""
    return f"{format_duration(max(job['limit'] - job['seconds'], 0))} left"


def _kept_text(job: Summary) -> str:
    if job["stopping"]:
        return "It is stopping."
    if not (kept := job["kept"]):
        return ""
    when = time.strftime("%Y-%m-%d %H:%M:%S %Z", time.localtime(kept["time"]))
    place = f", at {kept['place']}" if kept["place"] else ""
    return f"Its variables were kept as of {when}{place}."


def advice_text(advice: Advice | None) -> str:
    """What a finished job used, and any remarks on it."""
    if not advice or advice["peak_ram"] is None:
        return ""
    figures = []
    if hours := advice["gpu_hours"]:
        figures.append(f"{hours:,.2f} GPU-hours" if hours >= 0.005 else "under 0.01 GPU-hours")
    if advice["mean_utilisation"] is not None:
        figures.append(f"mean use {advice['mean_utilisation']:.0f}%")
    if advice["peak_gpu_memory"] is not None:
        figures.append(f"peak GPU memory {format_size(advice['peak_gpu_memory'])}")
    figures.append(f"peak RAM {format_size(advice['peak_ram'])}")
    energy = advice["energy_wh"]
    if energy is not None:
        figures.append(f"{energy / 1000:,.1f} kWh" if energy > 1000 else f"{energy:.1f} Wh")
    text = " · ".join(figures)
    return " ".join([f"{text[0].upper()}{text[1:]}.", *advice["remarks"]])


def status_text(job: Summary) -> str:
    head = " · ".join([f"Job {job['id']} {state_words(job)}", *details(job)])
    return "\n".join([head, *explanation(job)])
