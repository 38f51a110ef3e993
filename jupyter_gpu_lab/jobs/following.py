"""Follows a job's outputs as they arrive."""

import time
from collections.abc import Iterator
from typing import Any

from ..errors import OptionError
from ..store.outputs import Output, read_outputs, starts_a_line
from .job import Job, pauses
from .status import Status


def output_piece(job: Job, rank: int, attempt: int, offset: int) -> dict[str, Any]:
    """About a megabyte of outputs, and the attempt and offset to ask for next."""
    job._check_rank(rank)
    task = job._folder.task(job._one_task("logs"))
    while True:
        # Asked first: once the next attempt exists, this one's file is complete.
        has_next = task.attempt(attempt + 1).path.exists()
        if not starts_a_line(path := task.attempt(attempt).output(rank), offset):
            raise OptionError(
                f"No output begins at offset {offset}. Use 0, or one that you were given."
            )
        outputs, offset = read_outputs(path, offset)
        if outputs or not has_next:
            return {"outputs": outputs, "attempt": attempt, "offset": offset}
        attempt, offset = attempt + 1, 0


class OutputReader:
    """One rank's outputs, through all the attempts of a task."""

    def __init__(self, job: Job, rank: int = 0) -> None:
        self._job, self._rank = job[job._tasks[0]], rank
        self._attempt = self._offset = 0

    def read(self) -> list[Output]:
        """The next piece. Empty when there is nothing more for now."""
        piece = output_piece(self._job, self._rank, self._attempt, self._offset)
        self._attempt, self._offset = piece["attempt"], piece["offset"]
        return piece["outputs"]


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
