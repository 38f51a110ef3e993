"""Which of a job folder's files are mirrored, and how each side tells that one has changed.

Everything is, unless a rule here says otherwise. A name is a path inside the job's folder, and a
folder's ends with a slash.
"""

import os
import stat
import zlib
from pathlib import Path
from typing import IO

from ...debug import suppress
from ...store import snapshots

Stamp = list[int]  # size, time of modification and inode; for the host's, then `tail_checksum`

FOLDER: Stamp = [0, 0, 0]
LARGEST = 32 * 2**20  # a larger file stays on the host, unless `is_always_wanted`

# Each side has its own. They hold its paths, its variables, or what only its readers have seen.
_EACH_SIDES = {
    *("job.json", "env.json", "origin.json", "owner.json", "run.json"),
    *("to-queue", "ended", "children"),
}
_ON_DEMAND = {"blobs", "checkpoints", "files"}  # folders, at any depth
_GROWING = (".jsonl", ".log")
_TAIL_BYTES = 4096


def is_mirrored(name: str) -> bool:
    """False too for a name that would lead out of the folder."""
    parts = name.removesuffix("/").split("/")
    if parts[0] in _EACH_SIDES:
        return False
    is_for_copy = len(parts) == 3 or (len(parts) == 4 and name.endswith(".ipynb"))
    if parts[0] == "tasks" and parts[2:3] == ["files"] and is_for_copy:
        del parts[2]  # a notebook's executed copy is wanted, and so its folder
    return not any(part in _ON_DEMAND or not part or part.startswith(".") for part in parts)


def is_always_wanted(name: str) -> bool:
    """Outputs, readings and records are, whatever their size."""
    return name.endswith((*_GROWING, ".json")) or name == "packed.zip"


def is_end_record(name: str) -> bool:
    return name.endswith("/end.json")


def is_in_snapshots(name: str) -> bool:
    parts = name.removesuffix("/").split("/")
    return len(parts) > 3 and parts[0] == "tasks" and parts[2] == snapshots.FOLDER


def stamp_of(status: os.stat_result) -> Stamp:
    return [status.st_size, status.st_mtime_ns, status.st_ino]


def tail_checksum(file: IO[bytes], size: int) -> int:
    """Of the last of its first `size` bytes. Tells a file that has grown from one rewritten."""
    start = max(size - _TAIL_BYTES, 0)
    return zlib.crc32(os.pread(file.fileno(), size - start, start))


def list_files(top: Path, inner: str = "") -> dict[str, Stamp]:
    """A link to a file counts as that file. One to a folder is left out."""
    found: dict[str, Stamp] = {}
    entries: list[os.DirEntry] = []
    with suppress(FileNotFoundError, NotADirectoryError), os.scandir(top / inner) as listing:
        entries = [entry for entry in listing if is_mirrored(inner + entry.name)]
    for entry in entries:
        name = inner + entry.name
        if entry.is_dir(follow_symlinks=False):
            found[f"{name}/"] = FOLDER
            found |= list_files(top, f"{name}/")
        elif inner == "refs/":  # empty, and there may be thousands
            found[name] = FOLDER
        elif status := _status_of(entry):
            found[name] = stamp_of(status)
    return found


def _status_of(entry: os.DirEntry) -> os.stat_result | None:
    """One that grows is opened, since NFS would answer a stat from its cache."""
    try:
        status = entry.stat()
        if not stat.S_ISREG(status.st_mode):
            return None
        if entry.name.endswith(_GROWING):
            with open(entry.path, "rb", buffering=0) as file:
                return os.fstat(file.fileno())
    except (FileNotFoundError, PermissionError):
        return None
    return status
