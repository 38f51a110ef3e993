"""Locks on GPUs, for the jobs of one machine. A lock lasts while any process has its descriptor."""

import errno
import fcntl
import os
import socket
from pathlib import Path

from ..debug import note_swallowed
from ..store.blobs import digest_of
from ..store.files import make_folder, open_private


def take(path: Path, shared: bool = False) -> int | None:
    """The descriptor that holds the lock, or None if another job has it."""
    try:
        return _lock_file(path, shared)
    except BlockingIOError:
        return None
    except OSError as error:  # Lustre and Cray's DVS can be mounted without locks
        note_swallowed(error)
        return _lock_name(path, shared)


def is_taken(path: Path) -> bool:
    lock = take(path)
    if lock is not None:
        os.close(lock)
    return lock is None


def _lock_file(path: Path, shared: bool) -> int:
    make_folder(path.parent)
    lock = open_private(path, os.O_RDWR)  # NFS locks only a file that is open for writing
    try:
        fcntl.flock(lock, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    except OSError:
        os.close(lock)
        raise
    return lock


def _lock_name(path: Path, shared: bool) -> int | None:
    """Only one socket of a machine can have a name. It never listens, so nothing can connect."""
    with socket.socket(socket.AF_UNIX) as holder:
        try:
            if not shared:
                holder.bind(f"\0gpulab-{digest_of([os.fsencode(path)])}")
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise
            return None
        return holder.detach()
