"""The CPU and memory use of a process and all its descendants."""

import os
import time
from typing import NamedTuple

import psutil

from ..debug import suppress

_CENSUS_SECONDS = 15  # finding descendants reads all of /proc, so it is done seldom
_EARLY_READS = 3  # but at each of these, while a job is starting its processes
_TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")
_PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")
_USER_TICKS, _SYSTEM_TICKS, _RESIDENT_PAGES = 11, 12, 21  # in /proc/PID/stat, after the name


class TreeReading(NamedTuple):
    cores: float | None  # in use since the last reading
    memory: int  # resident bytes


class TreeUsage:
    def __init__(self, root: int) -> None:
        self._root = root
        self._pids = [root]
        self._reads = 0
        self._counted_at = self._read_at = 0.0
        self._ticks: dict[int, int] = {}

    def read(self) -> TreeReading:
        now = time.monotonic()
        if self._reads < _EARLY_READS or now > self._counted_at + _CENSUS_SECONDS:
            self._counted_at = now
            self._find_descendants()
        ticks, memory = {}, 0
        for pid in self._pids:
            with suppress(OSError, IndexError, psutil.Error):  # it has exited
                ticks[pid], resident = _use_of(pid)
                memory += resident
        cores = None
        if self._reads:
            # A process that is new to us counts from now.
            spent = sum(count - self._ticks.get(pid, count) for pid, count in ticks.items())
            cores = round(spent / _TICKS_PER_SECOND / max(now - self._read_at, 1e-3), 2)
        self._ticks, self._read_at = ticks, now
        self._reads += 1
        return TreeReading(cores, memory)

    def _find_descendants(self) -> None:
        with suppress(psutil.Error):
            descendants = psutil.Process(self._root).children(recursive=True)
            self._pids = [self._root, *(each.pid for each in descendants)]


def _use_of(pid: int) -> tuple[int, int]:
    """Its CPU time in ticks, and its resident bytes. On a node, one read is cheaper than psutil."""
    try:
        with open(f"/proc/{pid}/stat", "rb", buffering=0) as file:
            fields = file.read().rpartition(b")")[2].split()  # a name can hold spaces and brackets
    except FileNotFoundError:  # macOS
        process = psutil.Process(pid)
        return round(sum(process.cpu_times()[:2]) * _TICKS_PER_SECOND), process.memory_info().rss
    ticks = int(fields[_USER_TICKS]) + int(fields[_SYSTEM_TICKS])
    return ticks, int(fields[_RESIDENT_PAGES]) * _PAGE_BYTES
