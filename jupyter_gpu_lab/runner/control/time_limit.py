"""Watches the clock for the leader: near the time limit it warns the ranks, and has work kept.

Slurm's own warning comes a fixed time before the limit, give or take a minute. A large state needs
longer than that to be stored, and a small one is best stored late.
"""

import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from ...debug import suppress
from ...errors import GpulabError
from ...store import nfs, requests
from ...store.snapshots import Snapshot, read_kept
from ..context import Context

_SETTLED_SECONDS = 30  # a job that ends sooner costs the scheduler nothing more
_LOOK_SECONDS = 20
_EARLIEST_SIGNAL = 90  # beyond what was asked for. An earlier one is not for the time limit
_SLOWEST_WRITE = 50 * 2**20  # bytes a second


class TimeLimit:
    def __init__(self, context: Context, warn: Callable[[], None]) -> None:
        self._context, self._warn = context, warn
        self._began = time.monotonic()
        self._ends_at = self._began + (context.spec.resources.seconds or math.inf)
        self._woken, self._is_over = threading.Event(), False
        self._is_preempted = False
        self._kept_at = -math.inf
        self._snapshot: Snapshot | None = None  # the last that was asked for

    @contextmanager
    def watched(self) -> Iterator[None]:
        threading.Thread(target=self._watch, daemon=True).start()
        try:
            yield
        finally:
            self._is_over = True
            self._woken.set()

    def on_signal(self) -> None:
        """The scheduler's warning. The limit may have been moved."""
        self._woken.set()

    def on_preemption(self) -> None:
        self._is_preempted = True
        self._warn()
        self._woken.set()

    def _watch(self) -> None:
        spec, scheduler = self._context.spec, self._context.scheduler
        with ExitStack() as listening:
            is_settled = False
            while True:
                was_signalled = self._woken.wait(self._seconds_to_wait())
                self._woken.clear()
                if self._is_over:
                    return
                if not is_settled and time.monotonic() > self._began + _SETTLED_SECONDS:
                    is_settled = True
                    if not spec.requeue:  # else the leader listens from the start
                        listening.enter_context(scheduler.hearing_preemption(self.on_preemption))
                    if spec.allocation or not spec.resources.seconds:
                        self._ask_scheduler()
                with suppress(OSError, GpulabError):
                    self._look(was_signalled)

    def _seconds_to_wait(self) -> float:
        left = self._seconds_left()
        moments = (left - self._lead(), left - self._context.spec.warning_seconds)
        return min([_LOOK_SECONDS, *(each for each in moments if each > 0)])

    def _look(self, was_signalled: bool) -> None:
        spec = self._context.spec
        if was_signalled or self._is_due():
            self._ask_scheduler()
        left = self._seconds_left()
        if left <= spec.warning_seconds:
            self._warn()
        is_unforeseen = was_signalled and left > spec.warning_seconds + _EARLIEST_SIGNAL
        is_preempted = was_signalled and self._is_preempted
        if self._is_due() or is_unforeseen or is_preempted or self._has_failed():
            self._ask_to_keep(left)

    def _ask_to_keep(self, left: float) -> None:
        spec, attempt = self._context.spec, self._context.attempt
        self._kept_at = time.monotonic()
        if spec.kind in ("cell", "live") and attempt.number >= spec.requeue:
            request = requests.Request("keep", patience=min(max(left / 4, 2), 10))
            self._snapshot = Snapshot.answering(attempt, request) if spec.kind == "cell" else None
            requests.send(attempt, request)

    def _has_failed(self) -> bool:
        """A snapshot that fails is removed. The cause may pass, as a long validation does."""
        is_late = time.monotonic() > self._kept_at + _LOOK_SECONDS and self._seconds_left() > 0
        is_near = self._seconds_left() <= self._lead()
        return is_late and is_near and bool(self._snapshot and not nfs.exists(self._snapshot.path))

    def _is_due(self) -> bool:
        """Again if the last was far too early, as when the limit has moved."""
        lead = self._lead()
        return self._seconds_left() <= lead and self._ends_at - self._kept_at > 2 * lead

    def _seconds_left(self) -> float:
        return self._ends_at - time.monotonic()

    def _ask_scheduler(self) -> None:
        """A job in an allocation has its own limit, and that of the allocation."""
        if left := self._context.scheduler.seconds_left():
            spec = self._context.spec
            own = (spec.resources.seconds if spec.allocation else None) or math.inf
            self._ends_at = min(time.monotonic() + left, self._began + own)

    def _lead(self) -> float:
        """How long before the end to keep the work. Never before half of the time is gone."""
        lead, half = float(self._context.spec.warning_seconds), (self._ends_at - self._began) / 2
        if self._seconds_left() < half + _LOOK_SECONDS < math.inf:
            with suppress(OSError, GpulabError):
                lead += self._seconds_to_store()
        return min(lead, half)

    def _seconds_to_store(self) -> float:
        """Twice what it took last time, or else a guess from all the memory that a rank uses."""
        from ...store.metrics import latest_readings

        attempt = self._context.attempt
        if self._kept_at > 0 and (kept := read_kept(attempt)):
            return 2 * kept["seconds"]
        sizes = [
            node["ram"] + sum(gpu["memory"] or 0 for gpu in node["gpus"])
            for node in latest_readings(attempt).values()
        ]
        return max(sizes, default=0) / self._context.spec.resources.ranks_per_node / _SLOWEST_WRITE
