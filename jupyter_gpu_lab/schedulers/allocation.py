"""Jobs inside a held allocation. The allocation is itself a job, which watches a queue folder."""

from collections.abc import Sequence

from ..errors import SchedulerError
from ..resources import Resources
from ..store import nfs
from ..store.files import FILE_DELAY, make_folder, touch
from ..store.folder import JobFolder
from ..store.records import Queued, Spec, State
from .base import Report, Scheduler
from .host_record import read_reports


class AllocationClosed(SchedulerError):
    """It was released just as a job was sent to it."""


def why_not_fit(job: Spec, held: Spec, seconds_left: float | None) -> str | None:
    """Why a job cannot run in an allocation, or None if it can."""
    want, have = job.resources, held.resources
    if job.sweep:
        return "it is a sweep"
    if job.launcher == "sbatch" or job.launched_ranks < want.ranks:
        return "it starts its own steps"
    if job.requeue:
        return "it may be requeued"
    if more := _more_than_held(want, have, seconds_left):
        return f"it asks for more {more}"
    if not set(want.sbatch) <= set(have.sbatch) or want.mail_user not in (None, have.mail_user):
        return "it has other sbatch options"
    for name in ("partition", "account", "qos", "reservation", "gpu_type"):
        if getattr(want, name) not in (None, getattr(have, name)):
            return f"it names another {name.replace('_', ' ')}"
    return None


def _more_than_held(want: Resources, have: Resources, seconds_left: float | None) -> str | None:
    if want.nodes > have.nodes:
        return "nodes"
    if want.gpus_per_node > have.gpus_per_node:
        return "GPUs on a node"
    if want.shards > have.shards:
        return "shards"
    if want.cpus_per_task and want.cpus_per_node > have.cpus_per_node:
        return "CPUs"
    if not _memory_fits(want.memory_mb, have.memory_mb):
        return "memory"
    # The same limit is let in: both may have come from the same defaults.
    has_own_limit = want.seconds != have.seconds
    if has_own_limit and want.seconds and seconds_left is not None and want.seconds > seconds_left:
        return "time than is left"
    return None


def _memory_fits(wanted_mb: int | None, held_mb: int | None) -> bool:
    """None is the site's default, which we do not know, and 0 is all of a node's."""
    if wanted_mb is None or held_mb == 0:
        return True
    return 0 < wanted_mb <= (held_mb or 0)


class InAllocation:
    def __init__(self, backend: Scheduler) -> None:
        self._backend = backend

    def directives(self, spec: Spec) -> list[str]:
        return [f"# Inside the allocation {spec.allocation}"]

    def submit(self, folder: JobFolder) -> None:
        """Leave a ticket in the allocation's queue.

        We write the ticket and then look for `closed`. An idle allocation writes `closed` and then
        looks for tickets. So at least one of us sees the other, and no job is left in the queue.
        """
        held = folder.sibling(str(folder.spec.allocation))
        folder.mark_queued(Queued({"allocation": [0]}))
        make_folder(held.queue)
        ticket = held.queue / folder.id
        touch(ticket)
        if nfs.exists(held.path / "closed"):
            try:
                ticket.unlink()  # whoever removes the ticket has the job
            except FileNotFoundError:
                return
            raise AllocationClosed(f"The allocation {held.id} has just been released.")

    def reports(self, folder: JobFolder, tasks: Sequence[int], urgent: bool) -> dict[int, Report]:
        own = read_reports(folder).get(0)
        if own and own.state.is_final:
            return {0: own}
        held = folder.sibling(str(folder.spec.allocation))
        if own is None and folder.cancel_requested(0):
            return {0: Report(State.CANCELLED)}
        if own is None and _was_never_sent(folder, held):
            return {}
        exists = (held.path / "job.json").exists()
        outer = self._backend.reports(held, [0], urgent).get(0) if exists else None
        if outer is None or outer.state.is_final:
            return {0: _after_allocation(folder, held, outer)}
        if outer.state is State.UNKNOWN or not held.task(0).attempts():
            return {0: outer}
        return {0: own if own and own.state is not State.UNKNOWN else Report(State.PENDING)}

    def state_in_log(self, log: str) -> State | None:
        return self._backend.state_in_log(log)

    def cancel(self, folder: JobFolder, task: int | None) -> None:
        """The job's host watches for the mark in the folder."""


def _was_never_sent(folder: JobFolder, held: JobFolder) -> bool:
    """Whether its submit was cut short: long after, it has no ticket and was not taken."""
    if nfs.age_of(folder.path / "job.json") <= FILE_DELAY:
        return False
    return not (nfs.exists(held.queue / folder.id) or nfs.exists(folder.path / "taken"))


def _after_allocation(folder: JobFolder, held: JobFolder, outer: Report | None) -> Report:
    """The report on a job whose allocation has ended."""
    own = read_reports(folder).get(0)  # again: it may have ended while we asked the scheduler
    if own and own.state.is_final:
        return own
    words = f"Its allocation, {held.id}, ended."
    if outer is None or outer.state is State.COMPLETED:
        return Report(State.CANCELLED, words)
    if outer.state is State.FAILED and not folder.task(0).attempts():
        return Report(
            State.CANCELLED,
            f"Its allocation, {held.id}, failed before this job could start. Rerun it.",
        )
    return Report(outer.state, words)
