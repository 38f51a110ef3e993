"""What the steps of one rank's run work with."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple, TypeVar

from ..debug import suppress
from ..errors import GpulabError
from ..resources import format_duration
from ..state.records import Inputs
from ..store.blobs import Blobs
from ..store.files import ROOM_SECONDS, Bytes, when_there_is_room
from ..store.folder import Attempt, JobFolder
from ..store.outputs import stream
from ..store.snapshots import drop_kept
from .channel import Channel
from .shell import ZMQInteractiveShell
from .transfer.halves import is_worth_halving, read_in_halves

T = TypeVar("T")


class PatientBlobs(Blobs):
    """Waits for inputs that are slow to show, and for room to store the results."""

    def __init__(self, folder: JobFolder, attempt: Attempt, channel: Channel) -> None:
        super().__init__(folder.blobs().root, folder.refs, sync=True)
        self.written_after, self._channel, self._warned = folder.path / "job.json", channel, False
        self.patience: float = ROOM_SECONDS
        self._attempt = attempt

    def put(self, chunks: Sequence[Bytes], digest: str | None = None) -> str:
        return self.patiently(partial(super().put, chunks, digest))

    def read_into(self, digest: str, target: memoryview) -> None:
        if is_worth_halving(len(target)):
            with suppress(OSError), self.open(digest) as file:
                if read_in_halves(file.fileno(), target):
                    self.verify(digest, target)
                    return
        super().read_into(digest, target)

    def patiently(self, write: Callable[[], T]) -> T:
        return when_there_is_room(write, self._warn, self.patience)

    def _warn(self) -> None:
        if not self._warned:
            with suppress(OSError, GpulabError):  # we are storing what is newer
                drop_kept(self._attempt)
            text = (
                f"The disk under {self.root} is full. Make room within "
                f"{format_duration(self.patience)}, or the results are lost.\n"
            )
            self._channel.send(output=stream("stderr", text))
        self._warned = True


class Run(NamedTuple):
    folder: JobFolder
    inputs: Inputs
    task: int
    attempt: Attempt
    rank: int
    blobs: PatientBlobs
    shell: ZMQInteractiveShell

    def point_in(self, points: list[dict[str, Any]]) -> dict[str, Any]:
        """This task's parameters, given those of its sweep."""
        if not self.folder.spec.search:
            return points[self.task]
        from .search.points import point_of

        return point_of(self.folder, self.task, points)


@contextmanager
def silenced() -> Iterator[None]:
    """Drops all that is written to stdout and stderr."""
    saved, void = [os.dup(1), os.dup(2)], os.open(os.devnull, os.O_WRONLY)
    os.dup2(void, 1)
    os.dup2(void, 2)
    try:
        yield
    finally:
        for target, source in enumerate(saved, 1):
            os.dup2(source, target)
        for descriptor in (*saved, void):
            os.close(descriptor)
