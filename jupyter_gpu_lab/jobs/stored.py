"""A job as its folder and its scheduler know it. Users see it through `job.Job`."""

import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from ..config import GpuLab, load_settings
from ..debug import note_swallowed, suppress
from ..errors import GpulabError, JobError, JobNotFoundError, OptionError
from ..schedulers.choice import scheduler_for
from ..state.records import Result
from ..store import nfs, packing
from ..store.files import names_in
from ..store.folder import JobFolder
from ..store.home import Home
from ..store.outputs import all_outputs, as_text
from ..store.records import Spec, State
from . import notebook, submitted
from .allocations import unended_jobs_in
from .hints import call_on
from .options.request import Options
from .options.rerun import changed_spec
from .polling import Poll
from .queueing import enqueue, new_folder
from .status import statuses
from .verdict import Status, overall

if TYPE_CHECKING:
    from .scalars import JobScalars

_CANCEL_SECONDS = 15  # how long a cancel waits to see the job end


class StoredJob:
    """A whole job, or with `task` one task of a sweep. Nothing here loads a pickle."""

    def __init__(self, folder: JobFolder, settings: GpuLab, task: int | None = None) -> None:
        self.folder = folder
        self.settings = settings
        self.task = task
        # Only completion is sure to last. Any other end may be a verdict that the job overturns.
        self._completed: dict[int, Status] = {}

    @property
    def id(self) -> str:
        return self.folder.id if self.task is None else f"{self.folder.id}_{self.task}"

    @property
    def spec(self) -> Spec:
        return self.folder.spec

    @property
    def tasks(self) -> Sequence[int]:
        return self.spec.tasks if self.task is None else [self.task]

    @property
    def is_whole_sweep(self) -> bool:
        return bool(self.spec.sweep) and self.task is None

    @property
    def is_pruned(self) -> bool:
        return self.task is not None and self.folder.is_pruned(self.task)

    def exists(self) -> bool:
        return nfs.exists(self.folder.path / "job.json")

    def at(self, position: int) -> "StoredJob":
        """One task of a sweep. Any other job is its own task 0."""
        tasks = self.spec.tasks
        if not -len(tasks) <= position < len(tasks):
            raise IndexError(f"Job {self.folder.id} has tasks 0 to {len(tasks) - 1}.")
        return StoredJob(self.folder, self.settings, tasks[position] if self.spec.sweep else None)

    def or_best(self) -> "StoredJob":
        """Of a whole search, its best trial so far. Any other job is its own."""
        if not (self.spec.search and self.task is None):
            return self
        from ..store.trials import best_task

        status = self.status()  # first, or a trial that ends meanwhile would be missed
        best = best_task(self.folder)
        if best is None:
            raise self.no_result_error(status)
        if not status.state.is_final:
            notebook.warn(f"The search {self.id} is still going. Trial {best} is its best so far.")
        return self.at(best)

    def one_task(self, method: str) -> int:
        """The task's number. A whole sweep is refused, with advice on how to call `method`."""
        if self.is_whole_sweep:
            raise JobError(
                f"Job {self.id} is a sweep. Its table() and results() cover all tasks. "
                f"For one task: {call_on(self.id, f'{method}()', task=0)}"
            )
        return self.task or 0

    def check_rank(self, rank: int) -> None:
        ranks = self.spec.resources.ranks
        if not 0 <= rank < ranks:
            raise OptionError(f"Job {self.id} has ranks 0 to {ranks - 1}, and no rank {rank}.")

    def statuses(self) -> dict[int, Status]:
        """The status of each task, as it is now."""
        if not self.exists():
            raise JobNotFoundError(f"Job {self.id} has been deleted.")
        unsettled = [task for task in self.tasks if task not in self._completed]
        found = statuses(self.folder, unsettled, self.settings)
        for task, status in found.items():
            if status.state is State.COMPLETED:
                self._completed[task] = status
        every = {task: found.get(task) or self._completed[task] for task in self.tasks}
        if self.task is None:
            submitted.note_states(self.folder, [status.state for status in every.values()])
        return every

    def refresh(self) -> None:
        """For a reader that asks for no status, which is what keeps a far job's copy in step."""
        if self.spec.ssh:
            self.statuses()

    def status(self) -> Status:
        return overall(list(self.statuses().values()), self.folder.may_lose_tasks)

    @property
    def state(self) -> State:
        return self.status().state

    def watch(self) -> Iterator[Status]:
        """The status again and again, with a pause between."""
        poll = Poll(self.folder, self.tasks)
        while True:
            if poll.is_due():
                status = self.status()
            yield status
            poll.pause()

    def wait(self, timeout: float | None = None) -> State:
        began = time.monotonic()
        has_warned, last_said = False, ""
        for status in self.watch():
            if status.state.is_final:
                break
            if status.never and not has_warned:
                notebook.warn(f"Job {self.id} can never start. {status.message} Cancel it.")
                has_warned = True
            if status.state is State.UNKNOWN and self.spec.ssh and status.message != last_said:
                notebook.warn(last_said := status.message)  # it may say what to type
            if timeout is not None and time.monotonic() - began >= timeout:
                raise TimeoutError(f"Job {self.id} is still {status.state} after {timeout:g} s.")
        return status.state

    def no_result_error(self, status: Status) -> JobError:
        """The error for asking the result of a job that is still going, or did not complete."""
        if status.state.is_final:
            return JobError(f"Job {self.id} ended as {status.state}. {status.message}".strip())
        text = f"Job {self.id} is {status.state}. {status.message}".strip()
        return JobError(
            f"{text} To get its result, call wait() first: {call_on(self.id, 'wait()')}"
        )

    def logs(self, rank: int = 0) -> str:
        """A rank's output as text. Rank 0's begins with the error of a rank that failed first."""
        self.check_rank(rank)
        self.refresh()
        if len(self.tasks) > 1:
            return "".join(f"--- task {t} ---\n{self.at(t).logs(rank)}" for t in self.tasks)
        attempts = self.folder.task(self.tasks[0]).attempts()
        text = "".join(as_text(all_outputs(attempt.output(rank))) for attempt in attempts)
        end = attempts[-1].end() if attempts else None
        if rank == 0 and end and end.rank and end.outcome in ("failed", "out_of_memory"):
            outputs = all_outputs(attempts[-1].output(end.rank))
            errors = as_text(output for output in outputs if "traceback" in output)
            text = f"Rank {end.rank} failed first:\n{errors or end.message}\n{text}"
        return text

    def rows(self) -> list[dict[str, Any]]:
        """For each task: its parameters, its state, and the scalars that it left."""
        return [self.row(task, status.state) for task, status in self.statuses().items()]

    def row(self, task: int, state: State) -> dict[str, Any]:
        parameters = self._scalars.masked_parameters(task)
        row = parameters | {"state": state.value}
        values = self._results(task) if state is State.COMPLETED else {}
        values |= parameters  # a task is known by what it was given, even if it changed that
        if "state" in values:  # the user's own variable, whose column is taken
            values["state_"] = values.pop("state")
        if self.spec.search and state is State.COMPLETED:
            from ..store.trials import outcome_columns

            outcome = outcome_columns(self.folder, task)
            row, values = row | outcome, values | outcome  # the metric comes first, and wins
        return row | values

    def _results(self, task: int) -> dict[str, Any]:
        attempt = self.folder.task(task).latest()
        result: Result | None = attempt.read("result") if attempt else None
        return {} if result is None else self._scalars.results_in(result)

    @cached_property
    def _scalars(self) -> "JobScalars":
        from .scalars import JobScalars

        return JobScalars(self.folder)

    def cancel(self) -> None:
        if self.state.is_final:
            # With no end record, that state is only our verdict. If the job does live, it sees
            # the mark and stops itself.
            unsure = [task for task in self.tasks if not self.folder.task(task).outcome()]
            # A mark on a whole search would turn one that has completed into a cancelled one.
            marks = [self.task] if unsure and not self.spec.search else [*unsure]
            for task in marks:
                with suppress(OSError):
                    self.folder.request_cancel(task)
            return
        for inside in unended_jobs_in(self.folder) if self.spec.kind == "allocation" else ():
            if not inside.cancel_requested(0):
                notebook.warn(f'Job {inside.id} ("{inside.spec.name}") ends with its allocation.')
        self.folder.request_cancel(self.task)
        scheduler_for(self.spec, self.settings).cancel(self.folder, self.task)
        with suppress(TimeoutError):
            self.wait(_CANCEL_SECONDS)

    def rerun(
        self,
        failed: bool = False,
        changes: Options | None = None,
        warn: Callable[[str], None] = notebook.warn,
    ) -> "StoredJob":
        """Queue a copy. The tasks that are not run again are copied into it as they ended."""
        if self.spec.kind == "live":
            raise JobError(f"Job {self.id} is live workers. `%alloc restart` gives new ones.")
        old = self.folder
        if old.read("within"):
            from ..store.notebooks import check_may_rerun

            check_may_rerun(old)
        old.check_has_data()
        again = self._tasks_to_rerun(failed)
        kept = set(self.spec.tasks) - set(again)
        spec, remarks = changed_spec(self.spec, changes or Options(), self.settings, bool(kept))
        for remark in remarks:
            warn(remark)
        with new_folder(Home(old.home)) as folder:
            for task in kept:
                if not StoredJob(old, self.settings, task).state.is_final:
                    raise JobError(f"Other tasks of job {old.id} are still going. Wait for them.")
            packing.copy_tasks(old, folder, kept)
            if self.spec.search and (failed or self.task is not None):
                from ..store.trials import copy_picks

                copy_picks(old, folder, again)
            if self.spec.notify:
                from ..notifications.outbox import Outbox

                Outbox(folder).open(Outbox(old).urls())
            from ..store.runs import copy_for_rerun

            copy_for_rerun(old, folder)
            only = again if self.spec.sweep else None
            spec = replace(spec, created=time.time(), only_tasks=only, allocation=None)
            queue = bool(changes and changes.queue)
            enqueue(folder, spec, old.read("env"), self.settings, queue, original=old)
        for task in kept:  # only now has the new job a spec, which names its log folder
            with suppress(OSError):  # the task may have no logs
                logs = old.tensorboard_logs(task)
                shutil.copytree(logs, folder.tensorboard_logs(task), symlinks=True)
        return StoredJob(folder, self.settings, self.task)

    def _tasks_to_rerun(self, failed: bool) -> list[int]:
        states = {task: status.state for task, status in self.statuses().items()}
        if not failed:
            return list(states)
        if not all(state.is_final for state in states.values()):
            raise JobError(f"Job {self.id} is still going. Wait for it, or cancel it, first.")
        again = [task for task, state in states.items() if state is not State.COMPLETED]
        if not again:
            raise JobError(f"No task of job {self.id} has failed, so there is nothing to rerun.")
        return again

    def delete(self, data_only: bool = False) -> None:
        Home(self.folder.home).release(self.remove(data_only))
        for remark in remove_on_hosts(self.settings):
            notebook.warn(remark)

    def remove(self, data_only: bool) -> set[str]:
        """The first half of `delete`. Returns the digests that the caller must release."""
        if self.task is not None:
            raise JobError(f"A task cannot be deleted alone. Delete its sweep, {self.folder.id}.")
        self._check_not_needed()
        with suppress(GpulabError):
            submitted.forget_all_of(self.folder)
            if self.spec.ssh:
                from ..schedulers.ssh.removing import note_removal

                note_removal(self.folder.home, self.spec.ssh, self.id, data_only)
        if data_only:
            return packing.drop_data(self.folder)
        digests = set(names_in(self.folder.refs))
        self.folder.remove()
        return digests

    def _check_not_needed(self) -> None:
        """Refuse while this job, or one that comes after it, is still going."""
        children = [
            StoredJob(self.folder.sibling(job_id), self.settings)
            for job_id in names_in(self.folder.children)
        ]
        for job in [self, *children]:
            try:
                state = job.state
            except GpulabError as error:
                note_swallowed(error)
                continue  # damaged or gone: deleting is the remedy
            is_out_of_reach = state is State.UNKNOWN and job.spec.ssh  # perhaps for good
            if not state.is_final and not (is_out_of_reach and job.folder.cancel_requested(0)):
                whose = "" if job is self else f" and needs the results of {self.id}"
                raise JobError(f"Job {job.id} is {state}{whose}. Cancel it, or wait for it, first.")


def remove_on_hosts(settings: GpuLab) -> list[str]:
    """The other copies of the jobs that have been deleted here. Returns remarks."""
    if not names_in(Home(settings.home_path).to_remove):
        return []
    from ..schedulers.ssh import removing

    return removing.remove_on_hosts(settings.home_path)


def find_job(id: object) -> StoredJob:
    """The job with our id or the scheduler's. `ID_3` is task 3 of a sweep."""
    settings = load_settings()
    folder, task = Home(settings.home_path).find(id)
    job = StoredJob(folder, settings)
    try:
        return job if task is None else job.at(task)
    except IndexError as error:
        raise JobNotFoundError(str(error)) from None


def all_jobs() -> list[StoredJob]:
    """Newest first."""
    settings = load_settings()
    home = Home(settings.home_path)
    jobs = [StoredJob(home.folder(job_id), settings) for job_id in home.ids()]
    return [job for job in jobs if job.exists()]
