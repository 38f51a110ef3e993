"""Deletes one job, or only its data, unless it is still needed."""

from ..config import GpuLab
from ..debug import note_swallowed, suppress
from ..errors import GpulabError, JobError
from ..store import packing
from ..store.files import names_in
from ..store.home import Home
from ..store.records import State
from . import notebook, submitted
from .stored import StoredJob


def delete_job(job: StoredJob, data_only: bool = False) -> None:
    Home(job.folder.home).release(remove_job(job, data_only))
    for remark in remove_on_hosts(job.settings):
        notebook.warn(remark)


def remove_job(job: StoredJob, data_only: bool) -> set[str]:
    """The first half of `delete_job`. Returns the digests that the caller must release."""
    if job.task is not None:
        raise JobError(f"A task cannot be deleted alone. Delete its sweep, {job.folder.id}.")
    _check_not_needed(job)
    with suppress(GpulabError):
        submitted.forget_all_of(job.folder)
        if job.spec.ssh:
            from ..schedulers.ssh.removing import note_removal

            note_removal(job.folder.home, job.spec.ssh, job.id, data_only)
    if data_only:
        return packing.drop_data(job.folder)
    digests = set(names_in(job.folder.refs))
    job.folder.remove()
    return digests


def _check_not_needed(job: StoredJob) -> None:
    """Refuse while this job, or one that comes after it, is still going."""
    children = [
        StoredJob(job.folder.sibling(job_id), job.settings)
        for job_id in names_in(job.folder.children)
    ]
    for each in [job, *children]:
        try:
            state = each.state
        except GpulabError as error:
            note_swallowed(error)
            continue  # damaged or gone: deleting is the remedy
        is_out_of_reach = state is State.UNKNOWN and each.spec.ssh  # perhaps for good
        if not state.is_final and not (is_out_of_reach and each.folder.cancel_requested(0)):
            whose = "" if each is job else f" and needs the results of {job.id}"
            raise JobError(f"Job {each.id} is {state}{whose}. Cancel it, or wait for it, first.")


def remove_on_hosts(settings: GpuLab) -> list[str]:
    """The other copies of the jobs that have been deleted here. Returns remarks."""
    if not names_in(Home(settings.home_path).to_remove):
        return []
    from ..schedulers.ssh import removing

    return removing.remove_on_hosts(settings.home_path)
