"""The notebook's stop button, for a job: it raises KeyboardInterrupt there, and keeps the work."""

import time
from collections.abc import Iterator

from ..errors import JobError, SchedulerError, StoreError
from ..schedulers.choice import scheduler_for
from ..store import nfs, requests
from ..store.files import names_in
from ..store.folder import Attempt
from ..store.records import State
from .hints import call_on
from .stored import StoredJob

_SECOND_CLICK_SECONDS = 5  # a second interrupt so soon would only cut `finally` short
_START_SECONDS = 10  # from when the scheduler calls a job running until its folder shows it
_WAIT_SECONDS = 120


def interrupt(job: StoredJob) -> None:
    """Ask for it, and return. Of a sweep, the tasks that have not begun are cancelled."""
    if job.spec.kind == "allocation":
        raise JobError(f"Job {job.id} is an allocation, and runs no code. Use %alloc release.")
    states = {task: status.state for task, status in job.statuses().items()}
    running = [task for task, state in states.items() if state is State.RUNNING]
    if not running:
        raise not_running_error(job, "interrupt")
    # These first, or they would start in the others' place.
    _cancel_tasks(job, [task for task, state in states.items() if state is State.PENDING])
    for task in running:
        if attempt := running_attempt(job, task):
            _send(job, attempt)
        else:
            _cancel_tasks(job, [task])


def cancel_each(jobs: list[StoredJob]) -> Iterator[StoredJob]:
    """Gives each once it is cancelled. Trouble with one must not leave the others running."""
    troubles = []
    for job in jobs:
        try:
            job.cancel()
        except SchedulerError as error:
            troubles.append(str(error))
        else:
            yield job
    if troubles:
        raise SchedulerError("\n".join(troubles))


def _cancel_tasks(job: StoredJob, tasks: list[int]) -> None:
    named = [task if job.spec.sweep else None for task in tasks]
    for task in named:
        job.folder.request_cancel(task)
    for task in named:
        scheduler_for(job.spec, job.settings).cancel(job.folder, task)


def _send(job: StoredJob, attempt: Attempt) -> None:
    sent = requests.names_among(names_in(attempt.path), "interrupt")
    if all(nfs.age_of(attempt.path / f"{name}.json") > _SECOND_CLICK_SECONDS for name in sent):
        try:
            requests.send(attempt, requests.Request("interrupt"))
        except OSError as error:
            raise StoreError(
                f"The job cannot be asked to stop ({error.strerror}: {attempt.path}). "
                f"Make room and try again, or discard its work: {call_on(job.id, 'cancel()')}"
            ) from None


def interrupt_and_wait(job: StoredJob) -> str:
    interrupt(job)
    return wait_until_stopped(job)


def wait_until_stopped(job: StoredJob) -> str:
    """Returns what the user should know, if an interrupted job has not simply ended."""
    deadline, cancel = time.monotonic() + _WAIT_SECONDS, call_on(job.id, "cancel()")
    for status in job.watch():
        if status.state.is_final:
            return ""
        if not job.is_whole_sweep and _has_gone_on(job):
            if job.spec.kind == "live":
                return "The live workers have been interrupted, and keep their variables."
            return f"Job {job.id} has caught the interrupt, and goes on. To end it: {cancel}"
        if time.monotonic() > deadline:
            break
    return f"Job {job.id} is still stopping. To end it now, and discard its work: {cancel}"


def _has_gone_on(job: StoredJob) -> bool:
    """A cell that catches the interrupt has its request withdrawn."""
    return not is_stopping(job) and not job.folder.cancel_requested(job.tasks[0])


def is_stopping(job: StoredJob) -> bool:
    """Whether a running task has been interrupted."""
    attempt = job.folder.task(job.tasks[0]).latest()
    return attempt is not None and bool(requests.names_among(attempt.names(), "interrupt"))


def running_attempt(job: StoredJob, task: int) -> Attempt | None:
    """Of a task that the scheduler calls running. None if our code has yet to start there."""
    deadline = time.monotonic() + _START_SECONDS
    while time.monotonic() < deadline:
        attempt = job.folder.task(task).latest()
        end = attempt.end() if attempt else None
        if attempt and not (end and end.outcome == "requeue"):
            return attempt
        time.sleep(0.2)
    return None


def not_running_error(job: StoredJob, verb: str) -> JobError:
    status = job.status()
    if status.state.is_final:
        pull = call_on(job.id, "pull()")
        remedy = f"{pull} gives any variables that it left." if job.spec.kind == "cell" else ""
        text = f"Job {job.id} has ended as {status.state}, so there is nothing to {verb}. {remedy}"
    elif status.state is State.UNKNOWN:
        text = f"Job {job.id} cannot be reached now. {status.message}"
    else:
        text = (
            f"Job {job.id} is pending, so there is nothing to {verb} yet. "
            f"Try again once it runs, or take it out of the queue: {call_on(job.id, 'cancel()')}"
        )
    return JobError(text.strip())
