"""What squeue and sacct say of a user's jobs."""

import re
from dataclasses import dataclass
from typing import NamedTuple

from ...errors import SchedulerError
from ...store.folder import JobFolder
from .reasons import state_of

SQUEUE = [
    *("squeue", "--me", "--all", "--states=all", "--array", "--noheader"),
    "--format=%k|%F|%K|%T|%S|%q|%r",  # no names: they can hold the delimiter
]
_ROW = re.compile(r"(.*)\|(\d+)\|(\d+|N/A)\|([A-Z_]+)\|([^|]*)\|([^|]*)\|(.*)")
_TAG = re.compile(r"gpulab:(\w+):(\d+)")
_WAITING_ELEMENTS = re.compile(r"(\d+)_\[([\d,-]+)(%\d+)?\]")


class Row(NamedTuple):
    """One task in the queue."""

    place: int  # among the job's queued tasks
    id: str
    state: str
    start: str
    qos: str
    reason: str

    @property
    def has_ended(self) -> bool:
        return state_of(self.state).is_final


def tag_for(folder: JobFolder, offset: int) -> str:
    """The comment of a job, or of the part of a sweep that begins at this place."""
    return f"gpulab:{folder.id}:{offset}"


def parse_queue(text: str) -> dict[str, list[Row]]:
    """Rows by our id where the comment still has our tag, and otherwise by Slurm's."""
    jobs: dict[str, list[Row]] = {}
    for match in filter(None, map(_ROW.fullmatch, text.splitlines())):
        comment, slurm_id, element, state, start, qos, reason = match.groups()
        key, place = slurm_id, int(element) if element.isdecimal() else 0
        if tag := _TAG.search(comment):
            key, place = tag[1], place + int(tag[2])
        jobs.setdefault(key, []).append(Row(place, slurm_id, state, start, qos, reason))
    return jobs


def parse_history(text: str) -> dict[str, str]:
    """States by id, from sacct, which writes waiting array elements as `12_[5-9%2]`."""
    states: dict[str, str] = {}
    for line in text.splitlines():
        name, _, state = line.partition("|")
        if match := _WAITING_ELEMENTS.fullmatch(name):
            for low, high in re.findall(r"(\d+)(?:-(\d+))?", match[2]):
                for element in range(int(low), int(high or low) + 1):
                    states[f"{match[1]}_{element}"] = state
        else:
            states[name] = state
    return states


@dataclass(frozen=True)
class Queue:
    """One answer of squeue. `stamp` and `error` are those of `cache.Answer`."""

    jobs: dict[str, list[Row]]  # from the cache's JSON, each row is a plain list
    stamp: float
    error: SchedulerError | None

    def rows(self, folder: JobFolder) -> list[Row]:
        """Found by the tag or by the recorded ids, since a site may rewrite the comment.

        The living come last, so that they speak for a job that sbatch queued twice.
        """
        rows = self._rows_under(folder.id)
        offset = 0
        for slurm_id, tasks in folder.scheduler_ids.items():
            rows += [row._replace(place=offset + row.place) for row in self._rows_under(slurm_id)]
            offset += len(tasks)
        return sorted(rows, key=lambda row: not row.has_ended)

    def _rows_under(self, key: str) -> list[Row]:
        return [Row(*fields) for fields in self.jobs.get(key, [])]


def names_by_task(folder: JobFolder) -> dict[int, str]:
    """Slurm's name for each task that has been sent."""
    return {
        task: f"{slurm_id}_{element}" if folder.spec.sweep else slurm_id
        for slurm_id, tasks in folder.scheduler_ids.items()
        for element, task in enumerate(tasks)
    }
