"""Runs one attempt at one task, records how it ended, and asks for another if it should."""

import os
import signal
import socket
import time
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from ..debug import suppress
from ..errors import GpulabError, SchedulerError
from ..schedulers.base import REQUEUE_EXIT
from ..schedulers.launchers import needs_launcher
from ..schedulers.processes import adopt_orphans, kill_descendants
from ..store.files import make_folder, touch, when_there_is_room, write_file
from ..store.folder import JobFolder
from ..store.records import End, State
from .supervisor import Supervisor
from .variables import rendezvous_address

_STOPPED_FOR_NOW = (State.TIMEOUT, State.PREEMPTED)
_BACK = State.PENDING  # Slurm is requeuing it already
_SLURM_SECONDS = 30


class Leader:
    def __init__(self, folder: JobFolder, task: int) -> None:
        self.folder, self.spec, self.task = folder, folder.spec, folder.task(task)
        self.under_slurm = self.spec.backend == "slurm" and not self.spec.allocation
        self.stopping = self.requeued = self.preempted = False

    def run(self) -> int:
        if self.task.is_completed():  # requeued just as it finished
            return 0
        if (attempt := self.task.begin_attempt(may_repeat=self.spec.requeue > 0)) is None:
            return 1
        self.attempt = attempt
        (self.folder.path / "ended").unlink(missing_ok=True)  # left on a guess, which was wrong
        self._log_start = os.fstat(2).st_size
        signal.signal(signal.SIGTERM, self._on_stop)
        signal.signal(signal.SIGUSR2, lambda *_: self._warn())
        adopt_orphans()
        nodes = os.environ.get("SLURM_JOB_NODELIST") if self.spec.resources.nodes > 1 else None
        start = {"time": time.time(), "nodes": nodes or socket.gethostname()}
        self.attempt.write("start", start | {"log_offset": self._log_start})
        try:
            with self._grace_listener():
                status = self._run()
        finally:
            kill_descendants()
        if self.spec.sweep and status != REQUEUE_EXIT:
            self._serve_the_sweep()
        return status

    def _warn(self) -> None:
        with suppress(OSError):
            touch(self.attempt.path / "warned")

    def _grace_listener(self) -> AbstractContextManager:
        if not (self.under_slurm and self.spec.requeue):
            return nullcontext()
        from .grace import listening_for_grace

        def on_warning() -> None:
            self.preempted = True
            self._warn()

        return listening_for_grace(on_warning)

    def _serve_the_sweep(self) -> None:
        """No kernel need be alive for a sweep to go on, or to be packed at its end."""
        from ..schedulers.slurm.scheduler import Slurm
        from ..store.packing import pack_if_last

        with suppress(GpulabError, OSError):
            if self.under_slurm and self._slurm_said() is not State.CANCELLED:
                Slurm(self.folder.home, _SLURM_SECONDS).send_more(self.folder)
        with suppress(GpulabError, OSError):
            pack_if_last(self.folder)

    def _run(self) -> int:
        if self.folder.cancel_requested(self.task.index):
            return self._record(End("killed", time.time()))
        if self.attempt.number > self.spec.requeue:
            return self._record(self._out_of_attempts())
        if self.spec.kind == "allocation":
            from .allocation import serve

            return self._record(serve(self.folder, lambda: self.stopping))
        for name, text in self.spec.files.items():
            make_folder(self.task.files)
            write_file(self.task.files / name, [text.encode(errors="surrogateescape")])
            (self.task.files / name).chmod(0o700)
        if needs_launcher(self.spec):
            from .ranks import Ranks

            with Ranks(self.folder, self.task, self.attempt) as ranks:
                return self._record(ranks.wait(lambda: self.stopping))
        address = rendezvous_address(self.spec) if self.spec.distributed else ""
        with Supervisor(self.folder, self.task, self.attempt, 0, address) as supervisor:
            return self._record(supervisor.wait(lambda: self.stopping))

    def _on_stop(self, *_: object) -> None:
        self.stopping = True
        # Slurm kills us a few seconds from now, whether or not the cell has stopped.
        if self.under_slurm and self._may_requeue() and self._slurm_said() in _STOPPED_FOR_NOW:
            self.attempt.write_end(End("requeue", time.time()))
            self._requeue()

    def _slurm_said(self) -> State | None:
        from ..schedulers.slurm.reasons import state_in_log

        with suppress(OSError):
            log = Path("/proc/self/fd/2").read_bytes()[self._log_start :]
            return state_in_log(log.decode(errors="replace"))
        return None

    def _may_requeue(self) -> bool:
        cancelled = self.folder.cancel_requested(self.task.index)
        return self.attempt.number < self.spec.requeue and not cancelled

    def _out_of_attempts(self) -> End:
        return End(
            "timeout",
            time.time(),
            f"It was not done after {self.spec.requeue + 1} attempts: raise --requeue or --time. "
            f"Its checkpoints are in {self.task.checkpoints}.",
        )

    def _record(self, end: End) -> int:
        was_stopped = end.outcome == "killed" and (self.stopping or self.preempted)
        if end.outcome == "requeue" or was_stopped:
            said = self._slurm_said() if self.under_slurm else None
            if said is State.CANCELLED and self._may_requeue() and _is_running():
                said = None  # Slurm logs a mere SIGTERM as it logs a cancel
            if self._may_requeue() and (self.requeued or said in (None, *_STOPPED_FOR_NOW, _BACK)):
                self.attempt.write_end(End("requeue", end.time))
                if self.under_slurm and said is not _BACK:
                    self._requeue()
                return REQUEUE_EXIT
            if end.outcome == "requeue":
                spent = self.attempt.number >= self.spec.requeue and said is not State.CANCELLED
                end = self._out_of_attempts() if spent else End("killed", end.time)
        if end.outcome == "completed":
            when_there_is_room(lambda: self.attempt.write_end(end))
        else:
            self.attempt.write_end(end)
        return 0 if end.outcome == "completed" else 1

    def _requeue(self) -> None:
        from ..schedulers.slurm import commands

        if not self.requeued:
            self.requeued = True
            try:
                commands.run(["scontrol", "requeue", _slurm_name()], _SLURM_SECONDS)
            except SchedulerError as error:
                if self._slurm_said() is not _BACK:  # Slurm stops scontrol along with the job
                    self.attempt.write_end(End("killed", time.time(), f"Not requeued: {error}"))


def _slurm_name() -> str:
    array, element = map(os.environ.get, ("SLURM_ARRAY_JOB_ID", "SLURM_ARRAY_TASK_ID"))
    return f"{array}_{element}" if array else os.environ["SLURM_JOB_ID"]


def _is_running() -> bool:
    from ..schedulers.slurm import commands

    with suppress(SchedulerError):
        argv = ["squeue", "-h", "-o%T", "-j", _slurm_name()]
        return commands.run(argv, _SLURM_SECONDS).strip() == "RUNNING"
    return False
