"""Gives an allocation back, after the work that is in it has been named and kept."""

from collections.abc import Callable

from ..errors import GpulabError, JobError, SchedulerError
from ..store import live
from ..store.records import State
from .allocations import unended_jobs_in
from .interrupting import interrupt, wait_until_stopped
from .stored import StoredJob

Say = Callable[[str], None]


def release(allocation: StoredJob, say: Say) -> None:
    """It stays held if a job goes on, since ending it would discard that job's work."""
    if allocation.spec.kind != "allocation":
        raise JobError(f"Job {allocation.id} is not an allocation. Interrupt it, or cancel it.")
    try:
        while jobs := jobs_in(allocation):  # the notebook may send another meanwhile
            _stop(allocation, jobs, say)
    except GpulabError:
        if allocation.spec.ssh and allocation.state is State.UNKNOWN:
            raise _left_to_host(allocation) from None
        raise
    _end_workers(allocation, say)
    allocation.cancel()
    say(f"Released the allocation {allocation.id}.")


def jobs_in(allocation: StoredJob) -> list[StoredJob]:
    """The user's own that run or wait there, oldest first."""
    folders = unended_jobs_in(allocation.folder)
    jobs = [StoredJob(folder, allocation.settings) for folder in folders]
    return [job for job in jobs if job.spec.kind != "live" and not job.state.is_final]


def _stop(allocation: StoredJob, jobs: list[StoredJob], say: Say) -> None:
    running = [job for job in jobs if job.state is not State.PENDING]
    for job in jobs:  # these first, or they would start in the others' place
        if job not in running:
            job.cancel()
            say(
                f"Cancelled {_named(job)}, which had not started. To queue it: %jobs rerun {job.id}"
            )
    for job in running:
        say(f"Interrupting {_named(job)}, which runs in the allocation.")
        try:
            interrupt(job)
        except GpulabError as error:
            if not job.state.is_final:
                raise _still_held(allocation, error) from None
    for job in running:
        if trouble := wait_until_stopped(job):
            raise _still_held(allocation, trouble)
        if _has_variables(job):
            say(f"Job {job.id} has kept its work. To load it: %jobs pull {job.id}")
        elif job.spec.kind == "cell":
            say(f"Job {job.id} left no variables. To run it again: %jobs rerun {job.id}")


def _end_workers(allocation: StoredJob, say: Say) -> None:
    folder = live.workers_of(allocation.folder)
    workers = folder and StoredJob(folder, allocation.settings)
    if not workers or workers.state.is_final:
        return
    from .live.starting import store_and_end  # which a server has no other use for

    cell = ", and the cell that they run" if live.is_busy(workers.folder) else ""
    say(f"Stopping the live workers ({workers.id}){cell}.")
    try:
        if text := store_and_end(workers):
            say(text)
    except JobError as error:
        if not workers.state.is_final:
            raise _still_held(allocation, error) from None
        say(str(error))  # holding on would bring nothing back


def _left_to_host(allocation: StoredJob) -> SchedulerError:
    from ..schedulers.ssh.scheduler import Ssh

    Ssh(str(allocation.spec.ssh), allocation.folder.home).release_later(allocation.folder)
    return SchedulerError(
        f"The allocation {allocation.id} is not released yet. As soon as the link is back, its "
        f"jobs are interrupted and it is released. {allocation.status().message}"
    )


def _still_held(allocation: StoredJob, why: object) -> JobError:
    return JobError(f"The allocation {allocation.id} is still held. {why}")


def _has_variables(job: StoredJob) -> bool:
    attempt = job.folder.task(0).latest()
    names = attempt.names() if attempt else set()
    return job.spec.kind == "cell" and bool({"result.json", "kept.json"} & names)


def _named(job: StoredJob) -> str:
    return f'job {job.id} ("{job.spec.name}")'
