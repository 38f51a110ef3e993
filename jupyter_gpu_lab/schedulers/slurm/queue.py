"""What squeue and sacct say of a user's jobs."""

import re
from typing import Any, NamedTuple

from ...store.folder import JobFolder
from .cache import Answer
from .reasons import state_of

SQUEUE = [
    *("squeue", "--me", "--all", "--states=all", "--array", "--noheader"),
    "--format=%k|%F|%K|%T|%S|%q|%r",  # no names: they can hold the delimiter
]
_ROW = re.compile(r"(.*)\|(\d+)\|(\d+|N/A)\|([A-Z_]+)\|([^|]*)\|([^|]*)\|(.*)")
_TAG = re.compile(r"gpulab:(\w+):(\d+)")


class Row(NamedTuple):
    place: int  # among the job's queued tasks
    id: str
    state: str
    start: str
    qos: str
    reason: str


def tag_for(folder: JobFolder, offset: int) -> str:
    """The comment of a job, or of the part of a sweep that begins at this place."""
    return f"gpulab:{folder.id}:{offset}"


def parse_queue(text: str) -> dict[str, list[list[Any]]]:
    """Rows by our id where the comment still has our tag, and otherwise by Slurm's."""
    jobs: dict[str, list[list[Any]]] = {}
    for match in filter(None, map(_ROW.fullmatch, text.splitlines())):
        comment, slurm_id, element, *rest = match.groups()
        tag = _TAG.search(comment)
        key, offset = (tag[1], int(tag[2])) if tag else (slurm_id, 0)
        place = offset + (int(element) if element.isdecimal() else 0)
        jobs.setdefault(key, []).append([place, slurm_id, *rest])
    return jobs


def parse_history(text: str) -> dict[str, str]:
    """States by id, from sacct, which writes waiting array elements as `12_[5-9%2]`."""
    states: dict[str, str] = {}
    for line in text.splitlines():
        name, _, state = line.partition("|")
        if match := re.fullmatch(r"(\d+)_\[([\d,-]+)(%\d+)?\]", name):
            for low, high in re.findall(r"(\d+)(?:-(\d+))?", match[2]):
                states |= {f"{match[1]}_{n}": state for n in range(int(low), int(high or low) + 1)}
        else:
            states[name] = state
    return states


class Queue:
    def __init__(self, answer: Answer) -> None:
        self.stamp, self.error, self._jobs = answer.stamp, answer.error, answer.value or {}

    def rows(self, folder: JobFolder) -> list[Row]:
        """Found by the tag or by the recorded ids, since a site may rewrite the comment.

        The living come last, so that they speak for a job that sbatch queued twice.
        """
        rows, offset = [Row(*row) for row in self._jobs.get(folder.id, [])], 0
        for slurm_id, tasks in folder.scheduler_ids.items():
            rows += [
                Row(offset + element, *rest) for element, *rest in self._jobs.get(slurm_id, [])
            ]
            offset += len(tasks)
        return sorted(rows, key=lambda row: not state_of(row.state).is_final)


def names_by_task(folder: JobFolder) -> dict[int, str]:
    return {
        task: f"{slurm_id}_{element}" if folder.spec.sweep else slurm_id
        for slurm_id, tasks in folder.scheduler_ids.items()
        for element, task in enumerate(tasks)
    }
