"""How much more a user may write in a folder. The disk's free space says nothing of a quota."""

import math
import os
import re
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

from ..debug import note_command, suppress
from ..patterns import lazy_pattern
from .files import NO_ROOM, draft_for, write_file

_SECONDS = 5
_PROBE_BYTES = 2**18
# After the file system's name: KiB used, their soft and hard limits and grace; the same for files.
_AMOUNTS = r"(\d+)\*?\s+(\d+)\s+(\d+)\s+\S+"
_ROW = lazy_pattern(rf"^\s*\S*/\S*\s+{_AMOUNTS}\s+{_AMOUNTS}\s*$", re.M)


class Room(NamedTuple):
    size: float  # bytes; infinite where nothing limits it
    files: float
    has_quota: bool = False


def room_in(folder: Path) -> Room:
    """The least that the disk and the user's quota leave. Project quotas show as the disk's."""
    folder = next(each for each in (folder, *folder.parents) if each.exists())
    disk = os.statvfs(folder)
    size = disk.f_bavail * disk.f_frsize
    files = disk.f_favail if disk.f_files else math.inf
    for argv in _quota_commands(folder):
        if quota := parse_quota(_output_of(argv)):
            return Room(min(size, quota.size), min(files, quota.files), True)
    return Room(size, files)


def _quota_commands(folder: Path) -> list[list[str]]:
    real = folder.resolve()
    mount = next(each for each in (real, *real.parents) if each.is_mount())
    commands = [
        ["lfs", "quota", "-q", "-u", str(os.getuid()), str(mount)],
        ["quota", "--no-wrap", "--raw-grace", "--verbose", "--filesystem-list", str(mount)],
    ]
    return [argv for argv in commands if shutil.which(argv[0])]


def _output_of(argv: list[str]) -> str:
    with suppress(OSError, subprocess.TimeoutExpired):
        done = subprocess.run(
            argv, stdin=subprocess.DEVNULL, capture_output=True, timeout=_SECONDS, errors="replace"
        )
        note_command(argv, f"status {done.returncode}")
        return done.stdout  # over a limit its status is 1
    return ""


def parse_quota(text: str) -> Room | None:
    """From the table of `quota` or `lfs quota`. None if it shows no limit."""
    row = _ROW.search(text)
    if not row:
        return None
    numbers = list(map(int, row.groups()))
    kibibytes, files = _left(*numbers[:3]), _left(*numbers[3:])
    return None if kibibytes == files == math.inf else Room(kibibytes * 1024, files, True)


def _left(used: int, soft: int, hard: int) -> float:
    """A soft limit turns hard after some days, so it counts too. A limit of 0 is none."""
    return max(min(soft or math.inf, hard or math.inf) - used, 0)


def why_full(folder: Path) -> str | None:
    """The system's words if a small file cannot be written there for want of room."""
    probe = draft_for(folder / "room")
    try:
        write_file(probe, [os.urandom(_PROBE_BYTES)], sync=True)
        probe.unlink()
    except OSError as error:
        if error.errno in NO_ROOM:
            return error.strerror
    return None


def full_disk_remark(home: Path, why: str) -> str:
    return f"The disk under {home} is full ({why}): make room with `gpulab rm`."
