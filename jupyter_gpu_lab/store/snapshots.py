"""Snapshots of a running cell's variables: the work that a job keeps, and the answers to peeks.

Each has a folder of its own, with its own data. So one that fails or is cut short touches neither
an earlier one nor the final result, and deleting the folder frees all of its room.
"""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from io import BytesIO, FileIO
from pathlib import Path
from typing import NotRequired, TypedDict

from ..debug import suppress
from ..errors import TransferError
from . import nfs
from .blobs import Blobs, digest_of
from .files import Bytes, make_folder, names_in
from .folder import Attempt, JobFolder
from .requests import Request

FOLDER = "snapshots"  # in a task's folder
_KEPT = "kept"  # an attempt's record, which names the snapshot that a pull is to use


class Moment(TypedDict):
    """When a cell's variables were taken, and where it was."""

    time: float
    place: str  # as in `Cell In[4], line 7`. Empty if it was in none of the user's code
    line: int | None


class Kept(TypedDict):
    moment: Moment
    snapshot: str  # its folder's name
    seconds: float  # that it took to store
    is_whole: bool  # no sharded value lacks a part


class Refusal(TypedDict):
    """Why a snapshot was not taken."""

    message: str
    unknown: NotRequired[list[str]]  # the names asked for that the job does not have
    known: NotRequired[list[str]]


@dataclass(frozen=True)
class Snapshot:
    attempt: Attempt
    name: str

    @classmethod
    def answering(cls, attempt: Attempt, request: Request) -> "Snapshot":
        return cls(attempt, f"{request.kind}-{attempt.number}-{request.token}")

    @property
    def path(self) -> Path:
        return self.attempt.path.with_name(FOLDER) / self.name

    @property
    def records(self) -> Attempt:
        """The ranks' results have the names here that they have in an attempt's folder."""
        return Attempt(self.path, self.attempt.pack)

    def make(self) -> None:
        make_folder(self.path / "refs")

    def remove(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)

    def blobs_to_write(self) -> Blobs:
        return _CheckedBlobs(self.path / "blobs", self.path / "refs", sync=True)

    def blobs_to_read(self, folder: JobFolder) -> Blobs:
        """They include the job's inputs."""
        return _LayeredBlobs(folder.blobs(), self.path / "blobs")


class _CheckedBlobs(Blobs):
    """The job's other threads run on, and may write to an array between its digest and its copy."""

    def put(self, chunks: Sequence[Bytes], digest: str | None = None) -> str:
        digest = super().put(chunks, digest)
        if digest_of(chunks) != digest:
            raise TransferError("another thread changed an array while it was being copied")
        return digest


class _LayeredBlobs(Blobs):
    def __init__(self, shared: Blobs, own: Path) -> None:
        super().__init__(shared.root, shared.refs)
        self._own = own

    def open(self, digest: str) -> FileIO | BytesIO:
        with suppress(FileNotFoundError):
            return nfs.afresh(FileIO, self._own / digest)
        return super().open(digest)


def read_kept(attempt: Attempt) -> Kept | None:
    return attempt.read(_KEPT)


def adopt(attempt: Attempt, kept: Kept) -> None:
    """Make a finished snapshot the one to pull, unless it lacks parts that the present one has."""
    earlier = read_kept(attempt)
    if earlier and earlier["is_whole"] and not kept["is_whole"]:
        Snapshot(attempt, kept["snapshot"]).remove()
        return
    attempt.write(_KEPT, kept, sync=True)
    if earlier:
        Snapshot(attempt, earlier["snapshot"]).remove()


def moment_kept(attempt: Attempt) -> Moment | None:
    """That of the variables of a cell that was stopped. None if it left none, or completed."""
    names = attempt.names()
    if "result.json" in names:
        return (attempt.read("result") or {}).get("moment")
    kept = read_kept(attempt) if f"{_KEPT}.json" in names else None
    return kept["moment"] if kept else None


def drop_kept(attempt: Attempt) -> None:
    """For a cell whose final result is stored, or needs the room."""
    if f"{_KEPT}.json" in names_in(attempt.path) and (kept := read_kept(attempt)):
        (attempt.path / f"{_KEPT}.json").unlink(missing_ok=True)
        Snapshot(attempt, kept["snapshot"]).remove()


def drop_unfinished(attempt: Attempt) -> None:
    """Once the ranks have ended. A peek's is left to its asker, who may be reading it."""
    if names := names_in(attempt.path.with_name(FOLDER)):
        kept = read_kept(attempt)
        for name in names:
            if not name.startswith("peek-") and not (kept and name == kept["snapshot"]):
                Snapshot(attempt, name).remove()
