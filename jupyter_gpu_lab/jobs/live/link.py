"""The kernel's end of the log and the bells: it sends requests, and reads what the ranks add."""

import os
import select
import socket
import time

from ...debug import suppress
from ...errors import StoreError
from ...schedulers.choice import is_this_machine
from ...store import live, nfs
from ...store.bell import Address, Bell, Peer
from ...store.folder import JobFolder
from ...store.live import LiveRequest
from ...store.outputs import Output, read_outputs

_TICK = 0.05
_UNRUNG_SECONDS, _REMOTE_UNRUNG_SECONDS = 0.05, 0.25  # between looks at the first awaited rank
_OTHERS_SECONDS = 0.5


class Link:
    def __init__(self, folder: JobFolder) -> None:
        self._folder, self._attempt = folder, live.attempt_of(folder)
        self._ranks = range(folder.spec.resources.ranks)
        self._log: live.RequestWriter | None = None
        self._bell: Bell | None = None
        self._peers: dict[int, Peer] = {}
        self._secrets: dict[int, str] = {}
        self._offsets: dict[int, int] = {}  # in each rank's outputs
        self._behind: set[int] = set()  # ranks that may have more to read
        self._pause = _REMOTE_UNRUNG_SECONDS if nfs.is_remote(folder.home) else _UNRUNG_SECONDS
        self._first_at = self._all_at = 0.0  # when to look, if nobody rings before

    def send(self, request: LiveRequest) -> None:
        if not self._offsets:  # what an earlier kernel's cells printed is in the job's logs
            self._offsets = {rank: self._size_of(rank) for rank in self._ranks}
        try:
            self._bell = self._bell or Bell(is_this_machine(self._folder.spec.backend))
            self._log = self._log or live.RequestWriter(self._folder)
            self._log.write(request)
        except OSError as error:
            raise StoreError(
                f"Cannot write to the live workers in {self._folder.path}: {error.strerror}. "
                "They keep their variables. Make room, and try again."
            ) from None
        for rank in self._ranks:
            if rank not in self._secrets:
                self._find_bell(rank)
            if rank in self._peers:
                self._bell.ring(self._peers[rank], self._secrets[rank], rank)
        now = time.monotonic()
        self._first_at, self._all_at = now + self._pause, now + _OTHERS_SECONDS

    def receive(self, awaited: list[int]) -> list[tuple[int, Output]]:
        """Wait a moment, and return what these ranks have added."""
        assert self._bell
        select.select([self._bell], [], [], 0 if self._behind.intersection(awaited) else _TICK)
        due, now = self._behind | self._bell.heard(self._secrets).keys(), time.monotonic()
        if now > self._all_at:
            self._all_at = now + _OTHERS_SECONDS
            due.update(awaited)
        if now > self._first_at:
            self._first_at = now + self._pause
            due.update(awaited[:1])
        return [(rank, output) for rank in awaited if rank in due for output in self._read(rank)]

    def read_all_next(self) -> None:
        self._behind.update(self._ranks)

    def close(self) -> None:
        for each in (self._log, self._bell):
            if each:
                each.close()
        self._log = self._bell = None

    def _read(self, rank: int) -> list[Output]:
        outputs, self._offsets[rank] = read_outputs(self._attempt.output(rank), self._offsets[rank])
        if outputs and not live.reply_in(outputs[-1]):
            self._behind.add(rank)
        else:
            self._behind.discard(rank)
        return outputs

    def _size_of(self, rank: int) -> int:
        with suppress(OSError), self._attempt.output(rank).open("rb") as file:
            return file.seek(0, os.SEEK_END)
        return 0

    def _find_bell(self, rank: int) -> None:
        """A node whose name is not known here is left to look by the clock."""
        address: Address | None = self._attempt.read(live.ready_record(rank))
        if address:
            self._secrets[rank] = address["secret"]
            with suppress(OSError):
                self._peers[rank] = socket.gethostbyname(address["host"]), address["port"]
