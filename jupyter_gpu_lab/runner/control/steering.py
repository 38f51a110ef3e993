"""A supervisor's answer to marks, requests and signals: it warns, interrupts or ends its worker."""

import math
import os
import signal
import time
from dataclasses import asdict, replace

from ...debug import suppress
from ...errors import GpulabError
from ...schedulers.launchers import needs_launcher
from ...store import nfs, requests
from ...store.requests import GRACE_SECONDS, Request
from ..context import Context
from ..debugging.stacks import StackTaker
from ..ends import RankEnd
from ..worker_process import WorkerProcess
from .line import Line

_CANCEL_SECONDS = 3  # for the worker to say that the cell has a handler of its own for SIGTERM
_LAST_PATIENCE = 2  # for a good place in the code, once the scheduler has begun to stop the job
_STALE_SECONDS = 15  # after so long a grace time, what was kept at its start is kept again
_STOPPED_ITSELF = ("KeyboardInterrupt", "SystemExit")  # Lightning turns the one into the other


class Steering:
    def __init__(
        self, context: Context, rank: int, worker: WorkerProcess, stacks: StackTaker, line: Line
    ) -> None:
        self._context, self._rank = context, rank
        self._worker, self._stacks, self._line = worker, stacks, line
        self._is_ready = False  # until then a signal or a request would be lost
        self._listens = False  # not a program, nor an older release's worker in an image
        self._takes_warning = False
        self._done: set[str] = set()  # the requests' names, and the orders
        self._interrupts: list[Request] = []
        self._went_on = self._was_stuck = False
        self._kill_at = math.inf
        self.wakers: list[int] = []  # descriptors at whose input `tick` is due at once

    def take_reply(self, reply: object) -> None:
        """Only a live worker has any."""

    def worker_is_ready(self, listens: bool | None) -> None:
        """An older release's does not say, and takes a warning only with --requeue."""
        spec = self._context.spec
        self._is_ready, self._listens = True, bool(listens)
        self._takes_warning = bool(spec.requeue) if listens is None else spec.is_warned

    @property
    def _keeps(self) -> bool:
        """Whether the worker keeps its work when stopped. Another attempt would not use it."""
        spec = self._context.spec
        return (
            self._listens and spec.kind == "cell" and self._context.attempt.number >= spec.requeue
        )

    def look(self, stopping: bool) -> None:
        """The leader may be on another node, so it leaves marks in the attempt's folder."""
        marks, cancelled = self._marks(), self._context.is_cancelled()
        self._stacks.answer(marks)
        if "abandoned" in marks:
            self._stop_worker(signal.SIGKILL)
        if "warned" in marks or self._kill_at < math.inf:
            self._stacks.follow()
        if "warned" in marks and self._is_ready:
            self._warn()
        for name in requests.names_among(marks):
            if name not in self._done:
                self._pass_on(name)
        if cancelled:
            self._cancel()
        elif stopping or "stopping" in marks:
            self._stop(marks)

    def tick(self) -> None:
        """Hear the worker, and end it if its time is up."""
        if self._kill_at == math.inf:
            return
        with suppress(EOFError, OSError):
            for message in self._line.receive(wait=False):
                self._hear(message.get("news"), message.get("wait"))
        if time.monotonic() > self._kill_at and not self._worker.has_exited():
            self._was_stuck = True
            self._stop_worker(signal.SIGKILL)

    def _hear(self, news: str | None, wait: float | None) -> None:
        if wait is not None:
            self._kill_at = time.monotonic() + wait
        elif news == "signal":
            self._worker.interrupt_all()
        elif news == "stuck":
            self._kill_at = 0
        elif news == "went on":
            self._went_on, self._kill_at = True, math.inf
            self._stacks.forget()
            for request in self._interrupts if self._rank == 0 else ():
                requests.withdraw(self._context.attempt, request)

    def _warn(self) -> None:
        """With no signal where none was asked for, since one can cut a system call short."""
        if self._listens and not self._context.spec.requeue:
            self._order("warn")
        elif self._takes_warning:
            self._worker.signal_once(signal.SIGUSR2)

    def _pass_on(self, name: str) -> None:
        request = None
        with suppress(GpulabError, TypeError):  # damaged, or a later release's
            request = requests.read(self._context.attempt, name)
        if request and request.kind == "interrupt":
            self._begin_interrupt(request)
        elif not self._is_ready:
            return
        elif request and (request.kind == "peek" or (request.kind == "keep" and self._keeps)):
            self._line.send(request=asdict(request))
        self._done.add(name)

    def _begin_interrupt(self, request: Request) -> None:
        self._interrupts.append(request)
        self._went_on = False
        self._kill_at = time.monotonic() + GRACE_SECONDS
        self._stacks.save()
        if self._listens:
            self._line.send(request=asdict(request))
        elif self._is_ready:
            self._worker.interrupt_all()
        else:
            self._stop_worker(signal.SIGKILL)

    def _cancel(self) -> None:
        self._stop_worker(signal.SIGTERM)
        if self._keeps and self._order("cancel"):
            self._kill_at = time.monotonic() + _CANCEL_SECONDS
        self._kill_if_overdue()

    def _stop(self, marks: list[str]) -> None:
        """A SIGTERM to the ranks and not to the leader opens a preemption's grace time."""
        context = self._context
        may_be_grace = context.scheduler.has_grace_time and "stopping" not in marks
        is_last_word = not (may_be_grace and needs_launcher(context.spec))
        if self._keeps and signal.SIGTERM not in self._worker.signalled_at:
            self._keep_now("stopped")
        self._stop_worker(signal.SIGTERM)
        if self._keeps and is_last_word and "end" not in self._done:
            if self._seconds_since_sigterm() > _STALE_SECONDS:
                self._keep_now("ended")
                self._worker.signalled_at[signal.SIGTERM] = time.monotonic()
            self._order("end")
        goes_on = may_be_grace if context.spec.requeue else self._keeps and not is_last_word
        if not (goes_on and "warned" in marks):
            self._kill_if_overdue()

    def _keep_now(self, token: str) -> None:
        """Every rank's supervisor makes the same request, with no time to hear from the leader."""
        self._stacks.save()
        request = Request("keep", token, patience=_LAST_PATIENCE)
        self._line.send(order="stop", request=asdict(request))

    def _seconds_since_sigterm(self) -> float:
        return time.monotonic() - self._worker.signalled_at[signal.SIGTERM]

    def _kill_if_overdue(self) -> None:
        if self._seconds_since_sigterm() > self._context.scheduler.kill_wait_seconds:
            self._stop_worker(signal.SIGKILL)

    def _order(self, order: str) -> bool:
        """False if it has been given already."""
        if order in self._done:
            return False
        self._done.add(order)
        self._line.send(order=order)
        return True

    def _stop_worker(self, number: int) -> None:
        if number not in self._worker.signalled_at:
            self._stacks.save()
            self._worker.signal_once(number)

    def _marks(self) -> list[str]:
        folder = self._context.attempt.path
        try:
            return os.listdir(folder)
        except OSError:
            return [] if nfs.refresh(folder) else ["abandoned"]  # the job was deleted

    def judge(self, end: RankEnd, was_told: bool, stopping: bool) -> RankEnd:
        """The end, unless it is only what an interrupt or the scheduler's stop did to the cell."""
        if self._interrupts and self._is_due_to_interrupt(end, was_told):
            words = self._interrupts[-1].reason or "It was interrupted."
            if self._was_stuck:
                whom = f"Rank {self._rank}" if self._context.spec.resources.ranks > 1 else "It"
                words += f" {whom} did not stop within {GRACE_SECONDS} s, and was ended."
            return replace(end, outcome="cancelled", message=words, is_echo=not self._was_stuck)
        is_cut_off = self._keeps and end.outcome == "failed" and not self._context.spec.requeue
        if is_cut_off and (stopping or "stopping" in self._marks()):
            return replace(end, outcome="killed")  # as when its DataLoader's workers were
        return end

    def _is_due_to_interrupt(self, end: RankEnd, was_told: bool) -> bool:
        if end.message.startswith("KeyboardInterrupt"):
            return True
        if self._went_on or (was_told and end.outcome == "completed"):
            return False
        has_own_error = was_told and end.outcome == "failed" and not end.is_echo
        return not has_own_error or end.message.startswith(_STOPPED_ITSELF)
