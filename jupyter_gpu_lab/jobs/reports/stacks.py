"""Where a job's ranks are, or were when it was stopped, with equal ranks grouped."""

import time
from collections import defaultdict
from functools import lru_cache
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from ...debug import suppress
from ...errors import GpulabError, JobError, StoreError
from ...resources import format_duration
from ...store import requests
from ...store.folder import Attempt, JobFolder
from ...store.frames import ranks_with_frames
from ...store.records import State
from ...store.stacks import KINDS, Stack, StackFrame, ranks_with_stacks, read_stack
from ..stored import StoredJob
from ..verdict import Status

_ANSWER_SECONDS = 20  # a supervisor on a file server looks for requests every 3 s
_PAUSE = 0.1
_MAX_VARIANTS = 3  # of the stacks under one line of the user's, that are shown apart
_LIBRARY_FRAMES = 3  # shown of those under the user's innermost line


class Group(NamedTuple):
    """Ranks that are at the same lines."""

    ranks: list[int]
    stack: Stack  # the first one's
    is_exact: bool  # or else only the user's own lines are the same


def stack_report(job: StoredJob, rank: int | None = None, only: list[int] | None = None) -> str:
    """Asks a running job, and reads the saved stacks of one that has ended.

    One `rank` is shown with all of its frames. `only` leaves out the other ranks.
    """
    if rank is not None:
        job.check_rank(rank)
    status = _status_of_one_task(job)
    attempt = job.folder.task(job.tasks[0]).latest()
    ranks = (only or list(range(job.spec.launched_ranks))) if rank is None else [rank]
    if not status.state.is_final:
        if attempt is None or status.state is State.PENDING:
            raise JobError(f"Job {job.id} has not started yet, so it has no stack.")
        if stacks := _ask(job, attempt, ranks):
            seconds = format_duration(max(each["seconds"] for each in stacks.values()))
            heading = f"Job {job.id} has run for {seconds}."
            return _report(job, heading, ranks, stacks, "no answer, as it is starting or has ended")
        status = job.status()
        if not status.state.is_final:
            raise JobError(
                f"Job {job.id} gave no stack. It may be starting or suspended, or be run by an "
                "older release. Try again in a moment."
            )
    return _saved_report(job, status, attempt, ranks)


def _status_of_one_task(job: StoredJob) -> Status:
    if job.spec.kind not in KINDS:
        raise JobError(f"Job {job.id} is not a cell, a function or a script, so it has no stack.")
    if job.is_whole_sweep:
        running = (task for task, each in job.statuses().items() if each.state is State.RUNNING)
        example = job.at(next(running, 0))
        raise JobError(f"Job {job.id} is a sweep. Name one of its tasks, such as {example.id}.")
    return job.status()


def _saved_report(job: StoredJob, status: Status, attempt: Attempt | None, ranks: list[int]) -> str:
    raised = ranks_with_frames(attempt) if attempt else []
    debug = f"To open the frames of what it raised: %jobs debug {job.id}" if raised else ""
    stacks = _saved(attempt) if attempt and status.state is not State.COMPLETED else {}
    stacks = {rank: stacks[rank] for rank in ranks if rank in stacks}
    if status.state is State.FAILED:  # these went on from their saved stacks, to an error
        stacks = {rank: stack for rank, stack in stacks.items() if rank not in raised}
    if not stacks:
        text = f"Job {job.id} has ended as {status.state}, and saved no stack. {debug}"
        raise JobError(text.strip())
    heading = f"Job {job.id} ended as {status.state}. This is where it was last seen."
    return f"{_report(job, heading, ranks, stacks, 'no stack was saved')}\n\n{debug}".strip()


def _ask(job: StoredJob, attempt: Attempt, ranks: list[int]) -> dict[int, Stack]:
    """The answers that come in time. A rank that has ended gives none."""
    request = requests.Request("stack")
    try:
        requests.send(attempt, request)
    except OSError as error:
        raise StoreError(f"Cannot ask job {job.id} for its stack: {error.strerror}.") from None
    answers: dict[int, Stack] = {}
    deadline = time.monotonic() + _ANSWER_SECONDS
    try:
        while time.monotonic() < deadline:
            names = attempt.names()
            for rank in set(ranks_with_stacks(names)).intersection(ranks) - answers.keys():
                stack = read_stack(attempt, rank)
                if stack and request.name in stack["requests"]:
                    answers[rank] = stack
            is_done = (rank in answers or attempt.end_path(rank).name in names for rank in ranks)
            if attempt.end_path().name in names or all(is_done):
                break
            time.sleep(_PAUSE)
    finally:
        requests.withdraw(attempt, request)
    return {rank: stack for rank, stack in answers.items() if stack["main"]}


def _saved(attempt: Attempt) -> dict[int, Stack]:
    """Not the answers to earlier questions, which may be hours older than the end."""
    found = {rank: read_stack(attempt, rank) for rank in ranks_with_stacks(attempt.names())}
    return {
        rank: each for rank, each in found.items() if each and each["is_near_end"] and each["main"]
    }


def _groups(stacks: dict[int, Stack]) -> list[Group]:
    """The smallest first.

    Under one line, such as `trainer.fit()`, the odd rank differs only inside a library. But busy
    ranks all differ there, so many variants are shown as one.
    """
    groups = []
    for alike in _parted(stacks, sorted(stacks), only_own=True):
        variants = _parted(stacks, alike, only_own=False)
        if len(variants) <= _MAX_VARIANTS:
            groups += [Group(ranks, stacks[ranks[0]], is_exact=True) for ranks in variants]
        else:
            groups.append(Group(alike, stacks[alike[0]], is_exact=False))
    return sorted(groups, key=lambda group: len(group.ranks))


def _parted(stacks: dict[int, Stack], ranks: list[int], only_own: bool) -> list[list[int]]:
    by_places = defaultdict(list)
    for rank in ranks:
        frames = [frame for frame in stacks[rank]["main"] if frame["is_own"] or not only_own]
        by_places[tuple(frame["place"] for frame in frames)].append(rank)
    return list(by_places.values())


def _report(
    job: StoredJob, heading: str, ranks: list[int], stacks: dict[int, Stack], why_missing: str
) -> str:
    groups, sections = _groups(stacks), [heading]
    for group in groups:
        lines = _stack_lines(group.stack, is_whole=len(ranks) == 1)
        if not group.is_exact:
            lines.append(f"  Inside libraries they differ, and this is rank {group.ranks[0]}.")
        if job.spec.launched_ranks > 1:
            is_odd = len(group.ranks) < len(stacks) / 2 < len(groups[-1].ranks)
            remark = ", unlike most" if is_odd else ""
            lines.insert(0, f"{ranks_text(group.ranks).capitalize()}{remark}:")
        sections.append("\n".join(lines))
    if missing := [rank for rank in ranks if rank not in stacks]:
        sections.append(f"{ranks_text(missing).capitalize()}: {why_missing}.")
    return "\n\n".join(sections)


def _stack_lines(stack: Stack, is_whole: bool) -> list[str]:
    lines = _frame_lines(stack["main"], is_whole)
    if stack["holds_gil"]:
        lines.append("  It is in compiled code that keeps other threads from running.")
    by_lines = defaultdict(list)
    for thread in stack["threads"]:
        by_lines[tuple(_frame_lines(thread["frames"], is_whole))].append(thread["name"])
    for frames, names in by_lines.items():
        title = f"{len(names)} threads" if len(names) > 1 else f"Thread {names[0]}".strip()
        lines += [f"  {title}:", *(f"  {line}" for line in frames)]
    return lines


def _frame_lines(frames: list[StackFrame], is_whole: bool) -> list[str]:
    """The outermost first. Of libraries' frames, only those that are under all of the user's."""
    runs = [list(run) for _, run in groupby(frames, key=lambda frame: frame["is_own"])]
    lines = []
    for run in runs:
        shown = run
        if not run[0]["is_own"] and run is not runs[-1]:
            shown = [frame for frame in run if not frame["function"]]  # the mark of a gap
        elif not run[0]["is_own"] and not is_whole and len(run) > _LIBRARY_FRAMES + 1:
            lines.append(f"  ... {len(run) - _LIBRARY_FRAMES} frames in libraries")
            shown = run[-_LIBRARY_FRAMES:]
        for frame, same in groupby(shown):
            lines.append(f"  {_place_of(frame)}")
            lines += [f"    {frame['code']}"] if frame["code"] else []
            if repeats := len(list(same)) - 1:
                lines.append(f"  ... and {repeats} more of the same")
    return lines


def _place_of(frame: StackFrame) -> str:
    is_named = frame["function"] not in ("", "<module>")
    return f"{frame['place']}, in {frame['function']}" if is_named else frame["place"]


def ranks_text(ranks: list[int]) -> str:
    """Such as `rank 2`, or `ranks 0, 1, 3-7`."""
    spans = []
    for _, pairs in groupby(enumerate(ranks), key=lambda pair: pair[1] - pair[0]):
        run = [str(rank) for _, rank in pairs]
        spans += [f"{run[0]}-{run[-1]}"] if len(run) > 2 else run
    return f"{'ranks' if len(ranks) > 1 else 'rank'} {', '.join(spans)}"


class Traces(NamedTuple):
    """What an ended job left for a look inside."""

    reached: str = ""  # a sentence
    has_frames: bool = False


def traces_of(job: StoredJob, status: Status) -> Traces:
    if status.state.is_final and status.state is not State.COMPLETED and not job.is_whole_sweep:
        with suppress(GpulabError, OSError):
            if attempt := job.folder.task(job.tasks[0]).latest():
                names = attempt.names()
                has_frames = bool(ranks_with_frames(attempt)) and not job.folder.dropped.exists()
                ranks = tuple(ranks_with_stacks(names))
                if status.state is State.FAILED or not ranks:  # its error says more
                    return Traces("", has_frames)
                where = job.folder.path, job.tasks[0], attempt.number
                return Traces(_line_reached(*where, ranks, status.ended), has_frames)
    return Traces()


@lru_cache(256)
def _line_reached(folder: Path, task: int, attempt: int, *_version: object) -> str:
    """The odd rank's, if there is one. Uncached, each look would read every rank's stack."""
    stacks = _saved(JobFolder(folder).task(task).attempt(attempt))
    ranks = min(_parted(stacks, sorted(stacks), only_own=True), key=len, default=[])
    own = [frame for frame in stacks[ranks[0]]["main"] if frame["is_own"]] if ranks else []
    if not own:
        return ""
    who = "It" if len(ranks) == len(stacks) else ranks_text(ranks).capitalize()
    return f"{who} had reached {_place_of(own[-1])}: {own[-1]['code']}".removesuffix(": ")
