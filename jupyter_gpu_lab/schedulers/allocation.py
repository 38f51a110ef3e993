"""Jobs inside a held allocation. The allocation is itself a job, which watches a queue folder."""

from collections.abc import Sequence

from ..errors import SchedulerError
from ..store import nfs
from ..store.files import FILE_DELAY, make_folder, touch
from ..store.folder import JobFolder
from ..store.records import Queued, Spec, State
from .base import Report, Scheduler
from .host import read_reports


class AllocationClosed(SchedulerError):
    """It was released just as a job was sent to it."""


def why_not_fit(job: Spec, held: Spec, seconds_left: float | None) -> str | None:
    """Why a job cannot run in an allocation, or None if it can."""
    want, have = job.resources, held.resources
    named = ("partition", "account", "qos", "reservation", "gpu_type")
    reasons = {
        "it is a sweep": job.sweep,
        "it starts its own steps": job.launcher == "sbatch" or job.launched_ranks < want.ranks,
        "it may be requeued": job.requeue,
        "it asks for more nodes": want.nodes > have.nodes,
        "it asks for more GPUs on a node": want.gpus_per_node > have.gpus_per_node,
        "it asks for more shards": want.shards > have.shards,
        "it asks for more CPUs": want.cpus_per_task and want.cpus_per_node > have.cpus_per_node,
        "it asks for more memory": want.memory_mb is not None
        and have.memory_mb != 0
        and not 0 < want.memory_mb <= (have.memory_mb or 0),
        "it asks for more time than is left": want.seconds
        and seconds_left is not None
        and want.seconds > seconds_left
        and want.seconds != have.seconds,  # as when both come from the same defaults
        "it has other sbatch options": not set(want.sbatch) <= set(have.sbatch)
        or want.mail_user not in (None, have.mail_user),
    } | {
        f"it names another {name.replace('_', ' ')}": getattr(want, name)
        not in (None, getattr(have, name))
        for name in named
    }
    return next((reason for reason, applies in reasons.items() if applies), None)


class InAllocation:
    def __init__(self, backend: Scheduler) -> None:
        self._backend = backend

    def directives(self, spec: Spec) -> list[str]:
        return [f"# Inside the allocation {spec.allocation}"]

    def submit(self, folder: JobFolder) -> None:
        held = folder.sibling(str(folder.spec.allocation))
        folder.mark_queued(Queued({"allocation": [0]}))
        make_folder(held.queue)
        touch(ticket := held.queue / folder.id)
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
        is_late = own is None and nfs.age_of(folder.path / "job.json") > FILE_DELAY
        traces = (held.queue / folder.id, folder.path / "taken")
        if is_late and not any(map(nfs.exists, traces)):
            return {}  # the submit was cut short
        exists = (held.path / "job.json").exists()
        outer = self._backend.reports(held, [0], urgent).get(0) if exists else None
        if outer is None or outer.state.is_final:
            if (own := read_reports(folder).get(0)) and own.state.is_final:
                return {0: own}
            ordinary = outer is None or outer.state is State.COMPLETED
            state = State.CANCELLED if outer is None or ordinary else outer.state
            return {0: Report(state, f"Its allocation, {held.id}, ended.")}
        if outer.state is State.UNKNOWN or not held.task(0).attempts():
            return {0: outer}
        return {0: own if own and own.state is not State.UNKNOWN else Report(State.PENDING)}

    def cancel(self, folder: JobFolder, task: int | None) -> None:
        """The job's host watches for the mark in the folder."""
