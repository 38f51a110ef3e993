"""Brings a task's results into this process: into the notebook's objects, or as a copy."""

import time
from collections.abc import Iterator, Mapping, Sequence
from enum import Enum, auto
from typing import Any

from ...errors import ConflictError, JobError, StoreError, TransferError
from ...state import pull
from ...state.analysis.variables import display_name
from ...state.ranks.reading import is_whole, read_result
from ...state.records import LAST, Result, inputs_of, is_variable
from ...store.blobs import Blobs
from ...store.files import wait_for_file
from ...store.folder import JobFolder
from ...store.records import State
from ...store.snapshots import Moment, Snapshot, moment_kept, read_kept
from .. import notebook, pulled
from ..hints import call_on
from ..progress import progress_bar
from ..stored import StoredJob
from ..verdict import Status
from . import pulling, ranks
from .pulling import PulledAlready, Wanted


class NotPulled(Enum):
    """Why a job had nothing to pull."""

    NOT_A_CELL = auto()
    NO_RESULT = auto()


def pull_job(
    job: StoredJob, status: Status, force: bool = False, names: Sequence[str] = ()
) -> pull.Pulled | PulledAlready | NotPulled:
    """Apply a task's results to the notebook. `Job.pull`, `%jobs pull` and `--wait` all come here.

    A cell that failed or was stopped has results too, if it stored its variables or a snapshot.
    """
    task = job.one_task("pull")
    if job.spec.kind != "cell":
        return NotPulled.NOT_A_CELL
    wanted = Wanted() if force or names else pulling.still_wanted(job, None)
    if isinstance(wanted, PulledAlready):
        return wanted
    if not status.state.is_final or _stored_result(job.folder, task) is None:
        return NotPulled.NO_RESULT
    result, blobs = required_result(job.folder, task)
    if names:
        keys = pulling.keys_named(names, job, result)
        wanted = Wanted(keys) if force else pulling.still_wanted(job, keys)
        if isinstance(wanted, PulledAlready):
            return wanted
    with progress_bar(blobs, "Loading results", result["size"]):
        try:
            done = pulling.pull_result(job, result, blobs, wanted, force)
        except ConflictError as conflict:
            conflict.args = (f"{conflict} To overwrite yours: {_forced_pull(job, names)}",)
            raise
    _after_pull(job, status, result, done, is_of_all=not names)
    return done


def _after_pull(
    job: StoredJob, status: Status, result: Result, done: pull.Pulled, is_of_all: bool
) -> None:
    """Notes what did not come back, loads the cell's extensions, and warns."""
    pulled.note_lost(done.lost)
    ranks.note_pull(job.id, result, done.names)
    if (shell := notebook.shell()) and is_of_all:
        for name in result["extensions"]:
            shell.extension_manager.load_extension(name)
    if "moment" in result and not _has_raised(job, status):
        notebook.warn(_on_unfinished(job, status.state, result["moment"]))
    for note in done.notes + pull.note_on_old_holders(done.replaced):
        notebook.warn(note)


def pull_and_report(job: StoredJob, force: bool, names: Sequence[str] = ()) -> None:
    """A pull that the user asked for: say what came of it, and raise if there can be none."""
    job = job.or_best()
    job.one_task("pull")  # a sweep is refused before the scheduler is asked about it
    status = job.status()
    done = pull_job(job, status, force, names)
    if done is NotPulled.NOT_A_CELL:
        remedy = call_on(
            job.id, "result()" if job.spec.kind in ("function", "notebook") else "logs()"
        )
        raise JobError(f"Job {job.id} is not a cell, so it has no variables. Use {remedy}")
    if done is NotPulled.NO_RESULT:
        raise job.no_result_error(status)
    if isinstance(done, PulledAlready):
        notebook.say(_on_second_pull(job, names, done.edited))
        return
    if _has_raised(job, status):
        notebook.warn(f"These are the variables as the job left them when it {status.state}.")
    pulled_names = ", ".join(done.names or names) or "nothing had changed"
    notebook.say(f"Pulled from job {job.id}: {pulled_names}")
    if done.affected:
        notebook.say(f"Changed with that, as they share objects: {_listed(done.affected)}")
    if done.kept:
        notebook.say(f"Loop variables that keep this notebook's values: {_listed(done.kept)}")


def _has_raised(job: StoredJob, status: Status) -> bool:
    """Whether its variables are those that an error of its own left, and no snapshot's."""
    attempt = job.folder.task(job.task or 0).latest()
    is_failure = status.state in (State.FAILED, State.OUT_OF_MEMORY)
    return is_failure and attempt is not None and "result.json" in attempt.names()


def _forced_pull(job: StoredJob, names: Sequence[str]) -> str:
    return call_on(job.id, f"pull({''.join(f'{name!r}, ' for name in names)}force=True)")


def _on_second_pull(job: StoredJob, names: Sequence[str], edited: set[str]) -> str:
    again = _forced_pull(job, names)
    if edited:
        return (
            f"Nothing was loaded from job {job.id}: you have changed {_listed(edited)} since it "
            f"was pulled. To overwrite that: {again}"
        )
    what = f"{', '.join(names)} of job" if names else "Job"
    return f"{what} {job.id} has been pulled already. To load it again: {again}"


def _listed(keys: set[str]) -> str:
    return ", ".join(sorted(map(display_name, keys)))


def was_pulled(job: StoredJob) -> bool:
    """Whether this kernel has pulled all of it, and no other task of its sweep since."""
    return pulled.holds_whole((job.folder.id, job.task or 0))


def _stored_result(folder: JobFolder, task: int, rank: int = 0) -> tuple[Result, Blobs] | None:
    """The latest attempt's record, and the store to load its data from.

    A completed one has written it, so it is waited for. Any other may have kept a snapshot.
    """
    attempt = folder.task(task).latest()
    if attempt is None:
        return None
    end = attempt.end()
    is_completed = end is not None and end.outcome == "completed" and not folder.is_pruned(task)
    if is_completed:
        path = attempt.path / "result.json"
        if path.name not in attempt.names() and not wait_for_file(path, attempt.end_path()):
            raise StoreError(f"{path} is missing. Rerun the job.")
    inputs = inputs_of(folder.spec)
    result, blobs = read_result(attempt, inputs, rank), folder.blobs()
    blobs.written_after = attempt.end_path()
    kept = None if is_completed or is_whole(result) else read_kept(attempt)
    if kept and (result is None or kept["is_whole"]):
        folder.check_has_data()
        snapshot = Snapshot(attempt, kept["snapshot"])
        result, blobs = read_result(snapshot.records, inputs), snapshot.blobs_to_read(folder)
    return (result, blobs) if result else None


def required_result(folder: JobFolder, task: int, rank: int = 0) -> tuple[Result, Blobs]:
    folder.check_has_data()
    stored = _stored_result(folder, task, rank)
    if stored is None:
        whose = f"Rank {rank} of job" if rank else "Job"
        logs = call_on(folder.id, f"logs({rank or ''})", task if folder.spec.sweep else None)
        raise JobError(f"{whose} {folder.id} left no variables. Its output may say why: {logs}")
    return stored


def _on_unfinished(job: StoredJob, state: State, moment: Moment) -> str:
    when = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(moment["time"]))
    where = f", at {moment['place']}" if moment["place"] else ""
    how = "was stopped early" if job.is_pruned else f"ended as {state}"
    return f"Job {job.id} {how}. These are its variables from {when}{where}."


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
    """A function's return value, copies of a cell's variables, or a notebook's scalars."""
    job = job.or_best()
    task, rank = job.one_task("result"), ranks.checked_rank(job, rank)
    _check_has_result(job, task)
    if job.spec.kind == "notebook":
        return _scalars_left_by(job.folder, task)
    if job.spec.kind not in ("cell", "function"):
        return None
    result, blobs = required_result(job.folder, task, rank)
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


def _check_has_result(job: StoredJob, task: int) -> None:
    """Refuses a task that has not completed, and says what a pull would still give."""
    status = job.status()
    if status.state is not State.COMPLETED:
        error, attempt = job.no_result_error(status), job.folder.task(task).latest()
        if job.spec.kind == "cell" and status.state.is_final and attempt and moment_kept(attempt):
            pull_it = call_on(job.id, "pull()")
            raise JobError(f"{error} {pull_it} gives the variables that it had by then.")
        raise error
    if job.is_pruned:
        kept = f" {call_on(job.id, 'pull()')} gives what it had." if job.spec.kind == "cell" else ""
        raise JobError(f"Trial {job.id} has no result. {status.message}{kept}")


def _scalars_left_by(folder: JobFolder, task: int) -> dict[str, Any]:
    attempt = folder.task(task).latest()
    result = attempt.read("result") if attempt else None
    return (result or {}).get("scalars", {})
