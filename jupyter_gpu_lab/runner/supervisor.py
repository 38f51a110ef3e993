"""Watches one rank's worker: stores its output, passes signals on, and sees even a segfault."""

import codecs
import json
import os
import select
import signal
import socket
import sys
import time
import traceback
from collections.abc import Callable
from typing import NoReturn

from ..debug import suppress
from ..schedulers import launchers
from ..schedulers.processes import (
    adopt_orphans,
    describe_exit,
    die_with_parent,
    guard_group,
    kill_descendants,
)
from ..store import nfs
from ..store.files import when_there_is_room
from ..store.folder import Attempt, JobFolder, Task
from ..store.outputs import stream
from ..store.records import End
from . import roles
from .memory import MemoryKills
from .recording import GATHER_SECONDS, Recorder
from .sampling import start_sampling
from .variables import variables_for

_TICK = 0.25
_REMOTE_LOOK_SECONDS = 3  # between looks for marks in a folder on a file server
_TEARDOWN_SECONDS = 6  # for the worker's exit handlers, which can hang
_CANCEL_SECONDS = 30
_MEMORY_NOTE = "[Linux has killed one of this job's processes: the job is out of memory.]\n"


class Supervisor:
    def __init__(
        self, folder: JobFolder, task: Task, attempt: Attempt, rank: int, address: str
    ) -> None:
        self.folder, self.task, self.attempt, self.rank = folder, task, attempt, rank
        self._variables = variables_for(folder, task, attempt, rank, address)
        if folder.spec.launcher == "tensorflow":
            self._variables = roles.meet(folder.spec, attempt, rank) | self._variables
        spec = folder.spec
        self._kills = MemoryKills(is_alone=spec.backend == "slurm" and not spec.allocation)
        self._control, theirs = socket.socketpair()
        pipes = {"stdout": os.pipe(), "stderr": os.pipe()}
        self._pid = self._worker_pid = os.fork()
        if self._pid == 0:
            self._control.close()
            self._become_worker(theirs, [write for _, write in pipes.values()])
        theirs.close()
        self._guard = guard_group(self._pid)
        decoder = codecs.getincrementaldecoder("utf-8")
        self._pipes = {read: (name, decoder("replace")) for name, (read, _) in pipes.items()}
        for read, write in pipes.values():
            os.close(write)
            os.set_blocking(read, False)
        reserve = attempt.reserve(rank if launchers.needs_launcher(spec) else None)
        self._recorder = Recorder(folder, attempt, rank, reserve)
        self._look_seconds = _REMOTE_LOOK_SECONDS if nfs.is_remote(folder.home) else _TICK
        self._stop_sampling = start_sampling(folder.spec, attempt, rank, self._variables)
        self._inbox = bytearray()
        self._end: End | None = None
        self._status: int | None = None
        self._sent: dict[int, float] = {}
        self._ready = self._told_of_kill = False

    def _become_worker(self, control: socket.socket, outputs: list[int]) -> NoReturn:
        try:
            die_with_parent()
            os.setpgid(0, 0)
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            signal.signal(signal.SIGUSR2, signal.SIG_IGN)
            for target, source in enumerate([os.open(os.devnull, os.O_RDONLY), *outputs]):
                os.dup2(source, target)
            where = (self.folder, self.task.index, self.attempt.number, self.rank)
            if self.folder.spec.image:
                from .contained import enter_image

                enter_image(*where, control, self._variables)
            from .worker import work

            work(*where, control, self._variables)
        except BaseException:
            traceback.print_exc()
            sys.stderr.flush()
        os._exit(1)

    def __enter__(self) -> "Supervisor":
        return self

    def wait(self, is_stopping: Callable[[], bool]) -> End:
        looked, closed, was_stopping = time.monotonic(), 0.0, False
        sources = [*self._pipes, self._control.fileno()]
        while self._end is None and self._status is None:
            may_be_exiting = time.monotonic() < closed + 1
            pause = GATHER_SECONDS if self._recorder.has_unsaved else _TICK
            ready, _, _ = select.select(sources, [], [], 0.01 if may_be_exiting else pause)
            for source in ready:
                if not (self._drain(source) if source in self._pipes else self._receive()):
                    sources.remove(source)
                    closed = time.monotonic()
            if ready and self._control.fileno() not in ready:
                time.sleep(0.002)  # lets small writes gather into one output
            if is_stopping() > was_stopping or time.monotonic() > looked + self._look_seconds:
                looked, was_stopping = time.monotonic(), is_stopping()
                self._pass_on(was_stopping)
                self._tell_of_memory_kill()
            self._recorder.save_if_due()
            self._reap()
        self._stop_sampling.set()
        self._drain_all()
        return self._recorder.finish(self._kills.named_in(self._end or self._end_from_status()))

    def _tell_of_memory_kill(self) -> None:
        """At once, because a pool that has lost a worker waits for it for ever."""
        if self._kills.is_alone and not self._told_of_kill and self._kills.happened():
            self._told_of_kill = True
            self._recorder.store(stream("stderr", _MEMORY_NOTE))

    def _drain(self, pipe: int) -> bool:
        name, decoder = self._pipes[pipe]
        try:
            data = os.read(pipe, 2**20)
        except BlockingIOError:
            return True
        if text := decoder.decode(data, final=not data):
            self._recorder.store(stream(name, text))
        return bool(data)

    def _drain_all(self) -> None:
        for pipe in self._pipes:
            self._drain(pipe)

    def _receive(self) -> bool:
        """The worker waits for our answer, so its messages stay in order with what it prints."""
        try:
            self._inbox += (data := self._control.recv(2**20))
        except OSError:
            return False
        if data.endswith(b"\n"):
            message, self._inbox = json.loads(self._inbox), bytearray()
            self._drain_all()
            if "output" in message:
                self._recorder.store(message["output"])
            elif "pid" in message:
                self._worker_pid, self._ready = message["pid"], True
            else:
                self._end = End(message["outcome"], time.time(), message["message"], self.rank)
            with suppress(OSError):
                self._control.send(b".")
        return bool(data)

    def _pass_on(self, stopping: bool) -> None:
        try:
            marks = os.listdir(self.attempt.path)
        except OSError:
            marks = [] if nfs.refresh(self.attempt.path) else ["abandoned"]  # the job was deleted
        cancelled = self.folder.cancel_requested(self.task.index)
        if "abandoned" in marks:
            self._signal(signal.SIGKILL)
        if "warned" in marks and self._ready:
            self._signal(signal.SIGUSR2)
        if stopping or cancelled or "stopping" in marks:
            self._signal(signal.SIGTERM)
            late = time.monotonic() - self._sent[signal.SIGTERM]
            # Slurm's signal to one rank alone may open a grace time, whose end Slurm enforces.
            in_grace = self.folder.spec.requeue and "warned" in marks and "stopping" not in marks
            is_slurm = self.folder.spec.backend == "slurm"
            if late > (_CANCEL_SECONDS if is_slurm else 5) and (
                cancelled or not (is_slurm and in_grace)
            ):
                self._signal(signal.SIGKILL)

    def _signal(self, number: int) -> None:
        if number not in self._sent:
            self._sent[number] = time.monotonic()
            with suppress(ProcessLookupError):
                os.kill(self._worker_pid, number)

    def _reap(self) -> None:
        if self._status is None:
            pid, status = os.waitpid(self._pid, os.WNOHANG)
            self._status = os.waitstatus_to_exitcode(status) if pid else None

    def _end_from_status(self) -> End:
        status, spec = self._status or 0, self.folder.spec
        if spec.image and status > 128:  # the container's runtime reports signals as shells do
            status = 128 - status
        program = spec.is_program
        if status == 0 and program and signal.SIGTERM not in self._sent:
            return End("completed", time.time(), rank=self.rank)
        if status == 0 and not program:
            return End("failed", time.time(), "Python exited in the middle of the job.", self.rank)
        message = f"The {spec.kind if program else 'Python process'} {describe_exit(status)}."
        from_outside = -status in (signal.SIGTERM, signal.SIGKILL) or signal.SIGTERM in self._sent
        return End("killed" if from_outside else "failed", time.time(), message, self.rank)

    def __exit__(self, *_: object) -> None:
        deadline = time.monotonic() + _TEARDOWN_SECONDS
        while self._status is None and time.monotonic() < deadline:
            for pipe in self._pipes:
                with suppress(OSError):
                    os.read(pipe, 2**20)
            time.sleep(0.02)
            self._reap()
        with suppress(OSError):
            os.killpg(self._pid, signal.SIGKILL)


def supervise_rank(folder: JobFolder, index: int, number: int, address: str) -> None:
    """One of several ranks. Its status is 0 once its end is recorded: the leader judges."""
    stops: list[int] = []
    signal.signal(signal.SIGTERM, lambda number, _: stops.append(number))
    signal.signal(signal.SIGUSR2, signal.SIG_IGN)
    adopt_orphans()
    rank = launchers.own_rank(folder.spec)
    task = folder.task(index)
    attempt = task.attempt(number)
    try:
        with Supervisor(folder, task, attempt, rank, address) as supervisor:
            end = supervisor.wait(lambda: bool(stops))
            when_there_is_room(lambda: attempt.write_end(end, rank))
    finally:
        kill_descendants()
