"""Jobs as plain records, for tables, for `--json` and for the server."""

import time
from collections import Counter
from functools import lru_cache
from pathlib import Path
from typing import Any

from ...config import GpuLab
from ...debug import suppress
from ...errors import GpulabError, OptionError
from ...resources import format_size
from ...store import sizes
from ...store.files import Unreadable, read_tail, touch
from ...store.home import Home
from ...store.records import Queued, State
from ..stored import StoredJob
from ..verdict import Status
from .advice import advice, idle_remark

RECENT = 20
_LOG_BYTES = 2**16
_SIZE_SECONDS = 60
_DAMAGED = dict.fromkeys(
    ("kind", "backend", "created", "seconds", "limit", "estimate", "allocation", "size", "cluster")
) | {
    "name": "(damaged)",
    "state": State.UNKNOWN.value,
    "slurm_id": None,
    "resources": "",
    "nodes": "",
    "never": False,
    "idle": False,
    "has_data": False,
    "tensorboard": False,
    "tasks": 0,
    "ranks": 0,
    "gpus": 0,
}


def summary(job: StoredJob, status: Status | None = None) -> dict[str, Any]:
    """A damaged job is shown as damaged, and does not break the list."""
    job = getattr(job, "_stored", job)  # BRIDGE
    try:
        spec, status = job.spec, status or job.status()
        queued = job.folder.queued() or Queued({})
        slurm_ids = [each for each in queued.ids if each.isdecimal()]
        until = status.ended or (None if status.state.is_final else time.time())
        idle = idle_remark(job, status)
        return {
            "id": job.id,
            "slurm_id": slurm_ids[0] if slurm_ids else None,
            "name": spec.name,
            "kind": spec.kind,
            "backend": spec.backend,
            "cluster": queued.cluster,
            "allocation": spec.allocation,
            "state": status.state.value,
            "message": f"{status.message} {idle}".strip(),
            "never": status.never,
            "idle": bool(idle),
            "estimate": status.estimate,
            "resources": str(spec.resources),
            "nodes": status.nodes,
            "tasks": len(job.tasks),
            "ranks": spec.resources.ranks,
            "gpus": spec.resources.gpus,
            "tensorboard": spec.tensorboard is not None,
            "created": spec.created,
            "seconds": max(until - status.started, 0) if until and status.started else None,
            "limit": spec.resources.seconds or None,
            "size": _size(job, status),
            "has_data": not job.folder.dropped.exists(),
        }
    except (GpulabError, OSError) as error:
        name = {"name": "(unreadable)"} if isinstance(error, Unreadable | OSError) else {}
        return {"id": job.id} | _DAMAGED | name | {"message": str(error)}


def _size(job: StoredJob, status: Status) -> int:
    """Until the whole job has ended, that of its inputs: a walk at each look costs too much."""
    folder = job.folder
    if status.state.is_final and (job.task is None or (folder.path / "ended").exists()):
        return sizes.size_of_ended(folder)
    return (folder.spec.inputs or {}).get("size", 0)


def closing_advice(job: StoredJob, facts: dict[str, Any]) -> dict[str, Any] | None:
    ended = facts["kind"] and State(facts["state"]).is_final
    return advice(job, job.status()) if ended else None


def detail(job: StoredJob) -> dict[str, Any]:
    if (facts := summary(job))["kind"] is None:
        return facts
    folder = job.folder
    own = folder.task(job.tasks[0]).path if len(job.tasks) == 1 else None
    packed = folder.pack.sizes().items()
    files = {str(p.relative_to(folder.path)): n for p, n in packed if own in p.parents}
    for path in folder.path.iterdir() if len(job.tasks) > 1 else _files_of(job):
        with suppress(OSError):
            if path.is_file() and not path.name.startswith("."):
                files[str(path.relative_to(folder.path))] = path.stat().st_size
    script = folder.script.read_text(errors="replace") if folder.script.exists() else ""
    return facts | {
        "source": folder.spec.source,
        "argv": folder.spec.argv,
        "script": script,
        "log": read_tail(folder.scheduler_log(job.tasks[0]), _LOG_BYTES),
        "folder": str(folder.path),
        "files": dict(sorted(files.items())[:500]),
        "counts": Counter(status.state.value for status in job.statuses().values()),
        "advice": closing_advice(job, facts),
    }


def _files_of(job: StoredJob) -> list[Any]:
    return [*job.folder.path.iterdir(), *job.folder.task(job.tasks[0]).path.rglob("*")]


def page(settings: GpuLab, offset: int, limit: int, state: str, search: str) -> dict[str, Any]:
    """Newest first. Only a filter makes it look at jobs beyond the page."""
    if state and state not in (*State, "active"):
        raise OptionError(f"state must be active, or one of {', '.join(State)}.")
    home = Home(settings.home_path)
    found: list[dict[str, Any]] = []
    ids = home.ids()
    position, words = offset, search.casefold()
    while position < len(ids) and len(found) < limit:
        job = StoredJob(home.folder(ids[position]), settings)
        position += 1
        if not job.exists() or (state == "active" and has_ended(job)):
            continue
        facts = summary(job)
        fits = state in ("", facts["state"]) or (
            state == "active" and not State(facts["state"]).is_final
        )
        if fits and words in f"{facts['id']} {facts['slurm_id']} {facts['name']}".casefold():
            found.append(facts)
    following = position if position < len(ids) else None
    return {"jobs": found, "total": len(ids), "next": following, "size": _size_of_page(home, found)}


def _size_of_page(home: Home, shown: list[dict[str, Any]]) -> int:
    """That of all jobs, measured again when those shown have changed, or after a minute."""
    gist = [(job["id"], job["state"], job["size"]) for job in shown], len(home.ids())
    return _total_size(home.path, repr(gist), time.monotonic() // _SIZE_SECONDS)


@lru_cache(16)
def _total_size(home: Path, *_version: object) -> int:
    return sizes.size_of_all(Home(home))


def size_line(settings: GpuLab, command: str) -> str:
    """The end of a listing. `command` is how its door spells `rm`."""
    size = format_size(sizes.size_of_all(Home(settings.home_path)))
    return (
        f"Your jobs take {size} in {settings.home_path}. "
        f"To make room: {command} --older-than 7d --data"
    )


def recent_jobs(jobs: list[StoredJob]) -> list[dict[str, Any]]:
    """The newest, and every older one that may still hold resources."""
    return [summary(job) for n, job in enumerate(jobs) if n < RECENT or not has_ended(job)]


def has_ended(job: StoredJob) -> bool:
    """Leaves a mark, so that the next look at an old job costs one system call."""
    if (mark := job.folder.path / "ended").exists():
        return True
    ended = True  # if it is damaged
    with suppress(GpulabError, OSError):
        if ended := job.state.is_final:
            touch(mark)
    return ended
