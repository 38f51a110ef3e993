"""What a job that runs a whole notebook keeps in its folder."""

import os
from pathlib import Path
from typing import Any, TypedDict

from ..errors import JobError
from .files import names_in, touch
from .folder import Attempt, JobFolder

FORMAT = 1
# In a kernel's environment it has submits run in place. It is 1, or the running notebook's path.
IN_PLACE = "GPULAB_IN_PLACE"
# The paths of the notebooks whose jobs this process descends from, one to a line.
RUNNING = "GPULAB_NOTEBOOKS"
_SUBMITTED = "submitted-"  # before a job's id: a mark in the attempt that submitted it

submitted_here: list[JobFolder] = []  # in place, by a kernel that is no job's


class Plan(TypedDict):
    """How to run a notebook. It is the stored notebook's `metadata.gpulab`."""

    format: int
    kernel: dict[str, Any] | None  # an installed kernel's spec, or None for the job's own Python
    fixed: dict[str, str]  # by --set: Python for each target, such as `lr` or `cfg["lr"]`
    targets: dict[str, str]  # of the swept parameters, by name
    points: list[dict[str, str]]  # for each task, Python for those of them that are known by now
    reads: list[str]  # the names that it reads and does not assign first
    image: str | None  # as it was typed
    pip: list[str]


class Progress(TypedDict):
    """`cell.json`: the cell that an attempt is running, or ran last."""

    format: int
    number: int  # from 1, among the cells that run. So it is the copy's execution count
    count: int
    line: str  # its first


def tags_of(cell: Any) -> list[str]:
    return cell.metadata.get("tags", [])


def is_run(cell: Any) -> bool:
    """As nbclient decides it."""
    is_code = cell.cell_type == "code" and bool(cell.source.strip())
    return is_code and "skip-execution" not in tags_of(cell)


def code_cells(document: Any) -> list[Any]:
    """Those that run."""
    return list(filter(is_run, document.cells))


def executed_copy(folder: JobFolder, task: int) -> Path:
    return folder.task(task).files / os.path.basename(folder.spec.argv[0])


def progress_of(folder: JobFolder, task: int) -> Progress | None:
    attempt = folder.task(task).latest()
    return attempt.read("cell") if attempt else None


def own_task() -> tuple[JobFolder, int, Attempt] | None:
    """The job, task and attempt whose notebook this process is running, if there is one."""
    if not (os.environ.get(IN_PLACE) and os.environ.get("GPULAB_CHECKPOINTS")):
        return None
    task = Path(os.environ["GPULAB_CHECKPOINTS"]).parent
    folder = JobFolder(task.parent.parent)
    if not task.is_dir() or folder.spec.kind != "notebook":
        return None
    index = int(task.name)
    return folder, index, folder.task(index).attempt(int(os.environ["GPULAB_ATTEMPT"]))


def note_submit(job: JobFolder) -> None:
    """If a notebook's job is submitting this one, it has to see it to its end."""
    if own := own_task():
        folder, task, attempt = own
        touch(attempt.path / f"{_SUBMITTED}{job.id}")
        place = {"job": folder.id, "task": task, "attempt": attempt.number}
        job.write("within", {"format": FORMAT} | place)
    else:
        submitted_here.append(job)


def check_may_rerun(job: JobFolder) -> None:
    """One that ran in place on a cluster's node would now run here, perhaps on a login node."""
    outer = job.sibling(job.read("within")["job"])
    is_gone = not (outer.path / "job.json").exists()
    if (
        not own_task()
        and job.spec.backend == "local"
        and (is_gone or outer.spec.backend != "local")
    ):
        raise JobError(
            f"Job {job.id} ran in place, inside the notebook's job {outer.id}. "
            "Rerun that one, or submit the cell."
        )


def submitted_by(folder: JobFolder, attempt: Attempt) -> list[JobFolder]:
    """Oldest first, and without those that have been deleted."""
    marks = sorted(name for name in names_in(attempt.path) if name.startswith(_SUBMITTED))
    jobs = [folder.sibling(mark.removeprefix(_SUBMITTED)) for mark in marks]
    return [job for job in jobs if (job.path / "job.json").exists()]
