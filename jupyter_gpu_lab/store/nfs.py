"""What a network file system needs. NFS is the one tested; the others cache less.

An NFS client remembers for up to a minute that a name was missing. It forgets when it learns that
the folder has changed, and opening the folder makes it ask. So look after a `refresh`.
"""

import errno
import os
import time
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import TypeVar

from ..debug import note_swallowed, suppress

T = TypeVar("T")

_OWN_DISKS = {"ext2", "ext3", "ext4", "xfs", "btrfs", "zfs", "f2fs", "tmpfs", "overlay"}
_STALE_PAUSES = (0.05, 0.2, 0.5, 1)
_CLOCK_SECONDS = 300
# It goes on while the machine sleeps, as macOS's monotonic clock does.
_UPTIME = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)

_clocks: dict[int, tuple[float, float]] = {}  # by device: the server's time, and our uptime then


def refresh(folder: Path) -> bool:
    """Make this host see the folder's entries as they are now. False if there is no such folder."""
    if _opens(folder):
        return True
    return folder != folder.parent and refresh(folder.parent) and _opens(folder)


def _opens(folder: Path) -> bool:
    try:
        os.close(os.open(folder, os.O_RDONLY | os.O_DIRECTORY))
    except OSError:
        return False
    return True


def exists(path: Path) -> bool:
    """Whether it is there now, though another host may only just have made or removed it."""
    return refresh(path.parent) and os.path.exists(path)


def afresh(read: Callable[[Path], T], path: Path) -> T:
    """`read(path)`, tried again where the failure may come only from this host's cache.

    That is a missing name, or a stale handle, which is left when another host replaces a file.
    """
    try:
        return _past_stale_handles(read, path)
    except FileNotFoundError:
        if not refresh(path.parent):
            raise
    return _past_stale_handles(read, path)


def _past_stale_handles(read: Callable[[Path], T], path: Path) -> T:
    for pause in _STALE_PAUSES:
        try:
            return read(path)
        except OSError as error:
            if error.errno != errno.ESTALE:
                raise
            note_swallowed(error)
        time.sleep(pause)
        refresh(path.parent)
    return read(path)


def modified(path: Path) -> float:
    """When a file was written, by the file server's clock. Such times can be compared."""
    return afresh(os.stat, path).st_mtime


def age_of(path: Path) -> float:
    """Seconds since a file was written, both ends by the file server's clock. Infinite if gone."""
    try:
        status = afresh(os.stat, path)
    except OSError:
        return float("inf")
    return _server_time(path.parent, status.st_dev) - status.st_mtime


def _server_time(folder: Path, device: int) -> float:
    """The time now by the file server's clock, which may be minutes from this host's.

    Touching a folder has the server stamp it with its own time, even when the disk is full. That
    reading is then carried forward by this host's uptime, which no clock setting can move.
    """
    uptime = time.clock_gettime(_UPTIME)
    if device not in _clocks or uptime > _clocks[device][1] + _CLOCK_SECONDS:
        try:
            os.utime(folder)
            _clocks[device] = os.stat(folder).st_mtime, uptime
        except OSError as error:  # read-only here
            note_swallowed(error)
            return time.time()
    stamp, then = _clocks[device]
    return stamp + uptime - then


@lru_cache(64)
def is_remote(folder: Path) -> bool:
    """Whether each look into the folder is a call to a server that others share."""
    path = Path(os.path.realpath(folder))
    kinds = {}  # of file system, by mount point
    with suppress(OSError):
        for line in Path("/proc/self/mounts").read_text(errors="replace").splitlines():
            _, point, kind, *_ = line.split(" ")
            kinds[point.replace("\\040", " ")] = kind
    kind = next((kinds[str(each)] for each in (path, *path.parents) if str(each) in kinds), "")
    return bool(kinds) and kind not in _OWN_DISKS  # with no such table, it is a laptop
