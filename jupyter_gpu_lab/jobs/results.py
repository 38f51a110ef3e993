"""Brings a task's results into this process: into the notebook's objects, or as a copy."""

from collections.abc import Iterator, Mapping, Sequence
from enum import Enum, auto
from typing import Any

from ..errors import JobError, StoreError, TransferError
from ..state import pull
from ..state.analysis.variables import display_name
from ..state.ranks.reading import read_result
from ..state.records import LAST, Result, inputs_of, is_variable
from ..store.blobs import Blobs
from ..store.files import wait_for_file
from ..store.folder import JobFolder
from ..store.records import State
from . import notebook, pulled, pulling, ranks
from .progress import progress_bar
from .pulling import PulledAlready, Wanted
from .stored import StoredJob
from .verdict import Status


class NotPulled(Enum):
    """Why a job had nothing to pull."""

    NOT_A_CELL = auto()
    NO_RESULT = auto()


def pull_job(
    job: StoredJob, status: Status, force: bool = False, names: Sequence[str] = ()
) -> pull.Pulled | PulledAlready | NotPulled:
    """Apply a task's results to the notebook. `Job.pull`, `%jobs pull` and `--wait` all come here.

    A cell that failed has results too, if it lived to store its variables.
    """
    task = job.one_task("pull")
    if job.spec.kind != "cell":
        return NotPulled.NOT_A_CELL
    wanted = Wanted() if force or names else pulling.still_wanted(job, None)
    if isinstance(wanted, PulledAlready):
        return wanted
    if not status.state.is_final or _stored_result(job.folder, task) is None:
        return NotPulled.NO_RESULT
    result, blobs = _required_result(job.folder, task)
    if names:
        keys = pulling.keys_named(names, job, result)
        wanted = Wanted(keys) if force else pulling.still_wanted(job, keys)
        if isinstance(wanted, PulledAlready):
            return wanted
    with progress_bar(blobs, "Loading results", result["size"]):
        done = pulling.pull_result(job, result, blobs, wanted, force)
    pulled.note_lost(done.lost)
    ranks.note_pull(job.id, result, done.names)
    if (shell := notebook.shell()) and not names:
        for name in result["extensions"]:
            shell.extension_manager.load_extension(name)
    for note in done.notes + pull.note_on_old_holders(done.replaced):
        notebook.warn(note)
    return done


def pull_and_report(job: StoredJob, force: bool, names: Sequence[str] = ()) -> None:
    """A pull that the user asked for: say what came of it, and raise if there can be none."""
    job.one_task("pull")  # a sweep is refused before the scheduler is asked about it
    status = job.status()
    done = pull_job(job, status, force, names)
    if done is NotPulled.NOT_A_CELL:
        raise JobError(f"Job {job.id} is not a cell, so it has no variables. Use result().")
    if done is NotPulled.NO_RESULT:
        raise job.no_result_error(status)
    if isinstance(done, PulledAlready):
        notebook.say(_on_second_pull(job, names, done.edited))
        return
    if status.state is not State.COMPLETED:
        notebook.warn(f"These are the variables as the job left them when it {status.state}.")
    pulled_names = ", ".join(done.names or names) or "nothing had changed"
    notebook.say(f"Pulled from job {job.id}: {pulled_names}")
    if done.affected:
        notebook.say(f"Changed with that, as they share objects: {_listed(done.affected)}")
    if done.kept:
        notebook.say(f"Loop variables that keep this notebook's values: {_listed(done.kept)}")


def _on_second_pull(job: StoredJob, names: Sequence[str], edited: set[str]) -> str:
    again = f"pull({''.join(f'{name!r}, ' for name in names)}force=True)"
    if edited:
        return (
            f"Nothing was loaded from job {job.id}: you have changed {_listed(edited)} since it "
            f"was pulled. {again} overwrites that."
        )
    what = f"{', '.join(names)} of job" if names else "Job"
    return f"{what} {job.id} has been pulled already. {again} loads it again."


def _listed(keys: set[str]) -> str:
    return ", ".join(sorted(map(display_name, keys)))


def was_pulled(job: StoredJob) -> bool:
    """Whether this kernel has pulled all of it, and no other task of its sweep since."""
    return pulled.holds_whole((job.folder.id, job.task or 0))


def _stored_result(folder: JobFolder, task: int, rank: int = 0) -> Result | None:
    """The latest attempt's record. A completed one has written it, so it is waited for."""
    attempt = folder.task(task).latest()
    if attempt is None:
        return None
    end = attempt.end()
    if end and end.outcome == "completed":
        path = attempt.path / "result.json"
        if path.name not in attempt.names() and not wait_for_file(path, attempt.end_path()):
            raise StoreError(f"{path} is missing. Rerun the job.")
    return read_result(attempt, inputs_of(folder.spec), rank)


def _required_result(folder: JobFolder, task: int, rank: int = 0) -> tuple[Result, Blobs]:
    """The record, and the store to load its data from."""
    folder.check_has_data()
    result = _stored_result(folder, task, rank)
    if result is None:
        whose = f"Rank {rank} of job" if rank else "Job"
        raise JobError(f"{whose} {folder.id} left no variables. Its logs() may say why.")
    blobs = folder.blobs()
    if attempt := folder.task(task).latest():
        blobs.written_after = attempt.end_path()
    return result, blobs


class Variables(Mapping[str, Any]):
    """What a cell assigned or changed, by name."""

    def __init__(self, values: dict[str, Any], lost: dict[str, str]) -> None:
        self._values = {key: value for key, value in values.items() if is_variable(key)}
        self._lost = lost

    def __getitem__(self, name: str) -> Any:
        if name in self._lost and name not in self._values:
            raise KeyError(pull.lost_notes({name: self._lost[name]})[0])
        return self._values[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        return repr(self._values)


def result_of(job: StoredJob, rank: int = 0) -> Any:
    """A function's return value, or copies of a cell's variables. A program has neither."""
    task, rank = job.one_task("result"), ranks.checked_rank(job, rank)
    status = job.status()
    if status.state is not State.COMPLETED:
        raise job.no_result_error(status)
    if job.spec.kind not in ("cell", "function"):
        return None
    result, blobs = _required_result(job.folder, task, rank)
    with progress_bar(blobs, "Loading results", result["size"]):
        inputs = inputs_of(job.spec)
        values, lost = pull.copy_of_result(inputs, result, blobs, notebook.namespace())
    if job.spec.kind == "function" and LAST in lost:
        raise TransferError(
            f"The function's return value could not be brought back ({lost[LAST]})."
        )
    for note in pull.lost_notes(lost):
        notebook.warn(note)
    return values[LAST] if job.spec.kind == "function" else Variables(values, lost)
