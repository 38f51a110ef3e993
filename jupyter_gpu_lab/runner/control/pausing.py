"""Has a running cell do something for another thread, at a place where its values fit together.

The best place is the top of the loop that has just stepped an optimizer, or right after the step
if the loop is a library's. Next comes the top of any of the user's loops, the outer ones first,
and then any line that is in no step. To catch a loop's top, its frame is traced until then.

Python runs a signal's handler in the main thread, between two instructions, which is how we get in.
Mostly the signal is only simulated, so that it cuts no system call short.
"""

import _thread
import math
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from functools import partial
from types import FrameType
from typing import Any

from ...debug import suppress
from ...state import libraries
from ...state.importing import after_import
from .places import Loop, Places, is_midway, is_unreadable

_SIGNAL = signal.SIGURG  # ignored by default, so harmless if the user has reset its handler
_TICK = 0.05
_LEAST_STEP_SECONDS = 1.5  # with no step for so long, or for three times the last, training is over
_LEVEL_SECONDS = 0.5  # for a loop to come round, before the next one inside it will do too
_STUCK_SECONDS = 0.5


class Pause:
    """`act` is called once, with the frame that the cell has reached."""

    def __init__(self, act: Callable[[FrameType], None], raises: bool = False) -> None:
        self.act, self.raises = act, raises  # only the main thread may raise
        self.step = math.inf  # after which the ranks have agreed to stop
        self.agreed, self.done, self.claim = threading.Event(), threading.Event(), threading.Lock()
        self.levels: float = 0  # how many of the enclosing loops will do. Infinite: any line
        self.loops: set[Loop] = set()
        self.has_loop_moved = False
        self.holds_main = False


class Pauser:
    """Make it in the main thread. `reach` and `take_as_it_stands` are for one other thread."""

    def __init__(self, places: Places) -> None:
        self.places, self.is_running = places, False
        self.steps = 0
        self.answered_at = 0.0
        self.is_handling_interrupt = False  # as of that answer
        self._stepped_at, self._step_seconds = time.monotonic(), 0.0
        self._main = threading.get_ident()
        self._pause: Pause | None = None
        signal.signal(_SIGNAL, self._on_signal)
        os.register_at_fork(after_in_child=partial(setattr, self, "_pause", None))
        for library in libraries.ALL:
            if training := library.training:
                after_import(training.module, partial(self._watch_steps, training.watch_steps))

    def _watch_steps(self, watch: Callable[..., None], module: Any) -> None:
        with suppress(AttributeError):  # a version that we do not know is stopped at its loops
            watch(module, self._on_step)

    # The other thread's side

    def reach(
        self, pause: Pause, agree: Callable[[int | None], float], patience: float, for_loops: float
    ) -> bool:
        """Returns once the cell has acted, or with False if it came to no good place in time.

        `agree` is given the next step's number, and returns the one that all ranks can stop after.
        Until then the cell waits at its next step, so that it cannot pass that one.
        """
        self._pause = pause
        try:
            try:
                pause.step = agree(self.steps + 1 if self.steps else None)
            finally:
                pause.agreed.set()
            self._await_step(pause, patience)
            self._await_line(pause, patience, for_loops)
            if pause.claim.acquire(blocking=False):
                return False
            return pause.done.wait()
        finally:
            self._pause = None

    def _is_awaited(self, pause: Pause) -> bool:
        return not pause.done.wait(_TICK) and self.is_running and not pause.claim.locked()

    def _await_step(self, pause: Pause, patience: float) -> None:
        began = time.monotonic()
        while pause.step < math.inf and self._is_awaited(pause):
            usual = max(_LEAST_STEP_SECONDS, 3 * self._step_seconds)
            if time.monotonic() > min(began + patience, max(began, self._stepped_at) + usual):
                return

    def _await_line(self, pause: Pause, patience: float, for_loops: float) -> None:
        began = time.monotonic()
        while self._is_awaited(pause):
            now = time.monotonic()
            wants_loop = now < began + for_loops and bool(self.places.loops_around(self.frame()))
            pause.levels = 1 + (now - began) // _LEVEL_SECONDS if wants_loop else math.inf
            is_stuck = now > max(began, self.answered_at) + _STUCK_SECONDS and not wants_loop
            if now > began + max(patience, for_loops + _STUCK_SECONDS):
                return
            if is_stuck and (pause.raises or not is_midway(self.frame())):
                return
            self.ping(wake=pause.raises)

    def take_as_it_stands(self, act: Callable[[FrameType], None]) -> bool:
        """Act in this thread, for a cell that is in a long call. It is held if that returns."""
        if signal.getsignal(_SIGNAL) != self._on_signal:
            return False
        self._pause = pause = Pause(act)
        pause.holds_main = True
        pause.agreed.set()
        try:
            self.ping()
            time.sleep(_TICK)
            frame = self.frame()
            while frame.f_back and frame.f_code.co_filename in (__file__, threading.__file__):
                frame = frame.f_back
            if not self.is_running or is_unreadable(frame):
                return False
            act(frame)
            return True
        finally:
            self._pause = None
            pause.done.set()

    def frame(self) -> FrameType:
        return sys._current_frames()[self._main]

    def ping(self, wake: bool = False) -> None:
        """The cell answers at its next instruction. `wake` also ends a wait, as of `time.sleep`."""
        if signal.getsignal(_SIGNAL) == self._on_signal:
            if wake:
                signal.pthread_kill(self._main, _SIGNAL)
            else:
                _thread.interrupt_main(_SIGNAL)

    # The cell's side

    def _on_step(self, caller: FrameType) -> None:
        now = time.monotonic()
        self._stepped_at, self._step_seconds = now, now - self._stepped_at
        self.steps += 1
        pause = self._pause
        if not (pause and pause.agreed.wait() and self.steps >= pause.step) or is_midway(caller):
            return
        if threading.get_ident() != self._main:
            if not pause.raises and self.places.own_frames(caller):
                self._act(pause, caller)
            return
        is_librarys_loop = pause.loops and not pause.has_loop_moved
        if is_librarys_loop or not self._trace(pause, self.places.loops_around(caller)[-1:]):
            self._act(pause, caller)

    def _on_signal(self, _: int, frame: FrameType | None) -> None:
        self.answered_at = time.monotonic()
        self.is_handling_interrupt = _follows_interrupt(sys.exception())
        pause = self._pause
        if pause and pause.holds_main:
            pause.done.wait()
        elif pause and pause.levels and frame:
            loops = self.places.loops_around(frame) if pause.levels < math.inf else []
            if not self._trace(pause, loops[: int(min(pause.levels, len(loops)))]):
                self._act(pause, frame)

    def _trace(self, pause: Pause, loops: list[Loop]) -> bool:
        """False if there are none, or if the user's own tool is tracing."""
        if not loops or sys.gettrace() not in (None, self._on_call):
            return False
        pause.loops.update(loops)
        sys.settrace(self._on_call)
        for loop in loops:
            loop.frame.f_trace = self._on_line
        return True

    def _on_call(self, *_: object) -> None:
        if self._pause is None:
            sys.settrace(None)

    def _on_line(self, frame: FrameType, event: str, _: object) -> Any:
        pause = self._pause
        if pause is None:
            frame.f_trace = None
            sys.settrace(None)
            return None
        pause.has_loop_moved = True
        if event == "line" and (frame, frame.f_lineno) in pause.loops:
            self._act(pause, frame)
        return self._on_line

    def _act(self, pause: Pause, frame: FrameType) -> None:
        is_good = self.is_running and not is_midway(frame) and not is_unreadable(frame)
        if is_good and pause.claim.acquire(blocking=False):
            if sys.gettrace() == self._on_call:
                sys.settrace(None)
            try:
                pause.act(frame)
            finally:
                pause.loops.clear()
                pause.done.set()


def _follows_interrupt(error: BaseException | None) -> bool:
    seen = set()
    while error is not None and id(error) not in seen and not isinstance(error, KeyboardInterrupt):
        seen.add(id(error))
        error = error.__context__
    return isinstance(error, KeyboardInterrupt)
