"""A job's status in words."""

import re
import time
from typing import Any

from ..resources import count_of, format_duration, format_size

# Mid tones, which read on light and dark pages alike.
COLOURS = {
    "pending": "#c98a00",
    "running": "#2a7fd4",
    "completed": "#3a9a48",
    "cancelled": "#8a8a8a",
    "unknown": "#8a8a8a",
}
FAILURE_COLOUR = "#d9473c"


def one_line(text: str) -> str:
    """Users' text, safe to show in a terminal."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]+", " ", text)


def state_words(job: dict[str, Any]) -> str:
    return "can never start" if job["never"] else job["state"].replace("_", " ")


def details(job: dict[str, Any]) -> list[str]:
    where = "in the allocation" if job["allocation"] else ""
    parts = [
        count_of(job["tasks"], "task") if job["tasks"] > 1 else "",
        job["resources"],
        " ".join(filter(None, [job["nodes"] and f"on {job['nodes']}", where])),
        "" if job["seconds"] is None else format_duration(job["seconds"]),
        f"Slurm job {job['slurm_id']}" if job["slurm_id"] else "",
    ]
    return list(filter(None, parts))


def explanation(job: dict[str, Any]) -> str:
    wait = (job["estimate"] or 0) - time.time()
    expected = f" Slurm expects it to start in {format_duration(wait)}." if wait > 1 else ""
    dropped = "Its data has been deleted." if job["kind"] and not job["has_data"] else ""
    parts = [
        job["message"] + expected * (not job["never"]),
        advice_text(job.get("advice")),
        dropped,
    ]
    return " ".join(filter(None, parts)).strip()


def advice_text(advice: dict[str, Any] | None) -> str:
    """What a finished job used, and any remarks on it."""
    if not advice or advice["peak_ram"] is None:
        return ""
    mean, memory, energy = (advice[k] for k in ("mean_utilisation", "peak_gpu_memory", "energy_wh"))
    hours = advice["gpu_hours"]
    figures = [
        hours and (f"{hours:,.2f} GPU-hours" if hours >= 0.005 else "under 0.01 GPU-hours"),
        mean is not None and f"mean use {mean:.0f}%",
        memory is not None and f"peak GPU memory {format_size(memory)}",
        f"peak RAM {format_size(advice['peak_ram'])}",
        energy is not None
        and (f"{energy / 1000:,.1f} kWh" if energy > 1000 else f"{energy:.1f} Wh"),
    ]
    text = " · ".join(figure for figure in figures if figure)
    return " ".join([f"{text[0].upper()}{text[1:]}.", *advice["remarks"]])


def status_text(job: dict[str, Any]) -> str:
    head = " · ".join([f"Job {job['id']} {state_words(job)}", *details(job)])
    return "\n".join(filter(None, [head, explanation(job)]))
