"""Calls functions on a host, through one session that all of this process's threads share.

Calls overlap, so a transfer or a long look holds up nothing else. Only the agent's own threads
touch the pipes: a KeyboardInterrupt can never leave half a message in one.
"""

import os
import threading
import time
import zlib
from collections import defaultdict
from concurrent.futures import Future
from itertools import count
from pathlib import Path
from queue import Empty, PriorityQueue
from typing import Any

from ... import errors
from ...debug import note_swallowed, suppress
from ...ssh.errors import LinkError, said_by
from ...ssh.far import Far
from ..allocation import AllocationClosed
from .wire import encode, read_message

_SERVE = "jupyter_gpu_lab.jobs.far.serving:serve"
_SILENT_SECONDS = 25  # with no heartbeat, until the link counts as lost
_START_SECONDS = 90  # for the first message: imports from a file server can be slow
_IDLE_SECONDS = 300  # a host allows few sessions, so an unused one is closed
_NOTHING = b""  # in the outbox: the session is over
_ERRORS = vars(errors) | {"AllocationClosed": AllocationClosed}


class Agent:
    def __init__(self, far: Far) -> None:
        self.host = far.host
        self.sent_bytes = 0
        self.clock_offset = float("inf")  # our clock less the host's, by the quickest message
        self._session = far.start(_SERVE)
        self._lock = threading.Lock()
        self._numbers = count()
        self._waiting: dict[int, Future] = {}
        self._outbox: PriorityQueue[tuple[bool, int, bytes]] = PriorityQueue()
        self._failure: str | None = None
        self._used_at = time.monotonic()
        self._give_up_at = self._used_at + _START_SECONDS
        for work in (self._read, self._write, self._watch):
            threading.Thread(target=work, name="gpulab-ssh", daemon=True).start()

    def take_up(self) -> bool:
        """Whether it is still open. It then stays so for a while, unless the link fails."""
        with self._lock:
            self._used_at = time.monotonic()
            return self._failure is None

    def ask(self, target: str, *arguments: object, in_order: bool = False) -> Future:
        """Starts `package.module:function` there. Arguments and result are JSON, or bytes.

        Calls that are `in_order` run one after another, and let any others go first.
        """
        future: Future = Future()
        number = next(self._numbers)
        message = encode([number, target, arguments, in_order])
        with self._lock:
            if self._failure:
                raise LinkError(self._failure)
            self._waiting[number] = future
            self._outbox.put((in_order, number, message))
        return future

    def call(self, target: str, *arguments: object) -> Any:
        """After a `LinkError`, the function may or may not have run."""
        return self.ask(target, *arguments).result()

    def _write(self) -> None:
        with suppress(OSError, ValueError):  # closed: the reader says why
            while message := self._outbox.get()[2]:
                self._session.write(message)
                self.sent_bytes += len(message)
        with suppress(Empty):
            while True:
                self._outbox.get_nowait()

    def _read(self) -> None:
        try:
            while True:
                self._deliver(read_message(self._session.reader))
        except (EOFError, OSError, ValueError, zlib.error) as error:
            note_swallowed(error)
        words = str(self._session.failure())
        with self._lock:
            self._failure = words
            waiting, self._waiting = self._waiting, {}
        self._outbox.put((False, -1, _NOTHING))
        for future in waiting.values():
            future.set_exception(LinkError(words))
        self._session.kill()
        self._session.close()

    def _deliver(self, reply: dict[str, Any]) -> None:
        self._give_up_at = time.monotonic() + _SILENT_SECONDS
        self.clock_offset = min(self.clock_offset, time.time() - reply["time"])
        if "number" not in reply:
            return
        with self._lock:
            future = self._waiting.pop(reply["number"])
            self._used_at = time.monotonic()
        if "error" in reply:
            known = (_ERRORS[name] for name in reply["kinds"] if name in _ERRORS)
            kind = next(known, errors.StoreError)
            future.set_exception(kind(said_by(self.host, reply["error"])))
        else:
            future.set_result(reply["value"])

    def _watch(self) -> None:
        """Ends a session that has gone silent, or is unused. Its reader then fails what waits."""
        checked_at = time.monotonic()
        while self._failure is None:
            time.sleep(1)
            now = time.monotonic()
            if now > checked_at + 3:  # this process was held up, and so was its reader
                self._give_up_at = max(self._give_up_at, now + 5)
            checked_at = now
            with self._lock:
                if not self._waiting and now > self._used_at + _IDLE_SECONDS:
                    self._failure = f"The session with {self.host} was closed. Try again."
            if self._failure or now > self._give_up_at:
                self._session.kill()


_agents: dict[tuple[str, str], Agent] = {}  # by the host and our program there
_starting: dict[str, threading.Lock] = defaultdict(threading.Lock)
_parents: list[Agent] = []  # in a forked child, which must neither use nor close them


def agent_for(host: str, home: Path) -> Agent:
    """This process's, started if need be. Raises `LinkError` if the host cannot be reached."""
    far = Far(host, home)
    key = far.host, far.python
    with _starting[far.host]:
        if key not in _agents or not _agents[key].take_up():
            _agents[key] = Agent(far)
        return _agents[key]


def _after_fork() -> None:
    _parents.extend(_agents.values())
    _agents.clear()
    _starting.clear()


os.register_at_fork(after_in_child=_after_fork)
