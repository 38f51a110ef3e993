"""Cancels a job or releases an allocation, for `schedulers.ssh.stops`. Either may come twice."""

from ...config import load_settings
from ...schedulers.choice import scheduler_for
from ...store.folder import JobFolder
from ..stored import StoredJob
from .place import folder_of
from .taking import wait_or_refuse


def stop(name: str, verb: str) -> None:
    """`name` is a job's id, or `ID_3` for a task."""
    job_id, _, task = name.partition("_")
    folder = folder_of(job_id)
    wait_or_refuse(folder)
    if verb == "cancel":
        cancel_job(folder, int(task) if task else None)
    else:
        from ..releasing import release

        release(StoredJob(folder, load_settings()), say=lambda text: None)


def cancel_job(folder: JobFolder, task: int | None) -> None:
    if (folder.path / "job.json").exists():
        folder.request_cancel(task)
        scheduler_for(folder.spec, load_settings()).cancel(folder, task)
