"""Stores a rank's output so that other hosts see it soon, and a full disk loses none of it."""

import time
from dataclasses import replace
from pathlib import Path

from ..debug import note_swallowed
from ..schedulers.launchers import needs_launcher
from ..store import nfs, quota
from ..store.files import NO_ROOM
from ..store.outputs import Output, OutputWriter
from ..store.reserve import Reserve
from .context import Context
from .ends import RankEnd

_REMOTE_SECONDS = 0.5  # between writes to a file server
GATHER_SECONDS = 0.05
_RETRY_SECONDS = 1
_BATCH_BYTES = 2**20


def start_recording(context: Context, rank: int) -> "Recorder":
    """Make the output's file, and set room aside for the end record, while there is any."""
    home, attempt = context.folder.home, context.attempt
    reserve = attempt.reserve(rank if needs_launcher(context.spec) else None)
    pace = _REMOTE_SECONDS if nfs.is_remote(home) else 0
    recorder = Recorder(home, OutputWriter(attempt.output(rank).path), reserve, pace)
    recorder.save()
    reserve.fill()
    return recorder


class Recorder:
    """`pace` is the least time between two writes, unless much has gathered."""

    def __init__(self, home: Path, writer: OutputWriter, reserve: Reserve, pace: float) -> None:
        self._home, self._writer, self._reserve, self._pace = home, writer, reserve, pace
        self._due = 0.0
        self._is_failing = False
        self._why_full: str | None = None

    @property
    def has_unsaved(self) -> bool:
        return bool(self._writer.backlog)

    def store(self, output: Output) -> None:
        if self._pace and not self.has_unsaved:  # print() writes a line's text and its end apart
            self._due = max(self._due, time.monotonic() + GATHER_SECONDS)
        self._writer.write(output)
        self.save_if_due()

    def begin_again(self) -> None:
        self._writer.begin_again()

    def save_if_due(self) -> None:
        is_large = self._writer.backlog > _BATCH_BYTES and not self._is_failing
        if self.has_unsaved and (is_large or time.monotonic() >= self._due):
            self.save()
            self._due = time.monotonic() + (_RETRY_SECONDS if self._is_failing else self._pace)

    def save(self, last: bool = False) -> None:
        """A disk that is full for a while must not end the job."""
        for _ in ("as it is", "with the spare room"):
            try:
                if last:
                    self._writer.close()
                else:
                    self._writer.flush()
                self._is_failing = False
                return
            except OSError as error:
                note_swallowed(error)
                self._is_failing = True
                if error.errno in NO_ROOM:
                    self._why_full = error.strerror
                self._reserve.free_spare()

    def finish(self, end: RankEnd) -> RankEnd:
        """Store the rest, and return the end with what the disk had to do with it."""
        self.save(last=True)
        remarks = ["The last of its output could not be stored."] if self._is_failing else []
        went_wrong = end.outcome == "failed" or self._is_failing
        if went_wrong and (why := self._why_full or quota.why_full(self._home)):
            remarks.append(quota.full_disk_remark(self._home, why))
        return replace(end, message=" ".join([end.message, *remarks]).strip())
