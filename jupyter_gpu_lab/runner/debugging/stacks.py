"""Takes a rank's stack for its supervisor, with no ptrace and no harm to the rank.

A hidden thread in the worker answers each question from `sys._current_frames`. That needs the GIL.
If compiled code holds on to it, the supervisor sends that thread a signal, whose handler is
`faulthandler`'s and needs none. It is kept for that case because it reads frames with no lock,
which is sound only while no Python code runs. The user's own threads are never signalled, so none
of their system calls is cut short.

The two share a socket, for questions and answers, and a file with no name. That takes the handler's
text, and notes from the worker, each a line of JSON, which the supervisor could not ask for later.
"""

import json
import os
import select
import signal
import socket
import time
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from ...debug import suppress
from ...store.requests import names_among
from ...store.stacks import KINDS, Stack, write_stack
from ..nameless import open_nameless

if TYPE_CHECKING:
    from ..context import Context
    from .stack_reading import RawThread

VARIABLE = "GPULAB_STACK_FILES"  # the two descriptors, for the worker
SIGNAL = signal.SIGWINCH  # ignored by default, so harmless if the user has reset its handler

_ANSWER_SECONDS = 1
_DUMP_SECONDS = 1
_FOLLOW_SECONDS = 3
_STEP = 0.05
_FEWEST_WAITS = 10


class StackTaker:
    """The supervisor's side. Make it before the worker, which gets `variables`."""

    def __init__(self, context: "Context", rank: int) -> None:
        self._context, self._rank = context, rank
        self._began = time.monotonic()
        self._answered: list[str] = []
        self._inbox = b""
        self._questions = 0
        self._is_near_end = False
        self._followed_at = -float("inf")
        self._best: Stack | None = None  # the latest of those taken near the end
        self.variables: dict[str, str] = {}
        self.cell_files: dict[str, int] = {}  # that came after the spec, with live cells
        if context.spec.kind not in KINDS:
            return
        with suppress(OSError):  # a job is worth running without its stacks
            self._notes = open_nameless()
            self._socket, self._theirs = socket.socketpair()
            self._theirs.set_inheritable(True)  # into an image
            self.variables[VARIABLE] = f"{self._theirs.fileno()},{self._notes}"

    def answer(self, marks: Iterable[str]) -> None:
        """Take a stack if one of the names in the attempt's folder is a new request."""
        requests = names_among(marks, "stack")
        if self.variables and not set(requests) <= set(self._answered):
            self._answered = requests
            with suppress(Exception):
                write_stack(self._context.attempt, self._rank, self._take())

    def follow(self) -> None:
        """Keep a recent stack at hand: a scheduler's SIGTERM may end the worker unannounced."""
        if time.monotonic() > self._followed_at + _FOLLOW_SECONDS:
            is_first = self._best is None
            self._refresh()
            if is_first:
                self._write_best()

    def save(self) -> None:
        """Record where the rank is, as it is about to be stopped."""
        self._refresh()
        self._write_best()

    def forget(self) -> None:
        """It was not stopped after all, so what was saved says nothing of its end."""
        if self._best:
            self._best["is_near_end"] = False
            self._write_best()
        self._best, self._is_near_end = None, False

    def close(self) -> None:
        self._write_best()

    def _refresh(self) -> None:
        """A stack in the user's code is not given up for one that is in our own, or for none."""
        self._is_near_end = True
        if self.variables:
            with suppress(Exception):
                stack = self._take()
                is_in_code = any(frame["is_own"] for frame in stack["main"])
                if is_in_code or (stack["main"] and self._best is None):
                    self._best = stack
        self._followed_at = time.monotonic()

    def _write_best(self) -> None:
        if self._best:
            self._best["requests"] = self._answered
            with suppress(OSError):
                write_stack(self._context.attempt, self._rank, self._best)

    def _take(self) -> Stack:
        from .stack_reading import Describer, read_notes

        notes = read_notes(self._read_shared(0))
        threads, holds_gil = [], False
        if notes.listener:
            waits = _waits_of(notes.listener)
            threads = self._ask(notes.listener)
            if not threads and _has_waited_for_gil(notes.listener, waits):
                threads, holds_gil = self._dump(notes.listener, notes.main), True
        describer = Describer(self._context.folder, notes.sources, self.cell_files)
        main, others = describer.describe(threads)
        return Stack(
            main=main,
            threads=others,
            holds_gil=holds_gil,
            seconds=time.monotonic() - self._began,
            is_near_end=self._is_near_end,
            requests=self._answered,
        )

    def _ask(self, listener: int) -> list["RawThread"]:
        """Nothing if no answer comes in time. A late one is known by its number, and dropped."""
        self._questions += 1
        with suppress(BlockingIOError):  # it has hundreds of questions still to answer
            self._socket.send(b"%d\n" % self._questions, socket.MSG_DONTWAIT)
        deadline = time.monotonic() + _ANSWER_SECONDS
        while time.monotonic() < deadline and _is_alive(listener):
            if select.select([self._socket], [], [], _STEP)[0]:
                *lines, self._inbox = (self._inbox + self._socket.recv(2**20)).split(b"\n")
                for number, threads in map(json.loads, lines):
                    if number == self._questions:
                        return threads
        return []

    def _dump(self, listener: int, main: int) -> list["RawThread"]:
        """Linux gives a signal that is sent to a thread's id to that thread."""
        from .stack_reading import parse_dump

        start = os.fstat(self._notes).st_size
        os.kill(listener, SIGNAL)
        threads: list[RawThread] = []
        deadline = time.monotonic() + _DUMP_SECONDS
        while time.monotonic() < deadline:
            time.sleep(_STEP)
            before, threads = threads, parse_dump(self._read_shared(start), main)
            if threads == before and any(thread["is_main"] for thread in threads):
                break
        return threads

    def _read_shared(self, start: int) -> str:
        size = os.fstat(self._notes).st_size - start
        return os.pread(self._notes, size, start).decode(errors="replace")


def _is_alive(thread: int) -> bool:
    with suppress(OSError):
        os.kill(thread, 0)
        return True
    return False


def _waits_of(thread: int) -> int:
    """How often it has gone to sleep. 0 where the system does not say."""
    with suppress(OSError):
        for line in Path(f"/proc/{thread}/status").read_text(errors="replace").splitlines():
            if line.startswith("voluntary_ctxt_switches:"):
                return int(line.split()[1])
    return 0


def _has_waited_for_gil(thread: int, waits_before: int) -> bool:
    """Such a thread wakes every 5 ms, unlike one that is silent for want of a CPU or of memory."""
    waits = _waits_of(thread)
    return _is_alive(thread) and (not waits or waits >= waits_before + _FEWEST_WAITS)
