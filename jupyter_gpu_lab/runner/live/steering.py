"""A live worker's supervisor: it passes the notebook's requests on, and stores the replies."""

import math
import signal
import time
from typing import Any

from ...debug import suppress
from ...errors import GpulabError
from ...store import live, nfs, requests
from ...store.bell import Address, Bell, Peer, new_secret
from ...store.files import touch, when_there_is_room
from ...store.live import LiveRequest, Reply
from ...store.requests import GRACE_SECONDS
from ..context import Context
from ..control.line import Line
from ..control.steering import Steering
from ..debugging.stacks import StackTaker
from ..ends import RankEnd
from ..environment import own_host
from ..recording import Recorder
from ..worker_process import WorkerProcess

_UNRUNG_SECONDS = 0.2  # between looks at the log, while the bell is not known to work
_RUNG_SECONDS = 3
_BUSY_SECONDS = 0.5  # a shorter request leaves no mark, which would only slow it
_HEARING_SECONDS = 2  # for the worker's hidden thread, which needs the GIL, to hear an interrupt
_TAKING_SECONDS = 10  # the same, for a question
_LAST_CALL_SECONDS = 1  # for a cell that was sent just as the end began to reach every rank
_STOPPED_PATIENCE = 4  # for a running cell, once the scheduler has begun to stop the allocation
_SEEN_SECONDS, _REMOTE_SEEN_SECONDS = 1, 7  # for every rank to find a file
_UNHEARD = (
    "The worker does not answer: it is suspended, or one of its threads is in a long call. "
    "Try again, or get new workers with `%alloc restart`."
)


class LiveSteering(Steering):
    def __init__(
        self,
        context: Context,
        rank: int,
        worker: WorkerProcess,
        stacks: StackTaker,
        line: Line,
        recorder: Recorder,
    ) -> None:
        super().__init__(context, rank, worker, stacks, line)
        self._recorder, self._log = recorder, live.RequestReader(context.folder)
        self._bell, self._secret = Bell(context.scheduler.is_one_machine), new_secret()
        self._kernel: Peer | None = None
        self._takes_requests = False
        self._read_at = 0.0  # when to look at the log, if nobody rings before
        self._bell_works = False
        self._running: str | None = None  # the request's id
        self._busy_mark = context.attempt.path / live.busy_mark(rank)
        self._is_marked = False
        self._mark_at = self._signal_at = self._store_at = self._refuse_at = math.inf
        self._patience: float | None = None  # for a running cell, once told to store
        self._is_ending = False
        self._withdraw_at: dict[str, float] = {}  # by the name of an interrupt's file

    def look(self, stopping: bool) -> None:
        super().look(stopping)
        for name, moment in list(self._withdraw_at.items()):
            if time.monotonic() > moment:
                del self._withdraw_at[name]
                with suppress(OSError):
                    (self._context.attempt.path / f"{name}.json").unlink()

    def tick(self) -> None:
        with suppress(EOFError, OSError):
            for message in self._line.receive(wait=False):
                self._hear(message.get("news"), None)
        if not self._takes_requests:
            return
        now = time.monotonic()
        self._read_log(is_due=now > min(self._read_at, self._store_at))
        if now > self._store_at:
            self._have_stored()
        if self._running is None:
            return
        if now > self._mark_at:
            self._mark_at, self._is_marked = math.inf, True
            with suppress(OSError):
                touch(self._busy_mark)
        if now > self._signal_at:
            self._signal_at = math.inf
            self._worker.interrupt_all()
        if now > self._refuse_at:
            self._refuse_at = math.inf
            self._reply(Reply(id=self._running, outcome="refused", message=_UNHEARD))
        if now > self._kill_at:
            self._was_stuck = True
            self._stop_worker(signal.SIGKILL)

    def _hear(self, news: str | None, wait: float | None) -> None:
        """The worker has `taken` a request or `heard` an interrupt, or wants a `signal`."""
        if news == "taken":
            self._refuse_at = math.inf
        else:
            self._signal_at = 0 if news == "signal" else math.inf

    def take_reply(self, reply: Any) -> None:
        """The first, which is empty, says that the worker's shell has started."""
        if not self._takes_requests:
            self._open()
            return
        self._running, self._mark_at, self._signal_at = None, math.inf, math.inf
        if self._is_marked:
            self._is_marked = False
            with suppress(OSError):
                self._busy_mark.unlink()
        self._recorder.begin_again()
        self._reply(reply)

    def judge(self, end: RankEnd, was_told: bool, stopping: bool) -> RankEnd:
        if self._was_stuck:
            text = f"Rank {self._rank} was stuck in a cell, and was ended with nothing stored."
            return RankEnd("failed", end.time, text, self._rank)
        return end

    def _open(self) -> None:
        host = own_host(self._context, self._bell.port)
        address = Address(host=host, port=self._bell.port, secret=self._secret)
        name = live.ready_record(self._rank)
        when_there_is_room(lambda: self._context.attempt.write(name, address))
        self._takes_requests = True
        self.wakers.append(self._bell.fileno())

    def _read_log(self, is_due: bool) -> None:
        rings = self._bell.heard({self._rank: self._secret})
        if not (rings or is_due):
            return
        self._kernel = rings.get(self._rank, self._kernel)
        found = self._log.read()
        if rings or found:  # a ring that finds nothing may be ahead of a cache
            self._bell_works = bool(rings and found)
        self._read_at = time.monotonic() + (_RUNG_SECONDS if self._bell_works else _UNRUNG_SECONDS)
        for request in found:
            self._take(request)

    def _take(self, request: LiveRequest) -> None:
        if request["kind"] == "interrupt":
            self._interrupt(request["id"], request.get("at_once", False))
        elif self._is_ending:
            self._reply(Reply(id=request["id"], outcome="refused", message="They are ending."))
        elif self._running:
            self._reply(Reply(id=request["id"], outcome="busy"))
        elif request["kind"] == "ping":
            self._reply(Reply(id=request["id"], outcome="done"))
        else:
            self._running, self._mark_at = request["id"], time.monotonic() + _BUSY_SECONDS
            self._line.deliver(live=request)
            self._stacks.cell_files.update(request["variables"].get("cell_files", {}))
            if request["kind"] == "question":  # a plain cell may be waiting for the answer
                self._refuse_at = time.monotonic() + _TAKING_SECONDS

    def _reply(self, reply: Reply) -> None:
        self._recorder.store(live.as_output(reply))
        if self._recorder.has_unsaved:
            self._recorder.save()
        if self._kernel:
            self._bell.ring(self._kernel, self._secret, self._rank)

    def _interrupt(self, token: str, at_once: bool) -> None:
        """An idle worker hears of it too, since the other ranks wait for its word."""
        if at_once:
            self._signal_at = 0 if self._running else math.inf
            return
        self._line.send(interrupt=token, running=self._running)
        if self._running:
            self._signal_at = time.monotonic() + _HEARING_SECONDS

    def _pass_on(self, name: str) -> None:
        """A request that came as a file: from `%jobs interrupt`, the leader or the allocation."""
        request = None
        with suppress(GpulabError, TypeError):  # damaged, or a later release's
            request = requests.read(self._context.attempt, name)
        self._done.add(name)
        if request and request.kind == "keep":
            self._end_soon(request.patience)
        elif request and request.kind == "interrupt":
            self._interrupt(request.token, at_once=False)
            if self._rank == 0:
                is_remote = nfs.is_remote(self._context.folder.home)
                seconds = _REMOTE_SEEN_SECONDS if is_remote else _SEEN_SECONDS
                self._withdraw_at[name] = time.monotonic() + seconds

    def _warn(self) -> None:
        self._end_soon(GRACE_SECONDS)

    def _cancel(self) -> None:
        self._stop_worker(signal.SIGKILL)

    def _stop(self, marks: list[str]) -> None:
        """They store what they can in the seconds until the scheduler, or their host, kills us."""
        if not self._takes_requests:
            self._stop_worker(signal.SIGKILL)
        elif not self._is_ending:
            self._patience, self._store_at = _STOPPED_PATIENCE, 0
            with suppress(OSError):
                if not live.is_asked_to_store(self._context.folder):
                    live.ask_to_store(self._context.folder, "their allocation was stopped")

    def _end_soon(self, patience: float) -> None:
        if self._patience is None:
            self._patience, self._store_at = patience, time.monotonic() + _LAST_CALL_SECONDS

    def _have_stored(self) -> None:
        self._store_at, self._is_ending = math.inf, True
        self._interrupt("last", at_once=False)
        self._line.send(order="store")
        self._kill_at = time.monotonic() + (self._patience or 0)
