"""Jobs as plain records, for tables and for `--json`."""

import time
from contextlib import suppress
from typing import Any

from ..errors import GpulabError
from ..store.files import touch
from ..store.records import State
from .job import Job
from .status import Status

RECENT = 20


def summary(job: Job, status: Status | None = None) -> dict[str, Any]:
    """A damaged job is shown as damaged, and does not break the list."""
    try:
        spec, status = job._folder.spec, status or job._status()
        slurm_ids = [each for each in job._folder.scheduler_ids if each.isdecimal()]
    except GpulabError as error:
        blank = dict.fromkeys(("kind", "backend", "created", "seconds", "estimate", "allocation"))
        text = {"name": "(damaged)", "state": "unknown", "message": str(error), "resources": ""}
        return (
            {"id": job.id, "slurm_id": None, "nodes": "", "never": False, "tasks": 0} | blank | text
        )
    until = status.ended or (None if status.state.is_final else time.time())
    return {
        "id": job.id,
        "slurm_id": slurm_ids[0] if slurm_ids else None,
        "name": spec.name,
        "kind": spec.kind,
        "backend": spec.backend,
        "allocation": spec.allocation,
        "state": status.state.value,
        "message": status.message,
        "never": status.never,
        "estimate": status.estimate,
        "resources": str(spec.resources),
        "nodes": status.nodes,
        "tasks": len(job._tasks),
        "created": spec.created,
        "seconds": max(until - status.started, 0) if until and status.started else None,
    }


def recent_jobs(jobs: list[Job]) -> list[dict[str, Any]]:
    """The newest, and every older one that may still hold resources."""
    older = [job for job in jobs[RECENT:] if not _has_ended(job)]
    rows = [summary(job) for job in older]
    return [summary(job) for job in jobs[:RECENT]] + [
        r for r in rows if not State(r["state"]).is_final
    ]


def _has_ended(job: Job) -> bool:
    """A quick look, which may miss an end but never invents one."""
    folder = job._folder
    if (folder.path / "ended").exists():
        return True
    with suppress(GpulabError, OSError):
        if job.state.is_final:
            touch(folder.path / "ended")
    return False
