"""The handle that users hold. Its work is done by `stored.StoredJob` and the modules above that.

`results` is imported only where it is called, because it loads all of `state`. So is what a plain
submit has no need of.
"""

from collections.abc import Iterable, Mapping, Set
from pathlib import Path
from typing import Any

from ..config import load_settings
from ..errors import GpulabError, OptionError
from ..store.folder import JobFolder
from ..store.records import State
from . import notebook, submitted
from .options.request import Options
from .stored import StoredJob, all_jobs, find_job


class Job:
    """A submitted job, or one task of a sweep. Get one from `%%submit --as`, or `get_job`."""

    def __init__(self, stored: StoredJob) -> None:
        self._stored = stored

    @property
    def id(self) -> str:
        return self._stored.id

    @property
    def state(self) -> State:
        return self._or_pruned(self._stored.state)

    def wait(self, timeout: float | None = None) -> State:
        """Block until the job is in a final state, and return that. Raises TimeoutError."""
        return self._or_pruned(self._stored.wait(timeout))

    def _or_pruned(self, state: State) -> State:
        return State.PRUNED if state is State.COMPLETED and self._stored.is_pruned else state

    def logs(self, rank: int = 0) -> str:
        """What the job has printed so far, over all its attempts."""
        return self._stored.logs(rank)

    def result(self, rank: int = 0) -> Any:
        """A function's return value, or a cell's variables by name. The notebook is not touched.

        `rank` gives another rank's.
        """
        from .results import result_of

        return result_of(self._stored, rank)

    def pull(self, *names: str | Iterable[str] | bool, force: bool = False) -> None:
        """Apply the results to the notebook, all or nothing. `force` overwrites conflicts.

        With names, as in `pull("acc", "model")`, only those. `pull(True)` is `pull(force=True)`.
        """
        from .results import pull_and_report

        flags = [each for each in names if _is_flag(each)]
        words = [word for each in names if not _is_flag(each) for word in _names_in(each)]
        pull_and_report(self._stored, bool(force) or any(flags), list(dict.fromkeys(words)))

    def peek(self, *names: str | Iterable[str]) -> Mapping[str, Any]:
        """Copies of a running job's variables, by name, as in `peek("loss", "model")`.

        The job goes on, and the notebook is not touched.
        """
        from .peeking import peek

        words = [word for each in names or [""] for word in _names_in(each, "peek")]
        return peek(self._stored, list(dict.fromkeys(words)))

    def keep(self, name: str, variable: str) -> str:
        """Store one of the job's results as the next version of a model, which outlives the job.

        Returns what `load` takes, as in `"digits@2"`. A function's return value is `"result"`.
        """
        from .models.keeping import keep

        return keep(self._stored, name, variable)

    def interrupt(self) -> None:
        """Stop the job as the stop button stops a cell. `pull()` then gives its work so far."""
        from .interrupting import interrupt_and_wait

        if remark := interrupt_and_wait(self._stored):
            notebook.warn(remark)

    def cancel(self) -> None:
        """Stop the job at once, and discard its work. Harmless if it has ended."""
        self._stored.cancel()

    def rerun(self, failed: bool = False, **resources: Any) -> "Job":
        """A new job with the same code and inputs. `failed` keeps a sweep's completed tasks.

        Its resources are this one's, except those given, as in `rerun(time="2h", mem="32G")`.
        """
        from .options.rerun import changes_in

        return Job(rerun(self._stored, failed, changes_in(resources)))

    def delete(self, data_only: bool = False) -> None:
        """Remove an ended job, and the data that only it needs.

        `data_only` removes its inputs, results and checkpoints, and keeps its record and logs.
        """
        from .deleting import delete_job

        delete_job(self._stored, data_only)

    def results(self) -> list[Any]:
        """`result()` of each task of a sweep, in order, with None for those not completed."""
        return [
            self[task].result()
            if status.state is State.COMPLETED and not self._stored.folder.is_pruned(task)
            else None
            for task, status in self._stored.statuses().items()
        ]

    def table(self) -> Any:
        """A DataFrame with a row for each task: its parameters, state and scalar results."""
        try:
            import pandas
        except ImportError:
            raise GpulabError("table() needs pandas: install it, or use results().") from None
        rows = self._stored.rows()
        return pandas.DataFrame(rows, index=pandas.Index(self._stored.tasks, name="task"))

    def __getitem__(self, task: int) -> "Job":
        """One task of a sweep."""
        return Job(self._stored.at(task))

    def __str__(self) -> str:
        return self.id

    def __repr__(self) -> str:
        try:
            return f"<Job {self.id} {self._stored.spec.name!r}: {self.state}>"
        except GpulabError:
            return f"<Job {self.id}: deleted or damaged>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Job) and other.id == self.id

    def __hash__(self) -> int:
        return hash(self.id)

    def __reduce__(self) -> tuple:
        return _restore, (str(self._stored.folder.path), self._stored.task)


def _is_flag(argument: object) -> bool:
    """What may be given for `force`. Another number is a variable whose quotes were forgotten."""
    is_number = type(argument) is int and argument in (0, 1)
    return is_number or argument is None or type(argument).__name__ in ("bool", "bool_")


def _names_in(argument: Any, method: str = "pull") -> list[str]:
    """Of one of the arguments: a name, several with commas between, or a list of them."""
    texts = list(argument) if isinstance(argument, list | tuple | Set) else [argument]
    example = f'as in {method}("model")'
    if not all(isinstance(text, str) for text in texts):
        kind = type(argument).__name__
        raise OptionError(f"{method}() takes names in quotes, {example}, not a {kind}.")
    if not (names := " ".join(texts).replace(",", " ").split()):
        remedy = (
            "To pull everything, give no argument" if method == "pull" else f"Give some, {example}"
        )
        raise OptionError(f"{method}() was given no name. {remedy}.")
    return names


def rerun(job: StoredJob, failed: bool, changes: Options) -> StoredJob:
    """Queue a copy. If the notebook is still to get the original's results, it now awaits these."""
    from .rerunning import rerun_job

    again = rerun_job(job, failed, changes)
    if submitted.kept_for(job.folder):
        from .unpulled import watch

        watch(again)
    return again


def _restore(path: str, task: int | None) -> Job:
    """Stored pickles name this function, so it keeps its place and its arguments."""
    return Job(StoredJob(JobFolder(Path(path)), load_settings(), task))


def unwrap(job: Job) -> StoredJob:
    """What a user's handle stands for."""
    return job._stored


def job_named(name: object) -> StoredJob:
    """The job that a user means: a Job, a variable of the notebook's that holds one, or an id."""
    value = notebook.namespace().get(name) if isinstance(name, str) else name
    return unwrap(value) if isinstance(value, Job) else find_job(name)


def get_job(id: object) -> Job:
    """The job with this id, ours or Slurm's. `ID_3` is task 3 of a sweep."""
    return Job(find_job(id))


def list_jobs() -> list[Job]:
    """Every stored job, newest first."""
    return [Job(stored) for stored in all_jobs()]
