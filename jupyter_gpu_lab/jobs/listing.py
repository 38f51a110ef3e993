"""Jobs as plain records, for tables, for `--json` and for the server."""

import time
from collections import Counter
from contextlib import suppress
from typing import Any

from ..config import GpuLab
from ..errors import GpulabError, OptionError
from ..store.files import read_tail, touch
from ..store.home import Home
from ..store.records import State
from .job import Job
from .status import Status
from .usage import advice, idle_remark

RECENT = 20
_LOG_BYTES = 2**16
_DAMAGED = dict.fromkeys(
    ("kind", "backend", "created", "seconds", "limit", "estimate", "allocation")
) | {
    "name": "(damaged)",
    "state": State.UNKNOWN.value,
    "slurm_id": None,
    "resources": "",
    "nodes": "",
    "never": False,
    "idle": False,
    "tensorboard": False,
    "tasks": 0,
    "ranks": 0,
    "gpus": 0,
}


def summary(job: Job, status: Status | None = None) -> dict[str, Any]:
    """A damaged job is shown as damaged, and does not break the list."""
    try:
        spec, status = job._folder.spec, status or job._status()
        slurm_ids = [each for each in job._folder.scheduler_ids if each.isdecimal()]
        until = status.ended or (None if status.state.is_final else time.time())
        idle = idle_remark(job, status)
        return {
            "id": job.id,
            "slurm_id": slurm_ids[0] if slurm_ids else None,
            "name": spec.name,
            "kind": spec.kind,
            "backend": spec.backend,
            "allocation": spec.allocation,
            "state": status.state.value,
            "message": f"{status.message} {idle}".strip(),
            "never": status.never,
            "idle": bool(idle),
            "estimate": status.estimate,
            "resources": str(spec.resources),
            "nodes": status.nodes,
            "tasks": len(job._tasks),
            "ranks": spec.resources.ranks,
            "gpus": spec.resources.gpus,
            "tensorboard": spec.tensorboard is not None,
            "created": spec.created,
            "seconds": max(until - status.started, 0) if until and status.started else None,
            "limit": spec.resources.seconds or None,
        }
    except GpulabError as error:
        return {"id": job.id} | _DAMAGED | {"message": str(error)}


def closing_advice(job: Job, facts: dict[str, Any]) -> dict[str, Any] | None:
    ended = facts["kind"] and State(facts["state"]).is_final
    return advice(job, job._status()) if ended else None


def detail(job: Job) -> dict[str, Any]:
    if (facts := summary(job))["kind"] is None:
        return facts
    folder = job._folder
    files = {}
    for path in folder.path.iterdir() if len(job._tasks) > 1 else _files_of(job):
        with suppress(OSError):
            if path.is_file() and not path.name.startswith("."):
                files[str(path.relative_to(folder.path))] = path.stat().st_size
    script = folder.script.read_text(errors="replace") if folder.script.exists() else ""
    return facts | {
        "source": folder.spec.source,
        "argv": folder.spec.argv,
        "script": script,
        "log": read_tail(folder.scheduler_log(job._tasks[0]), _LOG_BYTES),
        "folder": str(folder.path),
        "files": dict(sorted(files.items())[:500]),
        "counts": Counter(status.state.value for status in job._statuses().values()),
        "advice": closing_advice(job, facts),
    }


def _files_of(job: Job) -> list[Any]:
    return [*job._folder.path.iterdir(), *job._folder.task(job._tasks[0]).path.rglob("*")]


def page(settings: GpuLab, offset: int, limit: int, state: str, search: str) -> dict[str, Any]:
    """Newest first. Only a filter makes it look at jobs beyond the page."""
    if state and state not in (*State, "active"):
        raise OptionError(f"state must be active, or one of {', '.join(State)}.")
    home = Home(settings.home_path)
    found: list[dict[str, Any]] = []
    ids = home.ids()
    position, words = offset, search.casefold()
    while position < len(ids) and len(found) < limit:
        job = Job(home.folder(ids[position]), settings)
        position += 1
        if not (job._folder.path / "job.json").exists() or (state == "active" and has_ended(job)):
            continue
        facts = summary(job)
        fits = state in ("", facts["state"]) or (
            state == "active" and not State(facts["state"]).is_final
        )
        if fits and words in f"{facts['id']} {facts['slurm_id']} {facts['name']}".casefold():
            found.append(facts)
    return {"jobs": found, "total": len(ids), "next": position if position < len(ids) else None}


def recent_jobs(jobs: list[Job]) -> list[dict[str, Any]]:
    """The newest, and every older one that may still hold resources."""
    return [summary(job) for n, job in enumerate(jobs) if n < RECENT or not has_ended(job)]


def has_ended(job: Job) -> bool:
    """Leaves a mark, so that the next look at an old job costs one system call."""
    if (mark := job._folder.path / "ended").exists():
        return True
    try:
        if ended := job.state.is_final:
            touch(mark)
    except (GpulabError, OSError):
        return True  # damaged
    return ended
