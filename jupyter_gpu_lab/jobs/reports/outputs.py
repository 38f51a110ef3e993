"""Follows a job's outputs as they arrive."""

import os
from collections.abc import Iterator
from itertools import groupby

from ...debug import suppress
from ...errors import OptionError
from ...resources import format_size
from ...store.folder import Task
from ...store.outputs import Output, read_outputs, starts_a_line, stream
from ...store.pack import JobFile
from ..stored import StoredJob
from ..verdict import Status
from .records import OutputPiece, OutputTail

TAIL_BYTES = 4 * 2**20
MAX_OUTPUT_BYTES = 16 * 2**20
_PIECE_BYTES = 2**20
MAX_TAIL_TEXT, MAX_TAIL_OUTPUTS = 50_000, 200


def _has_next(job: StoredJob, task: Task, attempt: int) -> bool:
    return bool(job.spec.requeue) and str(attempt + 1) in task.names()


def output_piece(job: StoredJob, rank: int, attempt: int, offset: int) -> OutputPiece:
    """About a megabyte of outputs, and the attempt and offset to ask for next."""
    job.refresh()
    job.check_rank(rank)
    task = job.folder.task(job.one_task("logs"))
    while True:
        # Asked first: once the next attempt exists, this one's file is complete.
        has_next = _has_next(job, task, attempt)
        path = task.attempt(attempt).output(rank)
        if not starts_a_line(path, offset):
            raise OptionError(
                f"No output begins at offset {offset}. Use 0, or one that you were given."
            )
        outputs, offset = read_outputs(path, offset)
        if outputs or not has_next:
            return {"outputs": outputs, "attempt": attempt, "offset": offset}
        attempt, offset = attempt + 1, 0


def output_tail(job: StoredJob, rank: int, attempt: int, offset: int) -> OutputTail:
    """Like `output_piece`, for a reader that must keep up: of a flood it gets only the end."""
    job.check_rank(rank)
    task = job.folder.task(job.one_task("logs"))
    more = _has_next(job, task, attempt)
    path = task.attempt(attempt).output(rank)
    start = offset
    read, end = read_outputs(path, start, _PIECE_BYTES)
    if end - offset >= _PIECE_BYTES:  # there may be a flood
        start = _tail_start(path, offset)
        read, end = read_outputs(path, start, TAIL_BYTES + MAX_OUTPUT_BYTES)
    outputs, cut = _condensed(read)
    if start > offset:
        outputs.insert(0, stream("stdout", f"\n[… {format_size(start - offset)} left out]\n"))
    return {
        "outputs": outputs,
        "cut": cut or start > offset,
        "more": more,
        "attempt": attempt + 1 if more else attempt,
        "offset": 0 if more else end,
    }


def _tail_start(path: JobFile, offset: int) -> int:
    """Where to read from, at or after `offset`, to get the last TAIL_BYTES in whole outputs.

    Each output is a line, and one line can be megabytes of picture. So we look back from the
    first wanted byte for the start of its line: a short way first, which is nearly always enough,
    and then as far as the largest output that we would send. A line longer still is skipped.
    """
    with suppress(FileNotFoundError), path.open() as file:
        wanted = file.seek(0, os.SEEK_END) - TAIL_BYTES
        if wanted <= offset:
            return offset
        for reach in (TAIL_BYTES // 2, MAX_OUTPUT_BYTES - TAIL_BYTES):
            first = max(wanted - reach, offset)
            file.seek(first)
            line_end = file.read(wanted - first).rfind(b"\n")
            if line_end >= 0:
                return first + line_end + 1
            if first == offset:
                return offset
        rest = file.readline()
        if rest.endswith(b"\n"):  # else it is still being written
            return wanted + len(rest)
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
            display = str(output.get("transient"))
            if display in updated:
                continue
            updated.add(display)
        kept.append(output)
        if output["output_type"] == "clear_output" and len(kept) > 1:
            break
    return kept


def _condensed(outputs: list[Output]) -> tuple[list[Output], bool]:
    """The end of what a notebook would be showing, and whether anything had to be cut.

    It goes from the newest back, and joins each run of one stream's outputs into one.
    """
    kept: list[Output] = []
    room, cut = MAX_TAIL_TEXT, False
    for name, run in groupby(_still_showing(outputs), lambda output: output.get("name")):
        if name is None:  # not a stream
            kept.extend(run)
        elif not cut:
            text = without_redrawn("".join(reversed([output["text"] for output in run])))
            cut = len(text) > room
            kept.append(stream(name, f"\n[…]{text[len(text) - room :]}" if cut else text))
            room -= len(text)
    if len(kept) > MAX_TAIL_OUTPUTS:
        kept = [*kept[:MAX_TAIL_OUTPUTS], stream("stdout", "\n[…]\n")]
        cut = True
    return kept[::-1], cut


class OutputReader:
    """One rank's outputs, through all the attempts of a task."""

    def __init__(self, job: StoredJob, rank: int = 0) -> None:
        job.check_rank(rank)
        self._task, self._rank = job.folder.task(job.tasks[0]), rank
        self._attempt = self._offset = 0

    def read(self, status: Status) -> Iterator[list[Output]]:
        """What is new, in pieces. An attempt before the status's own has written all it will."""
        while status.started or status.state.is_final:
            path = self._task.attempt(self._attempt).output(self._rank)
            before = self._offset
            outputs, self._offset = read_outputs(path, self._offset, _PIECE_BYTES)
            if outputs:
                yield outputs
            if self._offset - before >= _PIECE_BYTES // 2:
                continue  # a large piece: more is likely to be waiting
            if self._attempt >= status.attempt:
                return
            self._attempt, self._offset = self._attempt + 1, 0


def follow(job: StoredJob, rank: int = 0) -> Iterator[tuple[Status, list[Output]]]:
    """The status and new outputs, until the job ends. A whole sweep has no outputs of its own."""
    reader = OutputReader(job, rank) if len(job.tasks) == 1 else None
    for status in job.watch():  # first, so that nothing written before the end is missed
        if reader:
            for outputs in reader.read(status):
                yield status, outputs
        yield status, []
        if status.state.is_final:
            return
