"""Private files that a reader on any host sees whole or not at all."""

import errno
import json
import os
import time
import zlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from ..errors import StoreError

Bytes = bytes | bytearray | memoryview
T = TypeVar("T")

FILE_DELAY = 60  # how long a file written on one host may take to show on another
ROOM_SECONDS = 600  # how long a finished job waits for room on a full disk
_SEAL = "crc32 "  # with a space, so that it is no variable's name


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


def write_file(path: Path, chunks: Iterable[Bytes], sync: bool = False) -> None:
    draft = path.with_name(f".{path.name}.{os.urandom(6).hex()}.draft")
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


def write_record(path: Path, value: dict[str, Any], sync: bool = False) -> None:
    """With a checksum: damage that leaves valid JSON must not pass for a value."""
    write_json(path, value | {_SEAL: _checksum(value)}, sync)


def _checksum(value: dict[str, Any]) -> int:
    return zlib.crc32(json.dumps(value).encode())


def read_json(path: Path) -> Any:
    """The file's JSON object, or None if there is no such file."""
    try:
        value = json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (OSError, ValueError) as error:
        raise StoreError(f"{path} is damaged ({error}). Rerun or delete the job.") from None
    if not isinstance(value, dict):
        raise StoreError(f"{path} is damaged (not a JSON object). Rerun or delete the job.")
    if _SEAL in value and value.pop(_SEAL) != _checksum(value):
        raise StoreError(f"{path} is damaged (its checksum is wrong). Rerun or delete the job.")
    return value


def wait_for_file(path: Path, written: float) -> None:
    """A shared file system can be slow to show what another host wrote at this time."""
    deadline = min(written, time.time()) + FILE_DELAY
    while not path.exists() and time.time() < deadline and path.parent.exists():
        time.sleep(0.2)
        names_in(path.parent)


def when_there_is_room(write: Callable[[], T], on_full: Callable[[], None] = lambda: None) -> T:
    """Hours of work are worth a few minutes' wait for someone to free space."""
    deadline = time.monotonic() + ROOM_SECONDS
    while True:
        try:
            return write()
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT) or time.monotonic() > deadline:
                raise
        on_full()
        time.sleep(2)


def read_cache(path: Path) -> Any:
    """Like `read_json`, for a file that can be made again: a damaged one counts as missing."""
    try:
        return read_json(path)
    except StoreError:
        return None


def read_tail(path: Path, size: int, start: int = 0) -> str:
    """The end of a log, from no earlier than `start`. Empty if it cannot be read."""
    with suppress(OSError), open(path, "rb") as file:
        file.seek(max(os.fstat(file.fileno()).st_size - size, start))
        return file.read(size).decode(errors="replace")
    return ""


def names_in(folder: Path) -> list[str]:
    """The entries of a folder that may not exist, without drafts. Listing also refreshes NFS."""
    try:
        return [name for name in os.listdir(folder) if not name.startswith(".")]
    except (FileNotFoundError, NotADirectoryError):
        return []
