"""Runs one attempt at one task, records how it ended, and asks for another if it should."""

import os
import signal
import threading
import time
from contextlib import ExitStack
from typing import TYPE_CHECKING

from ..debug import suppress
from ..errors import GpulabError, SchedulerError
from ..schedulers.choice import environment_of
from ..schedulers.launchers import needs_launcher
from ..schedulers.node import REQUEUE_EXIT
from ..schedulers.processes import adopt_orphans, kill_descendants, process_exists
from ..store import requests, snapshots
from ..store.files import make_folder, names_in, touch, when_there_is_room, write_file
from ..store.folder import JobFolder
from ..store.records import End, Start, State
from .context import Context
from .control.time_limit import TimeLimit
from .environment import rendezvous_address
from .supervisor import supervise

if TYPE_CHECKING:  # most jobs have no need of it
    from .search.leading import TrialLeader

_STOPPED_FOR_NOW = (State.TIMEOUT, State.PREEMPTED)
_ALREADY_REQUEUED = State.PENDING  # by the scheduler itself
_NEWS_SECONDS = 5  # for the news of a preemption, whose signal may have ended the ranks first


def lead_task(folder: JobFolder, index: int) -> int:
    """Returns the exit status of the job's script."""
    task = folder.task(index)
    if task.is_completed():  # requeued just as it finished
        return 0
    attempt = task.begin_attempt(may_repeat=folder.spec.requeue > 0)
    if attempt is None:
        return 1
    return Leader(Context(folder, task, attempt, environment_of(folder))).run()


class Leader:
    def __init__(self, context: Context) -> None:
        self.context, self.spec = context, context.spec
        self.folder, self.task = context.folder, context.task
        self.attempt, self.scheduler = context.attempt, context.scheduler
        self._log_offset = 0  # where this attempt begins in the scheduler's log
        self._stopping = self._requeued = False
        self._preempted = threading.Event()
        self._trial: TrialLeader | None = None
        self._time_limit = TimeLimit(context, self._warn_ranks)
        self._allocations_pid = self.folder.allocations_pid()

    def run(self) -> int:
        """The attempt's steps. Its end is recorded before the teardown, which can take seconds."""
        with ExitStack() as teardown:
            teardown.callback(kill_descendants)
            self._begin()
            if self.spec.requeue:
                teardown.enter_context(self.scheduler.hearing_preemption(self._on_preemption))
            if self.spec.is_warned:
                teardown.enter_context(self._time_limit.watched())
            end = self._run_task(teardown)
            if self._trial:
                end = self._trial.conclude(end)
            if self._should_go_on(end):
                self._requeue(End("requeue", end.time))
                return REQUEUE_EXIT
            status = self._record(end)
        self._drop_snapshots()
        if self.spec.sweep:
            self._serve_the_sweep()
        if self.spec.notify:
            from .alerts.notifying import tell_of_end

            tell_of_end(self.context, self._stop_reason())
        return status

    def _begin(self) -> None:
        (self.folder.path / "ended").unlink(missing_ok=True)  # left on a guess, which was wrong
        self._log_offset = os.fstat(2).st_size
        signal.signal(signal.SIGTERM, self._on_stop)
        signal.signal(signal.SIGUSR2, self._on_warning)
        adopt_orphans()
        start = Start(time=time.time(), nodes=self.scheduler.hosts(), log_offset=self._log_offset)
        self.attempt.write_start(start)

    def _run_task(self, teardown: ExitStack) -> End:
        if self.context.is_cancelled():
            return End("killed", time.time())
        if self.attempt.number > self.spec.requeue:
            return self._out_of_attempts()
        if self.spec.kind == "allocation":
            from .allocation import serve

            return serve(self.folder, self._is_stopping)
        if self.spec.search and (end := self._begin_trial()):
            return end
        self._write_files()
        if needs_launcher(self.spec):
            from .ranks import run_ranks

            return teardown.enter_context(run_ranks(self.context, self._tick))
        address = rendezvous_address(self.context) if self.spec.distributed else ""
        only_rank = teardown.enter_context(supervise(self.context, 0, address, self._tick))
        return only_rank.as_attempts_end()

    def _begin_trial(self) -> End | None:
        """Returns the end of one that cannot run."""
        from .search.leading import TrialLeader

        self._trial = TrialLeader(self.context)
        fault = self._trial.begin()
        if self._stopping:
            return End("killed", time.time())
        return End("failed", time.time(), fault) if fault else None

    def _write_files(self) -> None:
        """A template's script and code."""
        for name, text in self.spec.files.items():
            make_folder(self.task.files)
            write_file(self.task.files / name, [text.encode(errors="surrogateescape")])
            (self.task.files / name).chmod(0o700)

    def _is_stopping(self) -> bool:
        return self._stopping

    def _tick(self) -> bool:
        """Called again and again while the ranks run. Returns whether they are to stop."""
        # Our host would signal this, but it may have died too. Without cgroups, Slurm has lost us.
        if self._allocations_pid and not process_exists(self._allocations_pid):
            self._stopping = True
        if self._trial and not self._stopping:
            self._trial.watch()
        return self._stopping

    def _warn_ranks(self) -> None:
        with suppress(OSError):
            touch(self.attempt.path / "warned")

    def _on_warning(self, *_: object) -> None:
        self._warn_ranks()
        self._time_limit.on_signal()

    def _on_preemption(self) -> None:
        self._preempted.set()
        self._time_limit.on_preemption()

    def _on_stop(self, *_: object) -> None:
        """The scheduler kills us a few seconds from now, whether or not the cell has stopped. So if
        there is to be another attempt, we ask for it here, in the signal's handler."""
        self._stopping = True
        if self._may_requeue() and self._stop_reason() in _STOPPED_FOR_NOW:
            self._requeue(End("requeue", time.time()))

    def _stop_reason(self) -> State | None:
        return self.scheduler.stop_reason(self._log_offset)

    def _may_requeue(self) -> bool:
        if self.attempt.number >= self.spec.requeue or self.context.is_cancelled():
            return False
        return not requests.names_among(names_in(self.attempt.path), "interrupt")

    def _should_go_on(self, end: End) -> bool:
        """Whether the cell stopped at a checkpoint, or was stopped, and not for good."""
        if end.outcome not in ("requeue", "killed") or not self._may_requeue():
            return False
        if end.outcome == "killed" and not self._was_stopped():
            return False
        reason = self._stop_reason()
        if self._requeued or reason in (None, _ALREADY_REQUEUED, *_STOPPED_FOR_NOW):
            return True
        return reason is State.CANCELLED and self.scheduler.is_still_running()

    def _was_stopped(self) -> bool:
        """By the scheduler, whose own signal may also come while we wait."""
        return self._stopping or self._preempted.wait(_NEWS_SECONDS) or self._stopping

    def _requeue(self, end: End) -> None:
        """The end is written first, because a scheduler that takes the request kills us."""
        self.attempt.write_end(end)
        if self._requeued or self._stop_reason() is _ALREADY_REQUEUED:
            return
        self._requeued = True
        try:
            self.scheduler.requeue()
        except SchedulerError as error:
            if self._stop_reason() is not _ALREADY_REQUEUED:  # else it died with the job
                self.attempt.write_end(End("killed", time.time(), f"Not requeued: {error}"))

    def _record(self, end: End) -> int:
        """Write the end of the last attempt, and return the exit status."""
        if end.outcome == "completed":
            when_there_is_room(lambda: self.attempt.write_end(end))
            return 0
        if end.outcome == "requeue":  # which it cannot have
            is_last = self.attempt.number >= self.spec.requeue
            if is_last and self._stop_reason() is not State.CANCELLED:
                end = self._out_of_attempts()
            else:
                end = End("killed", end.time)
        self.attempt.write_end(end)
        return 1

    def _out_of_attempts(self) -> End:
        return End(
            "timeout",
            time.time(),
            f"It was not done after {self.spec.requeue + 1} attempts: raise --requeue or --time. "
            f"Its checkpoints are in {self.task.checkpoints}.",
        )

    def _drop_snapshots(self) -> None:
        with suppress(GpulabError, OSError):
            if self.task.is_completed():
                snapshots.drop_kept(self.attempt)
            snapshots.drop_unfinished(self.attempt)

    def _serve_the_sweep(self) -> None:
        """No kernel need be alive for a sweep to go on, or to be packed at its end."""
        from ..store.packing import pack_if_last

        with suppress(GpulabError, OSError):
            self.scheduler.continue_sweep(self._log_offset)
        with suppress(GpulabError, OSError):
            if self._trial:
                self._trial.tidy()
            pack_if_last(self.folder)
