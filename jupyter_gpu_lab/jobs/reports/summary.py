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
from ...state.records import inputs_of
from ...store import sizes
from ...store.files import Unreadable, read_tail, touch
from ...store.home import Home
from ...store.records import DESKTOP_PLAN, Queued, State
from ...store.snapshots import Moment, moment_kept
from ..interrupting import is_stopping
from ..stored import StoredJob
from ..verdict import Status
from .advice import advice, idle_remark
from .holding import notebook_name, workers_in
from .origins import is_from_notebook
from .records import Advice, Detail, Page, Summary
from .stacks import traces_of

RECENT = 20
_LOG_BYTES = 2**16
_SIZE_SECONDS = 60
_MAX_FILES = 500


def summary(job: StoredJob, status: Status | None = None) -> Summary:
    """A damaged job is shown as damaged, and does not break the list."""
    try:
        spec, status = job.spec, status or job.status()
        facts = _common_facts(job, status)
        if spec.kind == "notebook":
            from .notebooks import with_progress

            return with_progress(facts, job, status)
        if DESKTOP_PLAN in spec.files:
            facts["desktop"] = True
        return facts
    except (GpulabError, OSError) as error:
        return _damaged(job, error)


def _common_facts(job: StoredJob, status: Status) -> Summary:
    """Those that every kind of job has."""
    spec = job.spec
    queued = job.folder.queued() or Queued({})
    idle = idle_remark(job, status)
    is_running = status.state is State.RUNNING
    traces = traces_of(job, status)
    is_held = spec.kind == "allocation" and not status.state.is_final
    return {
        "id": job.id,
        "slurm_id": next(filter(str.isdecimal, queued.ids), None),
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
        "has_unfinished": _has_unfinished(job, status),
        "ranks": spec.resources.ranks,
        "gpus": spec.resources.gpus,
        "shards": spec.resources.shards,
        "tensorboard": spec.tensorboard is not None,
        "created": spec.created,
        "seconds": _seconds_run(status),
        "limit": spec.resources.seconds or None,
        "size": _size(job, status),
        "has_data": not job.folder.dropped.exists(),
        "interruptible": is_running and spec.kind != "allocation",
        "stopping": is_running and not job.is_whole_sweep and is_stopping(job),
        "kept": _kept(job, status),
        "reached": traces.reached,
        "has_frames": traces.has_frames,
        "owner": notebook_name(job) if is_held else None,
        "workers": workers_in(job) if is_held else None,
    }


def _damaged(job: StoredJob, error: Exception) -> Summary:
    return {
        "id": job.id,
        "slurm_id": None,
        "name": "(unreadable)" if isinstance(error, Unreadable | OSError) else "(damaged)",
        "kind": None,
        "backend": None,
        "cluster": None,
        "allocation": None,
        "state": State.UNKNOWN.value,
        "message": str(error),
        "never": False,
        "idle": False,
        "estimate": None,
        "resources": "",
        "nodes": "",
        "tasks": 0,
        "has_unfinished": False,
        "ranks": 0,
        "gpus": 0,
        "shards": 0,
        "tensorboard": False,
        "created": None,
        "seconds": None,
        "limit": None,
        "size": None,
        "has_data": False,
        "interruptible": False,
        "stopping": False,
        "kept": None,
        "reached": "",
        "has_frames": False,
        "owner": None,
        "workers": None,
    }


def _has_unfinished(job: StoredJob, status: Status) -> bool:
    if not (status.state.is_final and len(job.tasks) > 1):
        return False
    if status.state is State.COMPLETED and job.spec.search:  # which may have lost trials
        return any(each.state is not State.COMPLETED for each in job.statuses().values())
    return status.state is not State.COMPLETED


def _kept(job: StoredJob, status: Status) -> Moment | None:
    is_unfinished = status.state.is_final and status.state is not State.COMPLETED
    if not is_unfinished or job.spec.kind != "cell" or job.is_whole_sweep:
        return None
    attempt = job.folder.task(job.tasks[0]).latest()
    if attempt is None or job.folder.dropped.exists():
        return None
    has_raised = status.state is State.FAILED and "result.json" in attempt.names()
    return None if has_raised else moment_kept(attempt)


def _seconds_run(status: Status) -> float | None:
    """None if it has not started, or if it ended without saying when."""
    if not status.started or (status.state.is_final and not status.ended):
        return None
    return max((status.ended or time.time()) - status.started, 0)


def _size(job: StoredJob, status: Status) -> int:
    """Until the whole job has ended, that of its inputs: a walk at each look costs too much."""
    folder = job.folder
    if status.state.is_final and (job.task is None or (folder.path / "ended").exists()):
        return sizes.size_of_ended(folder)
    return inputs_of(job.spec).get("size", 0)


def closing_advice(job: StoredJob, facts: Summary) -> Advice | None:
    ended = facts["kind"] and State(facts["state"]).is_final
    return advice(job, job.status()) if ended else None


def count_states(job: StoredJob) -> dict[str, int]:
    """How many of its tasks are in each state."""
    return Counter(status.state.value for status in job.statuses().values())


def detail(job: StoredJob) -> Detail | Summary:
    """Of a damaged job, only its summary."""
    facts = summary(job)
    if facts["kind"] is None:
        return facts
    folder = job.folder
    found: Detail = {
        **facts,
        "source": job.spec.source,
        "argv": job.spec.argv,
        "script": folder.script.read_text(errors="replace") if folder.script.exists() else "",
        "log": read_tail(folder.scheduler_log(job.tasks[0]), _LOG_BYTES),
        "folder": str(folder.path),
        "cwd": job.spec.cwd,
        "template": job.spec.template["name"] if job.spec.template else None,
        "fields": _fields(job),
        "files": dict(sorted(_file_sizes(job).items())[:_MAX_FILES]),
        "counts": count_states(job),
        "advice": closing_advice(job, facts),
    }
    return found


def _fields(job: StoredJob) -> dict[str, Any]:
    """Its template's, and if it is one task of a sweep, that task's parameters."""
    spec = job.spec
    point = {} if job.task is None else job.folder.parameters(job.task)
    return (spec.template["values"] if spec.template else {}) | point


def _file_sizes(job: StoredJob) -> dict[str, int]:
    """The files at the top of the folder, and if it is one task that task's, packed or not."""
    folder = job.folder
    paths = list(folder.path.iterdir())
    found = {}
    if len(job.tasks) == 1:
        own = folder.task(job.tasks[0]).path
        paths += own.rglob("*")
        found = {path: size for path, size in folder.pack.sizes().items() if own in path.parents}
    for path in paths:
        with suppress(OSError):
            if path.is_file() and not path.name.startswith("."):
                found[path] = path.stat().st_size
    return {str(path.relative_to(folder.path)): size for path, size in found.items()}


def page(settings: GpuLab, offset: int, limit: int, state: str, search: str) -> Page:
    """Newest first. Only a filter makes it look at jobs beyond the page."""
    states = [each for each in State if each is not State.PRUNED]  # which no whole job is
    if state and state not in (*states, "active"):
        raise OptionError(f"state must be active, or one of {', '.join(states)}.")
    home = Home(settings.home_path)
    found: list[Summary] = []
    ids = home.ids()
    position = offset
    while position < len(ids) and len(found) < limit:
        job = StoredJob(home.folder(ids[position]), settings)
        position += 1
        if not job.exists() or (state == "active" and has_ended(job)):
            continue
        facts = summary(job)
        if _matches(job, facts, state, search):
            found.append(facts)
    following = position if position < len(ids) else None
    return {"jobs": found, "total": len(ids), "next": following, "size": _size_of_all(home, found)}


def _matches(job: StoredJob, facts: Summary, state: str, search: str) -> bool:
    names = f"{facts['id']} {facts['slurm_id'] or ''} {facts['name']}"
    if search.casefold() not in names.casefold() and not is_from_notebook(job, search):
        return False
    if state == "active":
        return not State(facts["state"]).is_final
    return state in ("", facts["state"])


def _size_of_all(home: Home, shown: list[Summary]) -> int:
    """Measured again only when the jobs that are shown have changed, or after a minute."""
    version = tuple((job["id"], job["state"], job["size"]) for job in shown)
    return _total_size(home.path, version, len(home.ids()), time.monotonic() // _SIZE_SECONDS)


@lru_cache(16)
def _total_size(home: Path, *_version: object) -> int:
    return sizes.size_of_all(Home(home))


def size_line(settings: GpuLab, command: str) -> str:
    """The end of a listing. `command` is `%jobs rm` or `gpulab rm`."""
    size = format_size(sizes.size_of_all(Home(settings.home_path)))
    return (
        f"Your jobs take {size} in {settings.home_path}. "
        f"To make room: {command} --older-than 7d --data"
    )


def recent_jobs(jobs: list[StoredJob]) -> list[Summary]:
    """The newest, and every older one that may still hold resources."""
    return [summary(job) for n, job in enumerate(jobs) if n < RECENT or not has_ended(job)]


def has_ended(job: StoredJob) -> bool:
    """Leaves a mark, so that the next look at an old job costs one system call."""
    mark = job.folder.path / "ended"
    if mark.exists():
        return True
    with suppress(GpulabError, OSError):  # a damaged job counts as ended, but gets no mark
        if not job.state.is_final:
            return False
        touch(mark)
    return True
