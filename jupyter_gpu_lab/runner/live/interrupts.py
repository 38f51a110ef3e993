"""Interrupts a live cell at the same place on every rank, so that the process group survives.

A signal alone would not do. One rank would leave its loop while another is already in the next
collective, where it waits for ever and hears no signal. So the ranks first agree, through files, on
an optimizer's step, as a job's do. Where none comes, they agree on a number of collectives, and
each stops at the first top of a loop after that many. Only then will any line do.
"""

import math
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from types import FrameType
from typing import Any

from ...debug import suppress
from ...errors import GpulabError
from ...state import libraries
from ...store import nfs
from ...store.files import make_folder, names_in, read_json, write_record
from ..control.line import Line
from ..control.listener import start_hidden
from ..control.pausing import Pause, Pauser
from ..control.places import Loop, Places
from ..run import Run

_PATIENCE = 8  # for the other ranks' word, for a step, and for a collective
_LOOP_SECONDS = 1
_QUIET_SECONDS = 1.5  # with no collective for so long, none is coming
_TICK, _REMOTE_TICK = 0.02, 0.1


class Meeting:
    """The ranks' records for one interrupt."""

    def __init__(self, run: Run, token: str) -> None:
        self._path = run.attempt.path / "interrupts" / token
        self._rank, self._ranks = run.rank, run.folder.spec.resources.ranks
        self._pause = _REMOTE_TICK if nfs.is_remote(run.folder.home) else _TICK

    def say(self, topic: str, number: int) -> None:
        if self._ranks > 1:
            with suppress(OSError):
                make_folder(self._path)
                write_record(self._path / f"{topic}-{self._rank}", {"number": number})

    def exchange(self, topic: str, number: int) -> tuple[list[int], list[int]]:
        """The ranks' numbers, and the counts of collectives of those whose cells ended with none.

        A rank that gave its number and has stopped since is among the first, or a slow reader
        would come to another answer than the rest.
        """
        self.say(topic, number)
        deadline = time.monotonic() + _PATIENCE
        while self._ranks > 1 and time.monotonic() < deadline:
            names = set(names_in(self._path))
            if all(names & {f"{topic}-{rank}", f"over-{rank}"} for rank in range(self._ranks)):
                break
            time.sleep(self._pause)
        ended = self._heard("over")  # first, since a rank writes it last
        given = self._heard(topic) | {self._rank: number}
        return list(given.values()), [ended[rank] for rank in ended.keys() - given.keys()]

    def _heard(self, topic: str) -> dict[int, int]:
        numbers = {}
        for name in names_in(self._path):
            kind, _, rank = name.partition("-")
            if kind == topic:
                with suppress(GpulabError):
                    numbers[int(rank)] = read_json(self._path / name)["number"]
        return numbers


@dataclass
class _Gate:
    """Holds the cell at a loop's top until the ranks have agreed, and stops it at the right one."""

    pause: Pause
    collectives: float = math.inf
    agreed: threading.Event = field(default_factory=threading.Event)


class _LivePauser(Pauser):
    """Its counts start anew with each cell, since ranks may have gone their own ways before."""

    def __init__(self, places: Places, ranks: int) -> None:
        super().__init__(places)
        self.meeting: Meeting | None = None
        self._ranks, self._collectives_before = ranks, 0
        self._gate: _Gate | None = None

    def begin_cell(self) -> None:
        self.steps, self._stepped_at, self._step_seconds = 0, time.monotonic(), 0.0
        self._collectives_before = _collectives() or 0

    def collectives(self) -> int:
        return (_collectives() or 0) - self._collectives_before

    def _await_line(self, pause: Pause, patience: float, for_loops: float) -> None:
        is_in_group = self._ranks > 1 and _collectives() is not None
        if is_in_group and self.is_running and not pause.claim.locked():
            self._await_collective(pause, patience)
            for_loops = 0  # by the time that one came round, it might be in a collective alone
        super()._await_line(pause, patience, for_loops)

    def _await_collective(self, pause: Pause, patience: float) -> None:
        assert self.meeting
        self._gate = gate = _Gate(pause)
        try:
            self.ping()  # before we count: from here on it passes no loop's top unseen
            counts, of_ended = self.meeting.exchange("collectives", self.collectives())
            # A rank whose cell is over will join no other.
            gate.collectives = min(of_ended, default=max(counts) + 1)
            gate.agreed.set()
            count = self.collectives()
            began = moved_at = time.monotonic()
            while self._is_awaited(pause):
                now, before, count = time.monotonic(), count, self.collectives()
                moved_at = moved_at if count == before else now
                if now > min(began + patience, moved_at + _QUIET_SECONDS):
                    break
        finally:
            self._gate = None
            gate.agreed.set()

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        if self._gate and frame and sys.gettrace() in (None, self._on_call):
            sys.settrace(self._on_any_call)
            for each in self.places.own_frames(frame):
                each.f_trace = self._on_any_line
        super()._on_signal(number, frame)

    def _on_any_call(self, frame: FrameType, *_: object) -> Any:
        if self._gate is None:
            sys.settrace(None)
            return None
        return self._on_any_line if self.places.is_own(frame) else None

    def _on_any_line(self, frame: FrameType, event: str, _: object) -> Any:
        gate = self._gate
        if gate is None:
            frame.f_trace = None
            return None
        if event == "line" and Loop(frame, frame.f_lineno) in self.places.loops_around(frame):
            gate.agreed.wait()
            if self.collectives() >= gate.collectives:
                self._act(gate.pause, frame)
        return self._on_any_line


def _collectives() -> int | None:
    """How many this process has begun. None if it is in no process group."""
    for library in libraries.ALL:
        if library.training and library.is_loaded:
            with suppress(Exception):  # a version that we do not know is stopped at its loops
                return library.training.count_collectives()
    return None


class Interrupts:
    """Make it in the main thread."""

    def __init__(self, run: Run, line: Line) -> None:
        self._run, self._line = run, line
        self._pauser = _LivePauser(Places(run.inputs), run.folder.spec.resources.ranks)
        self._cell: str | None = None  # the id of the one that is being loaded or run
        self.was_delivered = False  # to the latest cell
        self._one_at_a_time = threading.Lock()

    def expect(self, cell: str) -> None:
        self._cell, self.was_delivered = cell, False

    def forget(self) -> None:
        self._cell = None

    @contextmanager
    def while_running(self) -> Iterator[None]:
        """For the length of the user's code."""
        self._pauser.begin_cell()
        self._pauser.is_running = True
        try:
            yield
        finally:
            self._pauser.is_running, self._cell = False, None

    def begin(self, token: str, cell: str | None) -> None:
        """From the thread that hears the supervisor, which would otherwise send a signal."""
        self._line.send(news="heard")
        start_hidden(partial(self._interrupt, Meeting(self._run, token), cell))

    def _interrupt(self, meeting: Meeting, cell: str | None) -> None:
        pauser = self._pauser
        with self._one_at_a_time:
            # Variables that are being loaded must not be left half set.
            while cell and self._cell == cell and not pauser.is_running:
                time.sleep(_TICK)
            if cell and self._cell == cell:
                pauser.meeting = meeting
                pause = Pause(self._raise, raises=True)
                agree = partial(self._agree_on_step, meeting)
                if not pauser.reach(pause, agree, _PATIENCE, _LOOP_SECONDS) and self._cell == cell:
                    self.was_delivered = True
                    self._line.send(news="signal")  # which also reaches the programs it waits for
            meeting.say("over", pauser.collectives())

    def _raise(self, _: FrameType) -> None:
        """By the signal, so that a handler of the cell's own is called as in a notebook."""
        self.was_delivered = True
        signal.raise_signal(signal.SIGINT)

    def _agree_on_step(self, meeting: Meeting, step: int | None) -> float:
        """The latest of the ranks' next steps. There is none if a rank's cell is over."""
        steps, of_ended = meeting.exchange("step", step or 0)
        return math.inf if of_ended else max(steps) or math.inf
