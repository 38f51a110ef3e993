"""Private files that a reader on any host sees whole or not at all."""

import json
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..errors import StoreError

Bytes = bytes | bytearray | memoryview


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
    return value


def read_cache(path: Path) -> Any:
    """Like `read_json`, for a file that can be made again: a damaged one counts as missing."""
    try:
        return read_json(path)
    except StoreError:
        return None


def names_in(folder: Path) -> list[str]:
    """The entries of a folder that may not exist, without drafts. Listing also refreshes NFS."""
    try:
        return [name for name in os.listdir(folder) if not name.startswith(".")]
    except (FileNotFoundError, NotADirectoryError):
        return []
