"""What a student's container may use, besides time.

Not every site limits memory, and none knows that these jobs are different people's.
"""

import os
import subprocess
import time
from pathlib import Path

import psutil

from ..debug import suppress
from ..resources import format_size

MOST_DISK = 20 * 2**30
MOST_PROCESSES = 512
_TICK, _DISK_TICK = 0.2, 3.0


class Limits:
    """For all of this process's descendants, which write only to `folder`."""

    def __init__(self, memory_mb: int | None, folder: Path) -> None:
        self._most_memory, self._folder = (memory_mb or 0) * 2**20, folder
        self._due = self._disk_due = 0.0

    def breach(self) -> str | None:
        """What they have done, as in "used over 8G of memory". It is cheap to ask often."""
        if time.monotonic() < self._due:
            return None
        processes = psutil.Process().children(recursive=True)
        if len(processes) > MOST_PROCESSES:
            return f"started over {MOST_PROCESSES} processes"
        if self._most_memory and _hold_over(processes, self._most_memory):
            return f"used over {format_size(self._most_memory)} of memory"
        if time.monotonic() > self._disk_due:
            if _disk_use(self._folder) > MOST_DISK:
                return f"wrote over {format_size(MOST_DISK)} of files"
            self._disk_due = time.monotonic() + _DISK_TICK
        self._due = time.monotonic() + _TICK
        return None


def _hold_over(processes: list[psutil.Process], most: int) -> bool:
    if _shared_memory(processes) > most:
        return True
    # Resident sizes are quick to read, but count what forked workers share many times.
    return sum(map(_resident, processes)) > most and sum(map(_own_share, processes)) > most


def _resident(process: psutil.Process) -> int:
    with suppress(psutil.Error):
        return process.memory_info().rss
    return 0


def _own_share(process: psutil.Process) -> int:
    with suppress(psutil.Error):
        return process.memory_full_info().pss
    return _resident(process)


def _shared_memory(processes: list[psutil.Process]) -> int:
    """The files in the container's own /dev/shm, which no process need hold."""
    for process in processes:
        with suppress(OSError):
            folder = f"/proc/{process.pid}/root/dev/shm"
            if os.stat(folder).st_dev != os.stat("/dev/shm").st_dev:
                status = os.statvfs(folder)
                return (status.f_blocks - status.f_bfree) * status.f_frsize
    return 0


def _disk_use(folder: Path) -> int:
    with suppress(subprocess.TimeoutExpired, IndexError):
        done = subprocess.run(["du", "-skx", folder], capture_output=True, timeout=10)
        return int(done.stdout.split()[0]) * 1024
    return 0
