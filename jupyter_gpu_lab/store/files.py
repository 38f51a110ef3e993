"""Private files that a reader on any host sees whole or not at all."""

import errno
import fcntl
import json
import os
import time
import zlib
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import IO, Any, Literal, Protocol, TypeVar

from ..debug import suppress
from ..errors import StoreError
from . import nfs

Bytes = bytes | bytearray | memoryview
T = TypeVar("T")

FILE_DELAY = 60  # how long a file written on one host may take to show on another
ROOM_SECONDS = 600  # how long a finished job waits for room on a full disk
NO_ROOM = (errno.ENOSPC, errno.EDQUOT)
_SEAL = "crc32 "  # with a space, so that it is no variable's name


class Readable(Protocol):
    """A path, or one of a job's files that may have been packed."""

    def open(self, mode: Literal["rb"], /) -> IO[bytes]: ...


class Unreadable(StoreError):
    """The file system failed to give a file, which may well be whole."""


def make_folder(path: Path) -> None:
    """Like `mkdir -p`, with mode 0700 on every folder that it makes."""
    try:
        path.mkdir(mode=0o700, exist_ok=True)
    except FileNotFoundError:
        make_folder(path.parent)
        path.mkdir(mode=0o700, exist_ok=True)


def open_private(path: Path, flags: int) -> int:
    return os.open(path, flags | os.O_CREAT, 0o600)


def touch(path: Path) -> None:
    os.close(open_private(path, os.O_WRONLY))


def is_first_to_make(path: Path) -> bool:
    """Makes an empty file. True for only one of the processes that try, on whatever hosts.

    Exclusive creation is atomic on NFS from version 3, and where there are no locks.
    """
    try:
        os.close(open_private(path, os.O_WRONLY | os.O_EXCL))
    except FileExistsError:
        return False
    return True


def draft_for(path: Path) -> Path:
    return path.with_name(f".{path.name}.{os.urandom(6).hex()}.draft")


def write_file(path: Path, chunks: Iterable[Bytes], sync: bool = False) -> None:
    draft = draft_for(path)
    try:
        with open(open_private(draft, os.O_WRONLY | os.O_EXCL), "wb") as file:
            for chunk in chunks:
                file.write(chunk)
            if sync:
                file.flush()
                os.fsync(file.fileno())
        os.replace(draft, path)
    except BaseException:
        with suppress(OSError):
            draft.unlink()
        raise


def write_json(path: Path, value: object, sync: bool = False) -> None:
    write_file(path, [json.dumps(value).encode()], sync)


def write_record(path: Path, value: Mapping[str, Any], sync: bool = False) -> None:
    write_file(path, [sealed(value)], sync)


def sealed(value: Mapping[str, Any]) -> bytes:
    """With a checksum: damage that leaves valid JSON must not pass for a value."""
    return json.dumps({**value, _SEAL: _checksum(value)}).encode()


def _checksum(value: Mapping[str, Any]) -> int:
    return zlib.crc32(json.dumps(value).encode())


def read_bytes(path: Path) -> bytes:
    return nfs.afresh(Path.read_bytes, path)


def read_json(path: Path, read: Callable[[Path], bytes] = read_bytes) -> Any:
    """The file's JSON object, or None if there is no such file."""
    try:
        value = json.loads(read(path))
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise Unreadable(f"{path} cannot be read now ({error.strerror}). Try again.") from None
    except ValueError as error:
        raise StoreError(f"{path} is damaged ({error}). Rerun or delete the job.") from None
    if not isinstance(value, dict):
        raise StoreError(f"{path} is damaged (not a JSON object). Rerun or delete the job.")
    if _SEAL in value and value.pop(_SEAL) != _checksum(value):
        raise StoreError(f"{path} is damaged (its checksum is wrong). Rerun or delete the job.")
    return value


def wait_for_file(path: Path, written_after_it: Path | None = None) -> bool:
    """Whether it is there, once a shared file system has had time to show it.

    That time counts from the age of a file that its writer wrote later, or else from now.
    """
    if nfs.exists(path):
        return True
    age = max(nfs.age_of(written_after_it), 0) if written_after_it else 0
    deadline = time.monotonic() + FILE_DELAY - age
    while time.monotonic() < deadline and path.parent.exists():
        time.sleep(0.2)
        if nfs.exists(path):
            return True
    return False


def when_there_is_room(
    write: Callable[[], T],
    on_full: Callable[[], None] = lambda: None,
    seconds: float = ROOM_SECONDS,
) -> T:
    """Hours of work are worth a few minutes' wait for someone to free space."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            return write()
        except OSError as error:
            if error.errno not in NO_ROOM or time.monotonic() > deadline:
                raise
        on_full()
        time.sleep(2)


def read_cache(path: Path, read: Callable[[Path], bytes] = read_bytes) -> Any:
    """Like `read_json`, for a file that can be made again: a damaged one counts as missing."""
    with suppress(StoreError):
        return read_json(path, read)
    return None


def read_tail(path: Readable, size: int, start: int = 0) -> str:
    """The end of a log, from no earlier than `start`. Empty if it cannot be read."""
    with suppress(OSError), path.open("rb") as file:
        file.seek(max(file.seek(0, os.SEEK_END) - size, start))
        return file.read(size).decode(errors="replace")
    return ""


def names_in(folder: Path) -> list[str]:
    """The entries of a folder that may not exist, as they are now, and without drafts."""
    try:
        return [name for name in nfs.afresh(os.listdir, folder) if not name.startswith(".")]
    except (FileNotFoundError, NotADirectoryError):
        return []


def path_of(descriptor: int) -> str:
    """Where an open file is now, whatever name it was opened by."""
    if request := getattr(fcntl, "F_GETPATH", None):  # macOS
        return os.fsdecode(fcntl.fcntl(descriptor, request, bytes(1024)).partition(b"\0")[0])
    return os.readlink(f"/proc/self/fd/{descriptor}")


def read_starting_environment() -> dict[str, str]:
    """The variables that this process was started with."""
    try:
        entries = os.fsdecode(Path("/proc/self/environ").read_bytes()).split("\0")
    except FileNotFoundError:  # macOS
        import psutil

        return psutil.Process().environ()
    return {name: value for name, _, value in (entry.partition("=") for entry in entries)}
