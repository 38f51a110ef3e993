"""Watches one rank's worker: stores its output, has it steered, and sees even a segfault."""

import json
import os
import select
import signal
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager

from ..debug import suppress
from ..schedulers.choice import environment_of
from ..schedulers.processes import adopt_orphans, kill_descendants
from ..store import nfs
from ..store.files import when_there_is_room
from ..store.folder import JobFolder
from ..store.outputs import stream
from .context import Context
from .control.line import open_line
from .control.steering import Steering
from .debugging.stacks import StackTaker
from .ends import RankEnd, end_as_told, end_by_status
from .environment import variables_for
from .out_of_memory import MemoryKills, watch_memory_kills
from .recording import GATHER_SECONDS, Recorder, start_recording
from .sampling import sampling
from .worker_process import READ_BYTES, WorkerProcess, start_worker

_TICK = 0.25
_EXITING_TICK, _EXITING_SECONDS = 0.01, 1  # after the worker has closed a pipe or its socket
_REMOTE_LOOK_SECONDS = 3  # between looks for marks in a folder on a file server
_MEMORY_NOTE = "[Linux has killed one of this job's processes: the job is out of memory.]\n"


@contextmanager
def supervise(
    context: Context, rank: int, address: str, is_stopping: Callable[[], bool]
) -> Iterator[RankEnd]:
    """A rank's steps. It yields the end, to be recorded while the worker is still exiting."""
    variables = variables_for(context, rank, address)
    kills = watch_memory_kills(context.scheduler.has_own_memory_limit)
    stacks = StackTaker(context, rank)
    line, for_line = open_line(context.spec.kind)
    with closing(start_worker(context, rank, variables | stacks.variables | for_line)) as worker:
        recorder = start_recording(context, rank)
        if context.spec.kind == "live":
            from .live.steering import LiveSteering

            steering: Steering = LiveSteering(context, rank, worker, stacks, line, recorder)
        else:
            steering = Steering(context, rank, worker, stacks, line)
        with sampling(context, rank, variables) as notes, closing(stacks):
            supervisor = Supervisor(context, rank, worker, recorder, kills, steering)
            end = supervisor.watch(is_stopping, notes)
        yield recorder.finish(kills.named_in(end))


def supervise_launched_rank(folder: JobFolder, index: int, number: int, address: str) -> None:
    """One of several ranks. Its status is 0 once its end is recorded: the leader judges."""
    stops: list[int] = []
    signal.signal(signal.SIGTERM, lambda number, _: stops.append(number))
    signal.signal(signal.SIGUSR2, signal.SIG_IGN)
    adopt_orphans()
    task = folder.task(index)
    context = Context(folder, task, task.attempt(number), environment_of(folder))
    rank = context.scheduler.rank()
    try:
        with supervise(context, rank, address, lambda: bool(stops)) as end:
            when_there_is_room(lambda: context.attempt.write_end(end, rank))
    finally:
        kill_descendants()


class Supervisor:
    def __init__(
        self,
        context: Context,
        rank: int,
        worker: WorkerProcess,
        recorder: Recorder,
        kills: MemoryKills,
        steering: Steering,
    ) -> None:
        self._context, self._rank, self._steering = context, rank, steering
        self._worker, self._recorder, self._kills = worker, recorder, kills
        self._sources = [*worker.pipes, worker.control.fileno()]  # those that are still open
        self._closed_at = 0.0
        self._inbox = bytearray()
        self._end: RankEnd | None = None  # as the worker has told it
        self._expected: RankEnd | None = None  # if it dies while keeping a failure's frames
        self._told_of_kill = False

    def watch(self, is_stopping: Callable[[], bool], notes: deque[str]) -> RankEnd:
        """Until the worker tells us its outcome, or exits. `notes` are for its output."""
        look_seconds = _REMOTE_LOOK_SECONDS if nfs.is_remote(self._context.folder.home) else _TICK
        looked_at, was_stopping = time.monotonic(), False
        while self._end is None and not self._worker.has_exited():
            self._take_what_comes()
            stopping = is_stopping()
            if (stopping and not was_stopping) or time.monotonic() > looked_at + look_seconds:
                looked_at, was_stopping = time.monotonic(), stopping
                self._steering.look(stopping)
                self._tell_of_memory_kill()
            self._steering.tick()
            while notes:
                self._recorder.store(stream("stderr", notes.popleft()))
            self._recorder.save_if_due()
        self._drain_all()
        was_told_to_stop = signal.SIGTERM in self._worker.signalled_at
        told = self._end or self._expected
        end = told or end_by_status(
            self._rank, self._context.spec, self._worker.status or 0, was_told_to_stop
        )
        return self._steering.judge(end, was_told=told is not None, stopping=is_stopping())

    def _take_what_comes(self) -> None:
        """Wait a moment for output and messages."""
        pause = GATHER_SECONDS if self._recorder.has_unsaved else _TICK
        if time.monotonic() < self._closed_at + _EXITING_SECONDS:
            pause = _EXITING_TICK
        ready, _, _ = select.select(self._sources + self._steering.wakers, [], [], pause)
        ready = [source for source in ready if source in self._sources]
        for source in ready:
            is_open = self._drain(source) if source in self._worker.pipes else self._receive()
            if not is_open:
                self._sources.remove(source)
                self._closed_at = time.monotonic()
        if ready and self._worker.control.fileno() not in ready:
            time.sleep(0.002)  # lets small writes gather into one output

    def _drain(self, pipe: int) -> bool:
        """Store what a pipe holds, and return whether it is still open."""
        name, decoder = self._worker.pipes[pipe]
        try:
            data = os.read(pipe, READ_BYTES)
        except BlockingIOError:
            return True
        if text := decoder.decode(data, final=not data):
            self._recorder.store(stream(name, text))
        return bool(data)

    def _drain_all(self) -> None:
        for pipe in self._worker.pipes:
            self._drain(pipe)

    def _receive(self) -> bool:
        """Read from the worker's socket, and return whether it is still open.

        Text comes by the pipes and displays by the socket, which share no order. So the worker
        waits for our answer to each message, and we empty the pipes before we take it.
        """
        try:
            data = self._worker.control.recv(READ_BYTES)
        except OSError:
            return False
        self._inbox += data
        if data.endswith(b"\n"):
            message = json.loads(self._inbox)
            self._inbox.clear()
            self._drain_all()
            if "output" in message:
                self._recorder.store(message["output"])
            elif "reply" in message:
                self._steering.take_reply(message["reply"])
            elif "pid" in message:
                self._worker.pid = message["pid"]
                self._steering.worker_is_ready(message.get("listens"))
            elif message.get("expected"):
                self._expected = end_as_told(self._rank, message["expected"], message["message"])
            elif "expected" in message:  # it has lived, and a script's status says more
                self._expected = None
            else:
                self._end = end_as_told(self._rank, message["outcome"], message["message"])
            with suppress(OSError):
                self._worker.control.send(b".")
        return bool(data)

    def _tell_of_memory_kill(self) -> None:
        """At once, because a pool that has lost a worker waits for it for ever."""
        if self._kills.is_alone and not self._told_of_kill and self._kills.happened():
            self._told_of_kill = True
            self._recorder.store(stream("stderr", _MEMORY_NOTE))
