"""Follows a job's outputs as they arrive."""

import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from typing import Any

from ..errors import OptionError
from ..resources import format_size
from ..store.outputs import Output, read_outputs, starts_a_line, stream
from .job import Job, pauses
from .status import Status

TAIL_BYTES = 4 * 2**20
MAX_OUTPUT_BYTES = 16 * 2**20
MAX_TAIL_TEXT, MAX_TAIL_OUTPUTS = 50_000, 200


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


def output_tail(job: Job, rank: int, attempt: int, offset: int) -> dict[str, Any]:
    """Like `output_piece`, for a reader that must keep up: of a flood it gets only the end.

    `cut` says that something was left out, and `more` that a later attempt has output too.
    """
    job._check_rank(rank)
    task = job._folder.task(job._one_task("logs"))
    more = task.attempt(attempt + 1).path.exists()
    path = task.attempt(attempt).output(rank)
    start = _tail_start(path, offset)
    read, end = read_outputs(path, start, TAIL_BYTES + MAX_OUTPUT_BYTES)
    outputs, cut = _condensed(read)
    if start > offset:
        outputs.insert(0, stream("stdout", f"\n[… {format_size(start - offset)} left out]\n"))
    place = {"attempt": attempt + 1, "offset": 0} if more else {"attempt": attempt, "offset": end}
    return {"outputs": outputs, "cut": cut or start > offset, "more": more} | place


def _tail_start(path: Path, offset: int) -> int:
    """Where the output that holds the first byte of the tail begins, or ends if it is huge."""
    with suppress(FileNotFoundError), open(path, "rb") as file:
        if (wanted := path.stat().st_size - TAIL_BYTES) <= offset:
            return offset
        for reach in (TAIL_BYTES // 2, MAX_OUTPUT_BYTES - TAIL_BYTES):
            file.seek(first := max(wanted - reach, offset))
            if (found := file.read(wanted - first).rfind(b"\n")) >= 0 or first == offset:
                return first + found + 1
        return wanted + len(rest) if (rest := file.readline()).endswith(b"\n") else offset
    return offset


def without_redrawn(text: str) -> str:
    """A progress bar redraws its line: keep the last drawing, and the return before it."""
    return "\n".join(line[max(line.rstrip("\r").rfind("\r"), 0) :] for line in text.split("\n"))


def _still_showing(outputs: list[Output]) -> list[Output]:
    """Without what a later output clears or replaces, and newest first."""
    kept: list[Output] = []
    updated = set()
    for output in reversed(outputs):
        if output["output_type"] == "update_display_data":
            if (display := str(output.get("transient"))) in updated:
                continue
            updated.add(display)
        kept.append(output)
        if output["output_type"] == "clear_output" and len(kept) > 1:
            break
    return kept


def _condensed(outputs: list[Output]) -> tuple[list[Output], bool]:
    kept: list[Output] = []
    room, cut = MAX_TAIL_TEXT, False
    for name, run in groupby(_still_showing(outputs), lambda output: output.get("name")):
        if name is None:
            kept.extend(run)
        elif not cut:
            text = without_redrawn("".join(reversed([output["text"] for output in run])))
            cut, room = len(text) > room, room - len(text)
            kept.append(stream(name, f"\n[…]{text[-room:]}" if cut else text))
    if len(kept) > MAX_TAIL_OUTPUTS:
        kept, cut = [*kept[:MAX_TAIL_OUTPUTS], stream("stdout", "\n[…]\n")], True
    return kept[::-1], cut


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
