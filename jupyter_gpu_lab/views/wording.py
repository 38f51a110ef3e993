"""A job's status in words."""

import re
import time
from typing import Any

from ..resources import count_of, format_duration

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
    return f"{job['message']}{expected * (not job['never'])}".strip()


def status_text(job: dict[str, Any]) -> str:
    head = " · ".join([f"Job {job['id']} {state_words(job)}", *details(job)])
    return "\n".join(filter(None, [head, explanation(job)]))
