"""What a card says of a job that runs a whole notebook."""

from ...store.notebooks import executed_copy, progress_of
from ...store.records import State
from ..stored import StoredJob
from ..verdict import Status
from .records import Summary


def with_progress(facts: Summary, job: StoredJob, status: Status) -> Summary:
    return {**facts, "cell": _place(job, status), "copy": _copies(job)}


def _place(job: StoredJob, status: Status) -> str:
    """The cell that it is running, or at which it ended."""
    if job.is_whole_sweep or status.state in (State.PENDING, State.COMPLETED):
        return ""
    progress = progress_of(job.folder, job.tasks[0])
    if progress is None:
        return ""
    verb = "It ended in" if status.state.is_final else "Running"
    return f"{verb} cell {progress['number']} of {progress['count']}: {progress['line']}"


def _copies(job: StoredJob) -> str:
    """The path of its executed copy, with `*` for the tasks of a sweep. Empty before it starts."""
    first = job.tasks[0]
    if not job.folder.begun_tasks() or not (job.is_whole_sweep or _has_copy(job, first)):
        return ""
    path = executed_copy(job.folder, first)
    return str(path.parents[2] / "*" / path.parent.name / path.name if job.is_whole_sweep else path)


def _has_copy(job: StoredJob, task: int) -> bool:
    return executed_copy(job.folder, task).exists()
