"""An allocation's live workers, as the kernel knows them."""

import math
import os
import sys
import time
from collections.abc import Callable
from typing import Any, cast

from ...debug import suppress
from ...errors import GpulabError, JobError
from ...store import live, nfs
from ...store.files import names_in
from ...store.live import LiveRequest, Reply
from ...store.outputs import Output, as_text
from ...store.records import State
from .. import notebook
from ..reports.stacks import ranks_text
from ..stored import StoredJob
from .link import Link

_MARK_SECONDS = 0.5  # between looks for a rank's end, while a reply is awaited
_STATUS_SECONDS = 3  # the same, for an end that left no record
_VERDICT_SECONDS = 15  # from a rank's end until the leader has judged
_STORING_OR_STORED = (State.RUNNING, State.COMPLETED)
_SILENT_SECONDS = 30  # for a rank that has started to answer a ping
_SAY_SECONDS = 5  # a start that takes longer is explained


class Exchange:
    """One request, and the replies so far."""

    def __init__(self, workers: "Workers", kind: str, **fields: Any) -> None:
        self._workers, self._id = workers, os.urandom(6).hex()
        self.replies: dict[int, Reply] = {}
        workers.is_known_free = False
        workers.link.send(cast(LiveRequest, {"id": self._id, "kind": kind, **fields}))
        self._marks_at = self._status_at = time.monotonic()

    @property
    def awaited(self) -> list[int]:
        return [rank for rank in range(self._workers.ranks) if rank not in self.replies]

    def with_outcome(self, outcome: str) -> list[int]:
        return sorted(rank for rank, reply in self.replies.items() if reply["outcome"] == outcome)

    def poll(self, on_output: Callable[[int, Output], None]) -> None:
        """Wait a moment for outputs and replies. Raises if the workers are no more."""
        has_ended = self._has_ended()  # first, so that their last words are read
        if has_ended:
            self._workers.link.read_all_next()
        for rank, output in self._workers.link.receive(self.awaited):
            reply = live.reply_in(output)
            if reply is None:
                on_output(rank, output)
            elif reply["id"] == self._id:
                self.replies[rank] = reply
        if not self.awaited:
            self._workers.is_known_free = not (
                self.with_outcome("busy") or self.with_outcome("refused")
            )
        elif has_ended:
            raise self._workers.ended_error()

    def check_accepted(self) -> None:
        if busy := self.with_outcome("busy"):
            raise self._workers.busy_error(busy)
        if refused := self.with_outcome("refused"):
            self._workers.check_open()
            message = self.replies[refused[0]]["message"]
            if len(refused) < self._workers.ranks:
                message = f"On {ranks_text(refused)}: {message}"
            raise JobError(message)

    def _has_ended(self) -> bool:
        now = time.monotonic()
        if now > self._marks_at + _MARK_SECONDS:
            self._marks_at = now
            if self._workers.has_ended():
                return True
        if now > self._status_at + _STATUS_SECONDS:
            self._status_at = now
            return self._workers.job.state.is_final
        return False


class Workers:
    def __init__(self, job: StoredJob) -> None:
        self.job, self.id, self.folder = job, job.id, job.folder
        self.attempt = live.attempt_of(job.folder)
        self.allocation = job.folder.sibling(str(job.spec.allocation))
        self.ranks = job.spec.resources.ranks
        self.link = Link(job.folder)
        self.is_known_free = False  # every rank has answered our last request
        self.environment: dict[str, str] | None = None  # the notebook's, as they last got it
        self._is_new = True  # to this kernel

    def has_ended(self) -> bool:
        """By the folder alone."""
        if "end.json" in names_in(self.attempt.path):
            return True
        return nfs.exists(self.folder.path / "ended") or not self.job.exists()

    def is_open(self) -> bool:
        """Whether they still take cells, as far as one listing of their folder shows."""
        names = names_in(self.attempt.path)
        return not live.is_ending(names) if names else not self.has_ended()

    def check_open(self) -> None:
        if not self.is_open():
            raise self.ended_error()

    def check_free(self, patience: float = 0) -> None:
        """Raise unless every rank is ready for a request. If they are starting, wait for that.

        A cell that only some ranks took would leave those waiting for the others.
        """
        deadline = time.monotonic() + patience
        self.check_open()
        while not self.is_known_free:
            exchange = self._ping()
            if exchange.with_outcome("refused"):
                raise self.ended_error()
            busy = exchange.with_outcome("busy")
            if busy and time.monotonic() >= deadline:
                raise self.busy_error(busy)
            if busy:
                time.sleep(0.1)

    def ask(self, question: dict[str, Any]) -> list[dict[str, Any]]:
        """Each rank's answer to a question about its variables."""
        self.check_free()
        exchange = Exchange(self, "question", variables=question)
        say_at = time.monotonic() + _SILENT_SECONDS
        while exchange.awaited:
            exchange.poll(_show_as_text)
            if exchange.awaited and time.monotonic() > say_at:
                say_at = math.inf
                self._say_why_waiting(exchange.awaited)
        exchange.check_accepted()
        return [exchange.replies[rank]["variables"] for rank in range(self.ranks)]

    def _ping(self) -> Exchange:
        has_started = live.activity_of(self.folder) != "starting"
        exchange, say_at = Exchange(self, "ping"), time.monotonic() + _SAY_SECONDS
        give_up_at = time.monotonic() + _SILENT_SECONDS if has_started else math.inf
        while exchange.awaited:
            exchange.poll(_show_nothing if self._is_new else _show_as_text)
            if exchange.awaited and time.monotonic() > say_at:
                say_at = math.inf
                self._say_why_waiting(exchange.awaited)
            if exchange.awaited and time.monotonic() > give_up_at:
                raise JobError(
                    f"No answer came from {ranks_text(exchange.awaited)} of the live workers in "
                    f"{_SILENT_SECONDS} s. The node may be suspended or down, or the disk full. "
                    "Try again, or get new workers with `%alloc restart`."
                )
        self._is_new = False
        return exchange

    def _say_why_waiting(self, awaited: list[int]) -> None:
        status = self.job.status()
        if status.never:
            raise JobError(f"The allocation {self.allocation.id} can never start. {status.message}")
        if status.state is State.PENDING:
            notebook.say(f"Waiting for the allocation {self.allocation.id}. {status.message}")
        else:
            notebook.say(f"Waiting for {ranks_text(awaited)} of the live workers to answer.")

    def busy_error(self, ranks: list[int]) -> JobError:
        who = f" on {ranks_text(ranks)}" if self.ranks > 1 else ""
        return JobError(f"An earlier live cell is still running{who}. {self.remedies()}")

    def remedies(self) -> str:
        return (
            f"`%jobs stack {self.id}` shows where, `%jobs interrupt {self.id}` stops it, "
            "and `%alloc restart` gives new workers."
        )

    def ended_error(self) -> JobError:
        """For workers that have ended, or are about to."""
        self.link.close()
        self.is_known_free = False
        restart = "`%alloc restart` gives new ones."
        if not self.job.exists():
            return JobError(f"The live workers, job {self.id}, have been deleted. {restart}")
        if live.is_asked_to_store(self.folder) and self.job.state in _STORING_OR_STORED:
            return JobError(
                f"The live workers were told to store their variables and end, because "
                f"{live.why_stored(self.folder)}. `%alloc pull NAMES` fetches those, and "
                "`%alloc restart` gives new workers while the allocation lasts."
            )
        with suppress(TimeoutError):
            self.job.wait(_VERDICT_SECONDS)
        status, end = self.job.status(), None
        with suppress(GpulabError):
            end = self.attempt.end()
        if end and self.ranks > 1 and status.state in (State.FAILED, State.OUT_OF_MEMORY):
            logs = f"Its output: `%jobs logs {self.id} --rank {end.rank}`."
            why = status.message.removeprefix(f"Rank {end.rank}: ")
            what = f"Rank {end.rank} of the live workers has died. {why} {logs}"
        else:
            what = f"The live workers have ended as {status.state}. {status.message}".strip()
        if end and not self.attempt.read(live.ready_record(end.rank)):  # it never took a cell
            printed = self.job.logs(end.rank).strip().rpartition("\n")[2][-300:]
            return JobError(f"{what} {f'It printed: {printed} ' if printed else ''}{restart}")
        return JobError(f"{what} Variables that were not pulled are lost. {restart}")


def _show_as_text(rank: int, output: Output) -> None:
    """What came with no cell of ours running, such as the rest of one that we left."""
    if rank == 0:
        sys.stderr.write(as_text([output]))


def _show_nothing(rank: int, output: Output) -> None: ...
