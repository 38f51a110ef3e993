"""Holdings from the user's own job folders, where no scheduler keeps accounts."""

from collections.abc import Iterator

from ..errors import GpulabError
from ..jobs.stored import StoredJob, all_jobs
from ..resources import count_of
from ..store.folder import Attempt, JobFolder
from .records import Found, Holding


def find_in_folders(backend: str, user: str, until: float) -> Found:
    found, damaged = Found(), 0
    for job in all_jobs():
        try:
            # What ran in an allocation, or in a notebook's job, used what that one held.
            is_inside = job.spec.allocation or job.folder.read("within")
            if job.spec.backend == backend and job.spec.created < until and not is_inside:
                found.holdings += list(_holdings(job, user))
        except (GpulabError, OSError, KeyError, TypeError, ValueError):
            damaged += job.exists()
    if damaged:
        found.remarks.append(f"Left out, as unreadable: {count_of(damaged, 'job')}.")
    return found


def _holdings(job: StoredJob, user: str) -> Iterator[Holding]:
    folder, resources = job.folder, job.spec.resources
    has_gpus = _has_gpus(folder)
    gpus = {resources.gpu_type or "": resources.gpus} if resources.gpus and has_gpus else {}
    statuses = None
    # A rerun's other tasks are copies, which count with the job that ran them.
    for task in sorted(folder.begun_tasks().intersection(job.spec.queued_tasks)):
        attempts = folder.task(task).attempts()
        for attempt in attempts:
            if not (start := attempt.start()):
                continue
            ended = end.time if (end := attempt.end()) else None
            if ended is None:
                statuses = statuses or job.statuses()
                if attempt is not attempts[-1] or statuses[task].state.is_final:
                    ended = _last_reading(attempt) or start["time"]
            yield Holding(
                job=f"{folder.id}_{task}",
                user=user,
                account=resources.account or "",
                start=float(start["time"]),
                end=ended,
                cpus=resources.nodes * resources.cpus_per_node,
                gpus=gpus,
                shards=resources.shards if has_gpus else 0,
            )


def _has_gpus(folder: JobFolder) -> bool:
    """A machine with no GPU runs a job that asks for one on its CPU."""
    devices = folder.read("devices")
    return devices is None or bool(devices["uuids"])


def _last_reading(attempt: Attempt) -> float | None:
    """The last sign of life of an attempt that was killed before it could record its end."""
    names = [name for name in attempt.names() if name.startswith("latest-")]
    readings = [attempt.read(name.removesuffix(".json")) for name in names]
    return max((each["time"] for each in readings if each), default=None)
