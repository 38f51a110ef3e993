"""Answers a job's requests inside its worker: it interrupts the cell, or has a snapshot taken.

One hidden thread reads the supervisor's line. Another does the requests one after another.
"""

import _thread
import ctypes
import math
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from queue import SimpleQueue
from types import FrameType
from typing import TYPE_CHECKING

from ... import checkpoint
from ...debug import suppress
from ...store.requests import GRACE_SECONDS, Request
from .line import Line

if TYPE_CHECKING:
    from .answers import Answers

_STORING_SECONDS = 1800
_WORD_SECONDS = 3  # from a SIGTERM until the supervisor has said that the whole job got one
_MARK_SECONDS = 4  # for the leader's mark to reach a rank's supervisor
_CLEAN_UP_SECONDS = 600  # for `finally`, in a cell that may not go on
_GONE_ON_SECONDS = 2
_TICK = 0.25


class Listener:
    def __init__(self, line: Line) -> None:
        self._line = line
        self._answers: Answers | None = None  # from when the cell begins
        self._has_begun, self._has_ended = threading.Event(), threading.Event()
        self._is_stopping, self._has_kept = threading.Event(), threading.Event()
        self._todo: SimpleQueue[Callable[[], object]] | None = None
        self._interrupts = 0
        start_hidden(self._read)

    @contextmanager
    def while_running(self, answers: "Answers", outlives_sigterm: bool) -> Iterator[None]:
        """For the length of the user's code."""
        self._answers = answers
        if outlives_sigterm and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
            signal.signal(signal.SIGTERM, self._on_sigterm)
            keep_from_children(signal.SIGTERM, self._on_sigterm)
        answers.pauser.is_running = True
        self._has_begun.set()
        try:
            yield
        finally:
            answers.pauser.is_running = False
            self._has_ended.set()
            signal.signal(signal.SIGINT, lambda *_: None)  # a late one must not cost the results

    def _read(self) -> None:
        with suppress(EOFError, OSError):  # the cell may have closed the descriptor
            while True:
                for message in self._line.receive(wait=True):
                    if fields := message.get("request"):
                        self._take(Request(**fields))
                    self._obey(message.get("order"))

    def _take(self, request: Request) -> None:
        if request.kind == "interrupt":
            self._interrupts += 1
            start_hidden(partial(self._see_interrupt_through, request))
        else:
            self._queue(partial(self._snapshot, request))

    def _obey(self, order: str | None) -> None:
        if order in ("warn", "stop"):
            checkpoint._warned = True
        if order == "stop":
            self._is_stopping.set()
            self._queue(self._has_kept.set)
        elif order == "end":
            self._queue(self._end_if_running)
        elif order == "cancel":
            self._die()
            self._is_stopping.set()  # the cell's own handler may call ours
            self._has_kept.set()
            self._line.send(wait=_STORING_SECONDS)  # the supervisor has a limit of its own

    def _queue(self, work: Callable[[], object]) -> None:
        if self._todo is None:
            self._todo = SimpleQueue()
            start_hidden(partial(_work_through, self._todo))
        self._todo.put(work)

    def _snapshot(self, request: Request) -> None:
        self._has_begun.wait()
        if self._answers and not self._has_ended.is_set():
            self._answers.snapshot(request)

    def _on_sigterm(self, _: int, frame: FrameType | None) -> None:
        """Slurm sends it to every process. Sent to this one alone, it ends it as usual."""
        if not self._is_stopping.wait(_WORD_SECONDS):
            self._die()
        assert self._answers
        places = self._answers.pauser.places
        if frame and places.is_own(frame) and not places.loops_around(frame):
            # It may have cut a call short, and the cell must not end as if that had returned.
            self._has_kept.wait()
            time.sleep(_MARK_SECONDS)

    def _end_if_running(self) -> None:
        """One that is storing its results has until the scheduler's SIGKILL."""
        if not self._has_ended.is_set():
            self._die()

    def _die(self) -> None:
        """By SIGTERM, unless the cell has a handler of its own. `signal.signal` is the main's."""
        if signal.getsignal(signal.SIGTERM) == self._on_sigterm:
            ctypes.pythonapi.PyOS_setsig(signal.SIGTERM.value, None)
            os.kill(os.getpid(), signal.SIGTERM)

    def _see_interrupt_through(self, request: Request) -> None:
        """The supervisor ends a silent worker, so this speaks up for as long as all is well."""
        if not self._has_begun.wait(_TICK):  # it has no work to keep
            os.kill(os.getpid(), signal.SIGKILL)
        number, delivered = self._interrupts, threading.Event()
        self._queue(partial(self._deliver, request, delivered))
        while not delivered.wait(_TICK):
            self._line.send(wait=GRACE_SECONDS)
        if self._stops_or_goes_on(request, number):
            return
        self._line.send(wait=_STORING_SECONDS)
        self._queue(self._keep_and_give_up)

    def _deliver(self, request: Request, delivered: threading.Event) -> None:
        assert self._answers
        try:
            if not self._answers.interrupt(request) and not self._has_ended.is_set():
                self._line.send(news="signal")  # which also reaches the programs that it waits for
        finally:
            delivered.set()

    def _stops_or_goes_on(self, request: Request, number: int) -> bool:
        """False if it is stuck, or if it goes on though it may not."""
        assert self._answers
        pauser = self._answers.pauser
        began = handling_at = time.monotonic()
        must_end = bool(request.reason) or self._answers.was_ignored
        latest = began + _CLEAN_UP_SECONDS if must_end else math.inf
        while not self._has_ended.wait(_TICK):
            if number != self._interrupts:  # a later one has taken over
                return True
            self._line.send(wait=GRACE_SECONDS)
            if pauser.is_handling_interrupt:
                handling_at = max(handling_at, pauser.answered_at)
            if not must_end and pauser.answered_at > handling_at + _GONE_ON_SECONDS:
                self._line.send(news="went on")
                return True
            if time.monotonic() > min(handling_at + GRACE_SECONDS, latest):
                return False
            pauser.ping(wake=True)
        self._line.send(wait=_STORING_SECONDS)
        return True

    def _keep_and_give_up(self) -> None:
        assert self._answers
        try:
            self._answers.keep_as_it_stands()
        finally:
            if not self._has_ended.is_set():
                self._line.send(news="stuck")


def keep_from_children(number: int, handler: Callable[..., None]) -> None:
    """A forked child gets the default action back. Until then the signal is blocked, since Python
    forgets one that comes to a new child, as from a `terminate()` right after the `start()`."""
    before = threading.local()

    def block() -> None:
        before.mask = signal.pthread_sigmask(signal.SIG_BLOCK, [number])

    def unblock() -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, before.mask)

    def reset() -> None:
        if signal.getsignal(number) == handler:
            signal.signal(number, signal.SIG_DFL)
        unblock()

    os.register_at_fork(before=block, after_in_parent=unblock, after_in_child=reset)


def start_hidden(work: Callable[[], None]) -> None:
    """`threading` does not know of it, so code that joins all threads ends. It takes no signal."""
    mask = signal.pthread_sigmask(signal.SIG_SETMASK, signal.valid_signals())
    try:
        with suppress(RuntimeError):  # no more threads are allowed
            _thread.start_new_thread(work, ())
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _work_through(todo: SimpleQueue[Callable[[], object]]) -> None:
    while True:
        with suppress(Exception):  # one request's fault must not leave the next unanswered
            todo.get()()
