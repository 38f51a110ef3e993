"""The CPU and memory use of a process and all its descendants."""

import os
import time

import psutil

from ..debug import suppress

_CENSUS_SECONDS = 15  # finding descendants reads all of /proc, so it is done seldom


class TreeUsage:
    def __init__(self, root: int) -> None:
        self._root, self._pids = root, [root]
        self._counted = self._samples = 0.0
        self._ticks: dict[int, int] = {}
        self._time = time.monotonic()
        self._second, self._page = os.sysconf("SC_CLK_TCK"), os.sysconf("SC_PAGE_SIZE")

    def read(self) -> tuple[float | None, int]:
        """Cores in use since the last call, and bytes of resident memory."""
        now = time.monotonic()
        if self._samples < 3 or now > self._counted + _CENSUS_SECONDS:
            self._counted = now
            with suppress(psutil.Error):
                family = psutil.Process(self._root).children(recursive=True)
                self._pids = [self._root, *(each.pid for each in family)]
        ticks, memory = {}, 0
        for pid in self._pids:
            with (
                suppress(OSError, IndexError),
                open(f"/proc/{pid}/stat", "rb", buffering=0) as file,
            ):
                fields = file.read().rpartition(b")")[2].split()
                ticks[pid] = int(fields[11]) + int(fields[12])
                memory += int(fields[21]) * self._page
        spent = sum(count - self._ticks.get(pid, count) for pid, count in ticks.items())
        cores = spent / self._second / max(now - self._time, 1e-3) if self._samples else None
        self._ticks, self._time, self._samples = ticks, now, self._samples + 1
        return cores and round(cores, 2), memory
