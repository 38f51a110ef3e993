"""Finds a failed job's frames, and loads copies of their variables."""

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from ..errors import JobError
from ..resources import format_size
from ..state.postmortem.reading import load_variables
from ..state.postmortem.records import LeftOut, StoredVariables
from ..store.folder import Attempt
from ..store.frames import Failure, Scope, bytes_per_rank, ranks_with_frames, read_frames
from ..store.records import State
from ..store.stacks import KINDS
from .reports.stacks import ranks_text
from .stored import StoredJob

_MAX_LINES = 8  # on what was left out. The rest are only named
_MAX_NAMES = 40


class PostMortem(NamedTuple):
    failure: Failure
    scopes: list[dict[str, Any]]  # the variables of each of the failure's
    sources: dict[str, str]  # by file
    notes: list[str]  # for the user, before the debugger opens


def load_post_mortem(job: StoredJob, rank: int | None = None) -> PostMortem:
    """With no rank, that of the one that failed first."""
    attempt, rank = _find(job, rank)
    record = read_frames(attempt, rank)
    assert record
    blobs = job.folder.blobs()
    blobs.written_after = attempt.end_path()
    failure: Failure = json.loads(blobs.read(record["failure"]))
    main: dict[str, Any] = {"__name__": "__main__", "__builtins__": __builtins__}
    stored: StoredVariables | None = record.get("variables")
    values: dict[str, Any] = {}
    keys = map(str, range(len(failure["objects"])))
    if stored is None:
        lost = dict.fromkeys(keys, "the job ended before it was stored")
    elif tuple(failure["python"]) != sys.version_info[:2]:
        lost = dict.fromkeys(keys, "it needs Python {}.{}".format(*failure["python"]))
    else:
        with _also_on_path(failure["path"]):
            values, lost = load_variables(stored, blobs, main)
    values |= {key: LeftOut(failure["objects"][int(key)], why) for key, why in lost.items()}
    scopes = [_variables_of(scope, values, main) for scope in failure["scopes"]]
    notes = _heading(job, attempt, rank, failure)
    notes += _on_left_out(job, failure, lost, stored["incomplete"] if stored else {})
    notes += _on_devices(failure, stored["devices"] if stored else {})
    return PostMortem(failure, scopes, json.loads(blobs.read(record["sources"])), notes)


def task_to_debug(job: StoredJob) -> StoredJob | None:
    """The job if it has frames. Of a whole sweep, the first task that has."""
    for task, status in job.statuses().items():
        attempt = job.folder.task(task).latest() if status.state is not State.COMPLETED else None
        if attempt and ranks_with_frames(attempt):
            return job.at(task)
    return None


def _find(job: StoredJob, rank: int | None) -> tuple[Attempt, int]:
    if job.is_whole_sweep:
        task = task_to_debug(job)
        if task is None:
            raise JobError(f"No task of sweep {job.id} has raised, so there is nothing to debug.")
        raise JobError(f"Job {job.id} is a sweep. Name one of its tasks, such as {task.id}.")
    if rank is not None:
        job.check_rank(rank)
    if job.spec.kind not in KINDS:
        raise JobError(f"Job {job.id} is not a cell, a function or a script, so it has no frames.")
    status = job.status()
    if not status.state.is_final:
        raise JobError(
            f"Job {job.id} is {status.state}, and only one that has failed can be debugged. "
            f"To see where it is: %jobs stack {job.id}"
        )
    if status.state is State.COMPLETED:
        raise JobError(f"Job {job.id} completed, so there is nothing to debug.")
    job.folder.check_has_data()
    attempt = job.folder.task(job.tasks[0]).latest()
    ranks = ranks_with_frames(attempt) if attempt else []
    if attempt is None or not ranks:
        raise JobError(
            f"Job {job.id} ended as {status.state}, and left no frames: only an exception in its "
            f"code does. {status.message}".strip()
        )
    if rank is None:
        end = attempt.end()
        return attempt, end.rank if end and end.rank in ranks else ranks[0]
    if rank not in ranks:
        raise JobError(
            f"Rank {rank} of job {job.id} raised nothing, so it left no frames, unlike "
            f"{ranks_text(ranks)}. To see where it was stopped: %jobs stack {job.id}"
        )
    return attempt, rank


@contextmanager
def _also_on_path(folders: list[str]) -> Iterator[None]:
    """A later kernel may have been started in another folder than the job's modules are in."""
    added = [folder for folder in dict.fromkeys(folders) if folder not in sys.path]
    sys.path.extend(added)
    try:
        yield
    finally:
        sys.path[:] = [folder for folder in sys.path if folder not in added]


def _variables_of(scope: Scope, values: dict[str, Any], main: dict[str, Any]) -> dict[str, Any]:
    """The notebook's go in `main`, where the copies of its functions look for them."""
    variables = main if scope["title"] == "__main__" else {}
    variables.update(scope["scalars"])
    variables.update({name: values[str(place)] for name, place in scope["objects"].items()})
    return variables


def _heading(job: StoredJob, attempt: Attempt, rank: int, failure: Failure) -> list[str]:
    raised = failure["exceptions"][-1]
    whose = f"Rank {rank} of job" if job.spec.launched_ranks > 1 else "Job"
    lines = [f"{whose} {job.id} raised {raised['name']}: {raised['text']}".removesuffix(": ")]
    if others := [each for each in ranks_with_frames(attempt) if each != rank]:
        lines.append(f"--rank N opens the frames of {ranks_text(others)}.")
    if raised["omitted"]:
        lines.append(f"{raised['omitted']:,} frames in the middle of its stack were left out.")
    return lines


def _labels(failure: Failure) -> dict[str, str]:
    """By key, each object's first name, as `x in forward`."""
    labels: dict[str, str] = {}
    for scope in failure["scopes"]:
        place = "" if scope["title"] == "__main__" else f" in {scope['title']}"
        for name, number in scope["objects"].items():
            labels.setdefault(str(number), name + place)
    return labels


def _on_left_out(
    job: StoredJob, failure: Failure, lost: dict[str, str], incomplete: dict[str, list[str]]
) -> list[str]:
    missing = []
    for key, label in _labels(failure).items():
        if key in lost:
            missing.append((label, failure["objects"][int(key)], lost[key]))
        elif key in incomplete:
            missing.append((f"part of {label}", incomplete[key][0], incomplete[key][1]))
    if not missing:
        return []
    lines = [f"Left out (it keeps up to {format_size(bytes_per_rank(job.spec))} of variables):"]
    lines += [f"  {label} ({what}): {why}" for label, what, why in missing[:_MAX_LINES]]
    if rest := [label for label, _, _ in missing[_MAX_LINES:]]:
        lines.append(f"  and {_listed(rest)}")
    return lines


def _on_devices(failure: Failure, devices: dict[str, str]) -> list[str]:
    labels = _labels(failure)
    return [
        f"On the CPU here, but on {device} in the job: "
        + _listed([labels[key] for key in labels if devices.get(key) == device])
        for device in sorted(set(devices.values()))
    ]


def _listed(labels: list[str]) -> str:
    more = len(labels) - _MAX_NAMES
    return ", ".join(labels[:_MAX_NAMES]) + (f", and {more:,} more" if more > 0 else "")
