"""A student's folder, as `nbgrader collect` left it. Whatever is in it may be meant to do harm."""

import os
import shutil
import stat
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatch
from pathlib import Path
from typing import IO

from ..resources import format_size
from ..store.blobs import digest_of
from ..store.files import make_folder

MOST_FILES = 10_000
MOST_BYTES = 2**30
_DEEPEST = 32
_MOST_NOTES = 3


@dataclass
class Files:
    """The plain files below a folder, by relative path."""

    folder: Path
    names: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # on what was left out
    are_trusted: bool = False  # the instructor's, which may be links

    def open(self, name: str) -> IO[bytes]:
        flags = 0 if self.are_trusted else os.O_NOFOLLOW | os.O_NONBLOCK
        return open(os.open(self.folder / name, os.O_RDONLY | flags), "rb")

    def digest(self) -> str:
        return digest_of(self._chunks())

    def _chunks(self) -> Iterator[bytes]:
        for name in self.names:
            with self.open(name) as file:
                yield b"\0%d %s\0" % (os.fstat(file.fileno()).st_size, os.fsencode(name))
                while chunk := file.read(2**20):
                    yield chunk

    def copy_to(self, folder: Path, names: Sequence[str]) -> None:
        make_folder(folder)
        for name in names:
            make_folder((folder / name).parent)
            with self.open(name) as source, open(folder / name, "wb") as target:
                shutil.copyfileobj(source, target)
                os.fchmod(target.fileno(), 0o600 | os.fstat(source.fileno()).st_mode & 0o100)


def _walk(folder: Path, ignore: Sequence[str]) -> Iterator[str]:
    """Everything but the folders that it enters. Nearer files come first, as the notebooks are."""
    todo = [Path()]
    for inner in todo:
        for name in sorted(os.listdir(folder / inner)):
            if any(fnmatch(name, pattern) for pattern in ignore):
                continue
            path = folder / inner / name
            is_folder = stat.S_ISDIR(path.lstat().st_mode) and os.access(path, os.R_OK | os.X_OK)
            if is_folder and len(inner.parts) < _DEEPEST and len(todo) < MOST_FILES:
                todo.append(inner / name)
            else:
                yield str(inner / name)


def instructors_files(folder: Path, ignore: Sequence[str]) -> Files:
    names = list(_walk(folder, ignore)) if folder.is_dir() else []
    return Files(folder, [name for name in names if (folder / name).is_file()], are_trusted=True)


def students_files(folder: Path, ignore: Sequence[str], most_file_bytes: int) -> Files:
    """A link is left out: followed by the instructor, it could lead to the solutions."""
    files, total = Files(folder), 0
    for name in _walk(folder, ignore):
        status = (folder / name).lstat()
        if stat.S_ISLNK(status.st_mode):
            reason = "it is a link"
        elif not stat.S_ISREG(status.st_mode) or not os.access(folder / name, os.R_OK):
            reason = "it cannot be read as a file"
        elif status.st_size > most_file_bytes:
            reason = f"it is over {format_size(most_file_bytes)}"
        elif total + status.st_size > MOST_BYTES or len(files.names) >= MOST_FILES:
            reason = f"the folder is over {format_size(MOST_BYTES)} or {MOST_FILES:,} files"
        else:
            files.names.append(name)
            total += status.st_size
            continue
        if len(files.notes) < _MOST_NOTES:
            files.notes.append(f"{name[:80]!r} was left out: {reason}.")
    return files
