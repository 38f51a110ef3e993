"""Sees when Linux kills one of a job's processes for want of memory.

Slurm names that only for a whole job, once it has ended. A job whose DataLoader worker was killed
has failed by then with another error, and one in an allocation is no job of Slurm's.
"""

import re
from dataclasses import replace
from pathlib import Path

from ..debug import suppress
from ..store.records import End

_CGROUPS = Path("/sys/fs/cgroup")
_DIED_OF_A_KILL = re.compile(r"kill|terminated abruptly|exited unexpectedly|(-9|137)\b", re.I)


def _counter_file() -> Path | None:
    """That of the nearest cgroup that accounts for this process's memory, in version 1 or 2."""
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if "memory" in controllers.split(","):
                root, name = _CGROUPS / "memory", "memory.oom_control"
            elif not controllers:
                root, name = _CGROUPS, "memory.events"
            else:
                continue
            inner = Path(group.lstrip("/"))
            for folder in (inner, *inner.parents):
                if (root / folder / name).exists():
                    return root / folder / name
    return None


class MemoryKills:
    """`is_alone` says that the cgroup holds no other job, whose kills would be counted too."""

    def __init__(self, is_alone: bool) -> None:
        self.is_alone, self._file = is_alone, _counter_file()
        self._before = self._count()

    def _count(self) -> int:
        with suppress(OSError):
            if self._file and (
                found := re.search(r"^oom_kill (\d+)", self._file.read_text(), re.M)
            ):
                return int(found[1])
        return 0

    def happened(self) -> bool:
        return self._count() > self._before

    def named_in(self, end: End) -> End:
        """The end, as `out_of_memory` if that was its cause."""
        is_ours = self.is_alone or _DIED_OF_A_KILL.search(end.message)
        if end.outcome in ("failed", "killed") and is_ours and self.happened():
            return replace(end, outcome="out_of_memory")
        return end
