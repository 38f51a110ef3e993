"""Warns of a submit that will not fit in the user's quota, before anything is written."""

from pathlib import Path

from ...debug import suppress
from ...resources import format_size
from ...store.quota import room_in

FILES_FOR_A_JOB, FILES_FOR_A_TASK = 12, 12  # until it is packed
_WORTH_ASKING_BYTES, _WORTH_ASKING_TASKS = 2**20, 10
_REMEDY = "Make room with `gpulab rm`, or point GPULAB_HOME at a larger file system."


def room_warnings(home: Path, size: int, tasks: int) -> list[str]:
    """`size` is that of the inputs. What a job changes comes back as large again."""
    if size < _WORTH_ASKING_BYTES and tasks < _WORTH_ASKING_TASKS:
        return []
    with suppress(OSError):
        room = room_in(home)
        whose = f"your quota under {home}" if room.has_quota else f"the disk under {home}"
        if 2 * size > room.size:
            risk = "They may not fit" if size > room.size else "Its results may not fit"
            return [
                f"The inputs come to {format_size(size)}, and {whose} has "
                f"{format_size(room.size)} left. {risk}. {_REMEDY}"
            ]
        files = FILES_FOR_A_JOB + tasks * FILES_FOR_A_TASK
        if files > room.files:
            return [
                f"Until it ends, this job needs about {files:,} files, and {whose} has room for "
                f"{room.files:,.0f}. {_REMEDY}"
            ]
    return []
