"""A finished job's small files, gathered in one archive: homes limit files as well as bytes.

Readers ask for a file by its ordinary path. One that is there comes before one in the archive,
so a record that a node wrote late is still seen.
"""

import errno
import io
import os
import time
from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from ..debug import suppress
from ..errors import StoreError
from . import nfs
from .files import draft_for, names_in, open_private, read_bytes, read_json

_HEADER_BYTES = 30  # of a member of a zip file, before its name
_TRUSTED_SECONDS = 1


class _Member(NamedTuple):
    offset: int
    size: int


@dataclass
class _Index:
    members: dict[str, _Member] = field(default_factory=dict)
    folders: dict[str, set[str]] = field(default_factory=dict)


def _version(status: os.stat_result) -> tuple:
    return status.st_ino, status.st_size, status.st_mtime_ns


@lru_cache(16)
def _read_index(path: Path, version: tuple) -> _Index:
    """Where each member's bytes lie. `version` only keys the cache.

    The archive is not kept open, because NFS could then not delete it. Nor is it opened as a zip
    file for each read, which would parse a large sweep's whole directory each time. Its members
    are not compressed and have no extra fields, so an offset and a size are enough to read one.
    """
    import zipfile

    index = _Index()
    try:
        with zipfile.ZipFile(path) as archive:
            entries = archive.infolist()
    except (OSError, zipfile.BadZipFile) as error:
        raise StoreError(f"{path} is damaged ({error}). Delete the job.") from None
    for entry in entries:
        start = entry.header_offset + _HEADER_BYTES + len(entry.filename.encode())
        index.members[entry.filename] = _Member(start, entry.file_size)
        name = entry.filename
        while name:
            name, _, last = name.rpartition("/")
            index.folders.setdefault(name, set()).add(last)
    return index


class Pack:
    """The files under one job's folder, whether they are loose or packed."""

    def __init__(self, folder: Path) -> None:
        self._folder, self.path = folder, folder / "packed.zip"
        self._found = _Index()
        self._trusted_until = 0.0
        self._has_loose_tasks = True

    def _index(self) -> _Index:
        """One that exists is trusted for a moment, so that a large sweep is read in few calls."""
        if time.monotonic() > self._trusted_until and nfs.exists(self.path):
            self._found = _read_index(self.path, _version(self.path.stat()))
            self._has_loose_tasks = os.path.exists(self._folder / "tasks")
            self._trusted_until = time.monotonic() + _TRUSTED_SECONDS
        return self._found

    def _may_be_loose(self, path: Path) -> bool:
        """False if we have just seen that all of `tasks/` is packed, which spares a call."""
        is_known = time.monotonic() < self._trusted_until and not self._has_loose_tasks
        return not (is_known and self._name(path).startswith("tasks"))

    def _name(self, path: Path) -> str:
        return str(path)[len(str(self._folder)) + 1 :]

    def sizes(self) -> dict[Path, int]:
        """Those of the packed files."""
        return {self._folder / name: each.size for name, each in self._index().members.items()}

    def names(self, folder: Path) -> set[str]:
        # The loose ones first: a file is packed before it is deleted.
        loose = set(names_in(folder)) if self._may_be_loose(folder) else set()
        return loose | self._index().folders.get(self._name(folder), set())

    def packed_bytes(self, path: Path) -> bytes:
        name = self._name(path)
        if name in self._index().members:
            with open(self.path, "rb") as file:
                index = _read_index(self.path, _version(os.fstat(file.fileno())))
                if member := index.members.get(name):  # else it has just been dropped
                    file.seek(member.offset)
                    return file.read(member.size)
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(path))

    def open(self, path: Path) -> BinaryIO:
        if self._may_be_loose(path):
            with suppress(FileNotFoundError, NotADirectoryError):
                return nfs.afresh(_open_for_reading, path)
        return io.BytesIO(self.packed_bytes(path))

    def read_bytes(self, path: Path) -> bytes:
        if self._may_be_loose(path):
            with suppress(FileNotFoundError, NotADirectoryError):
                return read_bytes(path)
        return self.packed_bytes(path)

    def read_json(self, path: Path) -> Any:
        return read_json(path, self.read_bytes)

    def write(self, files: Iterable[tuple[Path, bytes]], replace: bool = False) -> None:
        """Raises FileExistsError if another process has packed the job first."""
        import zipfile

        draft = draft_for(self.path)
        try:
            with open(open_private(draft, os.O_WRONLY | os.O_EXCL), "wb") as file:
                with closing(zipfile.ZipFile(file, "w")) as archive:
                    for path, data in files:
                        archive.writestr(self._name(path), data)
                file.flush()
                os.fsync(file.fileno())
            if replace:
                os.replace(draft, self.path)
            else:
                os.link(draft, self.path)  # unlike a rename, it fails if the name is taken
        finally:
            draft.unlink(missing_ok=True)
            self._trusted_until = 0


def _open_for_reading(path: Path) -> BinaryIO:
    return open(path, "rb")


@dataclass(frozen=True)
class JobFile:
    """One of a job's files, for readers that go through it piece by piece."""

    path: Path
    pack: Pack

    def open(self, mode: str = "rb") -> BinaryIO:
        return self.pack.open(self.path)
