"""Follows a job's outputs as they arrive."""

import time
from collections.abc import Iterator

from ..store.outputs import Output, read_outputs
from .job import Job, pauses
from .status import Status


class OutputReader:
    """One rank's outputs, through all the attempts of a task."""

    def __init__(self, job: Job, rank: int = 0) -> None:
        self._task, self._rank = job._folder.task(job._tasks[0]), rank
        self._attempt = self._offset = 0

    def read(self) -> list[Output]:
        """The next piece. Empty when there is nothing more for now."""
        while True:
            # Asked first: once the next attempt exists, this one's file is complete.
            has_next = self._task.attempt(self._attempt + 1).path.exists()
            path = self._task.attempt(self._attempt).output(self._rank)
            outputs, self._offset = read_outputs(path, self._offset)
            if outputs or not has_next:
                return outputs
            self._attempt, self._offset = self._attempt + 1, 0


def follow(job: Job, rank: int = 0) -> Iterator[tuple[Status, list[Output]]]:
    """The status and new outputs, until the job ends. A whole sweep has no outputs of its own."""
    reader = OutputReader(job, rank) if len(job._tasks) == 1 else None
    for pause in pauses():
        status = job._status()  # first, so that nothing written before the end is missed
        while reader and (outputs := reader.read()):
            yield status, outputs
        yield status, []
        if status.state.is_final:
            return
        time.sleep(pause + len(job._tasks) / 2000)
