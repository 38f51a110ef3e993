"""The handle that users hold."""

import shutil
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..config import GpuLab, load_settings
from ..debug import note_swallowed, suppress
from ..errors import GpulabError, JobError, JobNotFoundError, OptionError
from ..schedulers.choice import scheduler_for
from ..store import nfs, packing
from ..store.files import names_in
from ..store.folder import JobFolder
from ..store.home import Home
from ..store.outputs import all_outputs, as_text
from ..store.records import State
from . import notebook
from .polling import Poll
from .queueing import enqueue, new_folder
from .status import statuses
from .verdict import Status, overall

_CANCEL_PATIENCE = 15


class Job:
    """A submitted job, or one task of a sweep. Get one from `%%submit --as`, or `get_job`."""

    def __init__(self, folder: JobFolder, settings: GpuLab, task: int | None = None) -> None:
        self._folder, self._settings, self._task = folder, settings, task
        self._finals: dict[int, Status] = {}

    @property
    def id(self) -> str:
        return self._folder.id if self._task is None else f"{self._folder.id}_{self._task}"

    @property
    def state(self) -> State:
        return self._status().state

    def wait(self, timeout: float | None = None) -> State:
        """Block until the job is in a final state, and return that. Raises TimeoutError."""
        began, warned = time.monotonic(), False
        for status in self._watch():
            if status.state.is_final:
                break
            if status.never and not warned:
                notebook.warn(f"Job {self.id} can never start. {status.message} Cancel it.")
                warned = True
            if timeout is not None and time.monotonic() - began >= timeout:
                raise TimeoutError(f"Job {self.id} is still {status.state} after {timeout:g} s.")
        return status.state

    def logs(self, rank: int = 0) -> str:
        """What the job has printed so far, over all its attempts."""
        self._check_rank(rank)
        if len(self._tasks) > 1:
            return "".join(f"--- task {t} ---\n{self[t].logs(rank)}" for t in self._tasks)
        attempts = self._folder.task(self._tasks[0]).attempts()
        text = "".join(as_text(all_outputs(attempt.output(rank))) for attempt in attempts)
        end = attempts[-1].end() if attempts else None
        if rank == 0 and end and end.rank and end.outcome in ("failed", "out_of_memory"):
            errors = [o for o in all_outputs(attempts[-1].output(end.rank)) if "traceback" in o]
            text = f"Rank {end.rank} failed first:\n{as_text(errors) or end.message}\n{text}"
        return text

    def result(self) -> Any:
        """A function's return value, or a cell's variables by name. The notebook is not touched."""
        from .results import result_of

        task = self._one_task("result")
        if (status := self._status()).state is not State.COMPLETED:
            raise self._no_result(status)
        return result_of(self._folder, task)

    def pull(self, force: bool = False) -> None:
        """Apply the results to the notebook, all or nothing. `force` overwrites conflicts."""
        from .results import pull_results, stored_result, was_pulled

        task, status = self._one_task("pull"), self._status()
        if self._folder.spec.kind != "cell":
            raise JobError(f"Job {self.id} is not a cell, so it has no variables. Use result().")
        if not status.state.is_final or stored_result(self._folder, task) is None:
            raise self._no_result(status)
        if was_pulled(self._folder, task) and not force:
            notebook.say(f"Job {self.id} has been pulled already.")
            return
        names = pull_results(self._folder, task, force).names
        if status.state is not State.COMPLETED:
            notebook.warn(f"These are the variables as the job left them when it {status.state}.")
        notebook.say(f"Pulled from job {self.id}: {', '.join(names) or 'nothing had changed'}")

    def cancel(self) -> None:
        """Stop the job. Harmless if it has ended."""
        if self.state.is_final:
            if not all(self._folder.task(task).outcome() for task in self._tasks):
                with suppress(OSError):  # that is a verdict of ours: if it lives, it stops itself
                    self._folder.request_cancel(self._task)
            return
        self._folder.request_cancel(self._task)
        scheduler_for(self._folder.spec, self._settings).cancel(self._folder, self._task)
        with suppress(TimeoutError):
            self.wait(_CANCEL_PATIENCE)

    def rerun(self, failed: bool = False) -> "Job":
        """A new job with the same code and inputs. `failed` keeps a sweep's completed tasks."""
        old, home = self._folder, Home(self._folder.home)
        old.check_has_data()
        states = {task: status.state for task, status in self._statuses().items()}
        if failed and not all(state.is_final for state in states.values()):
            raise JobError(f"Job {self.id} is still going. Wait for it, or cancel it, first.")
        again = [
            task for task, state in states.items() if not failed or state is not State.COMPLETED
        ]
        if not again:
            raise JobError(f"No task of job {self.id} has failed, so there is nothing to rerun.")
        with new_folder(home) as folder:
            kept = set(old.spec.tasks) - set(again)
            for task in kept:
                if not Job(old, self._settings, task).state.is_final:
                    raise JobError(f"Other tasks of job {old.id} are still going. Wait for them.")
                if old.spec.tensorboard == "" and old.tensorboard_logs(task).exists():
                    shutil.copytree(old.tensorboard_logs(task), folder.tensorboard_logs(task))
            packing.copy_tasks(old, folder, kept)
            only = again if old.spec.sweep else None
            spec = replace(old.spec, created=time.time(), only_tasks=only, allocation=None)
            enqueue(folder, spec, old.read("env"), self._settings)
        return Job(folder, self._settings, self._task)

    def delete(self, data_only: bool = False) -> None:
        """Remove an ended job, and the data that only it needs.

        `data_only` removes its inputs, results and checkpoints, and keeps its record and logs.
        """
        Home(self._folder.home).release(self._remove(data_only))

    def _remove(self, data_only: bool) -> set[str]:
        """Returns the digests that it claimed."""
        from .results import drop_loan

        folder, home = self._folder, Home(self._folder.home)
        if self._task is not None:
            raise JobError(f"A task cannot be deleted alone. Delete its sweep, {folder.id}.")
        for job in [
            self,
            *(Job(home.folder(i), self._settings) for i in names_in(folder.children)),
        ]:
            try:
                state = job.state
            except GpulabError as error:
                note_swallowed(error)
                continue  # damaged or gone: deleting is the remedy
            if not state.is_final:
                whose = "" if job is self else f" and needs the results of {self.id}"
                raise JobError(f"Job {job.id} is {state}{whose}. Cancel it, or wait for it, first.")
        with suppress(GpulabError):
            drop_loan(folder)
        if data_only:
            return packing.drop_data(folder)
        digests = set(names_in(folder.refs))
        folder.remove()
        return digests

    def results(self) -> list[Any]:
        """`result()` of each task of a sweep, in order, with None for those not completed."""
        done = self._statuses()
        return [self[t].result() if done[t].state is State.COMPLETED else None for t in self._tasks]

    def table(self) -> Any:
        """A DataFrame with a row for each task: its parameters, state and scalar results."""
        try:
            import pandas
        except ImportError:
            raise GpulabError("table() needs pandas: install it, or use results().") from None
        return pandas.DataFrame(self._rows(), index=pandas.Index(self._tasks, name="task"))

    def __getitem__(self, task: int) -> "Job":
        """One task of a sweep."""
        tasks = self._folder.spec.tasks
        if not -len(tasks) <= task < len(tasks):
            raise IndexError(f"Job {self._folder.id} has tasks 0 to {len(tasks) - 1}.")
        return Job(self._folder, self._settings, tasks[task] if self._folder.spec.sweep else None)

    def __str__(self) -> str:
        return self.id

    def __repr__(self) -> str:
        try:
            return f"<Job {self.id} {self._folder.spec.name!r}: {self.state}>"
        except GpulabError:
            return f"<Job {self.id}: deleted or damaged>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Job) and other.id == self.id

    def __hash__(self) -> int:
        return hash(self.id)

    def __reduce__(self) -> tuple:
        return _restore, (str(self._folder.path), self._task)

    @property
    def _tasks(self) -> Sequence[int]:
        return self._folder.spec.tasks if self._task is None else [self._task]

    def _statuses(self) -> dict[int, Status]:
        if not nfs.exists(self._folder.path / "job.json"):
            raise JobNotFoundError(f"Job {self.id} has been deleted.")
        unsettled = [task for task in self._tasks if task not in self._finals]
        found = statuses(self._folder, unsettled, self._settings)
        self._finals |= {
            t: status for t, status in found.items() if status.state is State.COMPLETED
        }
        return {task: found.get(task) or self._finals[task] for task in self._tasks}

    def _status(self) -> Status:
        return overall(list(self._statuses().values()))

    def _watch(self) -> Iterator[Status]:
        """The status again and again, with a pause between."""
        poll = Poll(self._folder, self._tasks)
        while True:
            if poll.is_due():
                status = self._status()
            yield status
            poll.pause()

    def _rows(self) -> list[dict[str, Any]]:
        rows = []
        for task, status in self._statuses().items():
            parameters = (self._folder.spec.sweep or [{}])[task]
            attempt = self._folder.task(task).latest()
            done = attempt is not None and status.state is State.COMPLETED
            scalars = (attempt.read("result") or {}).get("scalars", {}) if attempt and done else {}
            row = parameters | scalars | parameters
            row |= {"state_": row["state"]} if "state" in row else {}
            rows.append(parameters | {"state": None} | row | {"state": status.state.value})
        return rows

    def _check_rank(self, rank: int) -> None:
        if not 0 <= rank < (ranks := self._folder.spec.resources.ranks):
            raise OptionError(f"Job {self.id} has ranks 0 to {ranks - 1}, and no rank {rank}.")

    def _one_task(self, method: str) -> int:
        if self._folder.spec.sweep and self._task is None:
            raise JobError(
                f"Job {self.id} is a sweep. Use table() or results(), "
                f"or one task: job[0].{method}()."
            )
        return self._task or 0

    def _no_result(self, status: Status) -> JobError:
        if not status.state.is_final:
            return JobError(
                f"Job {self.id} is {status.state}: call wait() first. {status.message}".strip()
            )
        return JobError(f"Job {self.id} ended as {status.state}. {status.message}".strip())


def _restore(path: str, task: int | None) -> Job:
    return Job(JobFolder(Path(path)), load_settings(), task)


def get_job(id: object) -> Job:
    """The job with this id, ours or Slurm's. `ID_3` is task 3 of a sweep."""
    settings = load_settings()
    folder, task = Home(settings.home_path).find(id)
    job = Job(folder, settings)
    try:
        return job if task is None else job[task]
    except IndexError as error:
        raise JobNotFoundError(str(error)) from None


def list_jobs() -> list[Job]:
    """Every stored job, newest first."""
    settings = load_settings()
    home = Home(settings.home_path)
    folders = map(home.folder, home.ids())
    return [Job(folder, settings) for folder in folders if nfs.exists(folder.path / "job.json")]
