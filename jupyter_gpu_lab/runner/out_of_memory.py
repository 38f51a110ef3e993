"""Sees when Linux kills one of a job's processes for want of memory.

Slurm names that only for a whole job, once it has ended. A job whose DataLoader worker was killed
has failed by then with another error, and one in an allocation is no job of Slurm's.
"""

import re
from dataclasses import dataclass, replace
from pathlib import Path

from ..debug import suppress
from .ends import RankEnd

_CGROUPS = Path("/sys/fs/cgroup")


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


def _count_in(file: Path | None) -> int:
    with suppress(OSError):
        found = re.search(r"^oom_kill (\d+)", file.read_text(), re.M) if file else None
        return int(found[1]) if found else 0
    return 0


@dataclass
class MemoryKills:
    is_alone: bool  # the cgroup holds no other job, whose kills would be counted too
    file: Path | None
    count_before: int

    def happened(self) -> bool:
        return _count_in(self.file) > self.count_before

    def named_in(self, end: RankEnd) -> RankEnd:
        """The end, as `out_of_memory` if that was its cause."""
        is_ours = self.is_alone or end.shows_a_kill
        if end.outcome in ("failed", "killed") and is_ours and self.happened():
            return replace(end, outcome="out_of_memory")
        return end


def watch_memory_kills(is_alone: bool) -> MemoryKills:
    """Count them from now."""
    file = _counter_file()
    return MemoryKills(is_alone, file, _count_in(file))
