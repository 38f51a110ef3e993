"""Queues a copy of a job, or of those of its tasks that did not complete."""

import shutil
import time
from collections.abc import Callable
from dataclasses import replace

from ..debug import suppress
from ..errors import JobError
from ..notifications.outbox import Outbox
from ..store import packing
from ..store.folder import JobFolder
from ..store.home import Home
from ..store.notebooks import check_may_rerun
from ..store.records import State
from ..store.runs import copy_for_rerun
from ..store.trials import copy_picks
from . import notebook
from .options.request import Options
from .options.rerun import changed_spec
from .queueing import enqueue, new_folder
from .stored import StoredJob


def rerun_job(
    job: StoredJob, failed: bool, changes: Options, warn: Callable[[str], None] = notebook.warn
) -> StoredJob:
    """The tasks that are not run again are copied into the new job as they ended."""
    _check_may_rerun(job)
    old, again = job.folder, _tasks_to_rerun(job, failed)
    kept = set(job.spec.tasks) - set(again)
    spec, remarks = changed_spec(job.spec, changes, job.settings, bool(kept))
    for remark in remarks:
        warn(remark)
    with new_folder(Home(old.home)) as folder:
        for task in kept:
            if not StoredJob(old, job.settings, task).state.is_final:
                raise JobError(f"Other tasks of job {old.id} are still going. Wait for them.")
        packing.copy_tasks(old, folder, kept)
        if job.spec.search and (failed or job.task is not None):
            copy_picks(old, folder, again)
        if job.spec.notify:
            Outbox(folder).open(Outbox(old).urls())
        copy_for_rerun(old, folder)
        only = again if job.spec.sweep else None
        spec = replace(spec, created=time.time(), only_tasks=only, allocation=None)
        enqueue(folder, spec, old.read("env"), job.settings, changes.queue, original=old)
    _copy_tensorboard_logs(old, folder, kept)  # only now has it a spec, which names their folder
    return StoredJob(folder, job.settings, job.task)


def _check_may_rerun(job: StoredJob) -> None:
    if job.spec.kind == "live":
        raise JobError(f"Job {job.id} is live workers. `%alloc restart` gives new ones.")
    if job.folder.read("within"):
        check_may_rerun(job.folder)
    job.folder.check_has_data()


def _tasks_to_rerun(job: StoredJob, failed: bool) -> list[int]:
    states = {task: status.state for task, status in job.statuses().items()}
    if not failed:
        return list(states)
    if not all(state.is_final for state in states.values()):
        raise JobError(f"Job {job.id} is still going. Wait for it, or cancel it, first.")
    again = [task for task, state in states.items() if state is not State.COMPLETED]
    if not again:
        raise JobError(f"No task of job {job.id} has failed, so there is nothing to rerun.")
    return again


def _copy_tensorboard_logs(old: JobFolder, new: JobFolder, tasks: set[int]) -> None:
    for task in tasks:
        with suppress(OSError):  # the task may have no logs
            shutil.copytree(old.tensorboard_logs(task), new.tensorboard_logs(task), symlinks=True)
