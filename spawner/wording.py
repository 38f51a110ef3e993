"""What a user reads while their server starts, and when it does not."""

import re
import time
from html import escape

from tornado import web

from jupyter_gpu_lab.resources import format_duration
from jupyter_gpu_lab.schedulers.slurm.reasons import explain
from jupyter_gpu_lab.spawner.slurm.queue import Row

_LINES_SHOWN = 12


def refusal(status: int, message: str, log: str = "") -> web.HTTPError:
    """An error that every page of the hub, and its API, shows as it is."""
    lines = re.sub(r"\x1b\[[0-9;]*m", "", log).strip().splitlines()[-_LINES_SHOWN:]
    tail = "\n".join(lines)
    text = f"{message}\n{tail}".strip()
    error = web.HTTPError(status, "%s", text)
    shown = {"jupyterhub_message": text}
    if tail:
        style = 'class="text-start border rounded p-2 mt-2" style="white-space:pre-wrap"'
        shown["jupyterhub_html_message"] = f"{escape(message)}<pre {style}>{escape(tail)}</pre>"
    vars(error).update(shown)
    return error


def waiting(row: Row) -> str:
    """Why a job is not running, and when Slurm expects it to."""
    if row.is_paused:
        return "Suspended by the cluster. It goes on when the cluster resumes it."
    if row.is_running:
        return f"Starting on {row.host}."
    if not row.is_pending:
        return "Its node is starting."
    words = explain(row.reason)[0] or "Waiting in the queue."
    if row.start is None:
        return f"{words} Slurm has no estimate yet."
    # In minutes: a message that changed every second would flood the page's log.
    minutes = round((row.start - time.time()) / 60)
    soon = f"in about {format_duration(minutes * 60)}" if minutes > 0 else "within a minute"
    return f"{words} Slurm expects it to start {soon}."
