"""A job as its folder and its scheduler know it. Users see it through `job.Job`."""

import time
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from ..config import GpuLab, load_settings
from ..debug import suppress
from ..errors import JobError, JobNotFoundError, OptionError
from ..schedulers.choice import scheduler_for
from ..store import nfs
from ..store.folder import JobFolder
from ..store.home import Home
from ..store.outputs import all_outputs, as_text
from ..store.records import Spec, State
from . import notebook, submitted
from .allocations import unended_jobs_in
from .hints import call_on
from .polling import Poll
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
        return self._scalars.row(task, state)

    @cached_property
    def _scalars(self) -> "JobScalars":
        from .scalars import JobScalars

        return JobScalars(self.folder)

    def cancel(self) -> None:
        if self.state.is_final:
            self._mark_in_case_it_lives()
            return
        for inside in unended_jobs_in(self.folder) if self.spec.kind == "allocation" else ():
            if not inside.cancel_requested(0):
                notebook.warn(f'Job {inside.id} ("{inside.spec.name}") ends with its allocation.')
        self.folder.request_cancel(self.task)
        scheduler_for(self.spec, self.settings).cancel(self.folder, self.task)
        with suppress(TimeoutError):
            self.wait(_CANCEL_SECONDS)

    def _mark_in_case_it_lives(self) -> None:
        """With no end record, a final state is only our verdict. A job that sees the mark stops."""
        unsure = [task for task in self.tasks if not self.folder.task(task).outcome()]
        # A mark on a whole search would turn one that has completed into a cancelled one.
        marks = [self.task] if unsure and not self.spec.search else [*unsure]
        for task in marks:
            with suppress(OSError):
                self.folder.request_cancel(task)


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
