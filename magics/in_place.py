"""The end of a notebook that runs as a job: it sees the jobs that it submitted to theirs."""

import threading

from jupyter_gpu_lab.config import load_settings
from jupyter_gpu_lab.errors import JobError
from jupyter_gpu_lab.jobs import notebook
from jupyter_gpu_lab.jobs.stored import StoredJob
from jupyter_gpu_lab.schedulers.choice import is_this_machine
from jupyter_gpu_lab.store.notebooks import own_task, submitted_by
from jupyter_gpu_lab.store.records import State

_CARD_SECONDS = 3


def finish(is_complete: bool) -> None:
    """Wait for those that end by themselves, and stop the others. Raises if one has failed.

    A notebook that has failed waits only for those in place, which could not go on without it.
    """
    own = own_task()
    assert own
    folder, _, attempt = own
    settings = load_settings()
    jobs = [StoredJob(each, settings) for each in submitted_by(folder, attempt)]
    work = [job for job in jobs if job.spec.kind not in ("allocation", "live")]
    work = [job for job in work if is_complete or is_this_machine(job.spec.backend)]
    for job in work:
        _wait_for(job)
    for job in jobs:
        if job.spec.kind == "allocation":
            job.cancel()
    for thread in threading.enumerate():
        if thread.name == "gpulab-cards":  # it ends once every card shows its job's end
            thread.join(_CARD_SECONDS)
    newest = {(job.spec.name, job.spec.source): job for job in work}  # a rerun makes up for one
    for job in newest.values():
        _judge(job)


def _wait_for(job: StoredJob) -> None:
    for status in job.watch():
        if status.state.is_final:
            return
        attempt = job.folder.task(job.tasks[0]).latest()
        is_serving = attempt is not None and "endpoint.json" in attempt.names()
        if status.never or is_serving:
            job.cancel()
        if status.never:
            raise JobError(f"Job {job.id} could never start. {status.message}")


def _judge(job: StoredJob) -> None:
    """A sweep with some results is no failure, and neither is a job that the notebook stopped."""
    status = job.status()
    if status.state in (State.COMPLETED, State.CANCELLED):
        return
    text = f'Its job {job.id} ("{job.spec.name}") ended as {status.state}. {status.message}'
    if not any(each.state is State.COMPLETED for each in job.statuses().values()):
        raise JobError(text.strip())
    notebook.warn(text.strip())
