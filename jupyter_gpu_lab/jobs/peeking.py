"""Asks a running job for copies of some of its variables."""

import time
from collections.abc import Callable, Sequence
from typing import Any

from ..errors import JobError, OptionError, StoreError, TransferError, suggest
from ..state import pull
from ..state.apply import apply
from ..state.pickling.graph import Originals
from ..state.ranks.reading import read_result, record_name
from ..state.records import Result, inputs_of
from ..store import nfs, requests
from ..store.files import names_in
from ..store.records import State
from ..store.snapshots import Refusal, Snapshot
from . import notebook
from .hints import call_on
from .interrupting import not_running_error, running_attempt
from .progress import progress_bar
from .results import Variables
from .stored import StoredJob

_HEARING_SECONDS = 60
_PARTS_SECONDS = 60  # for the other ranks' parts, beyond the time that the first rank took
_TICK, _REMOTE_TICK, _STATUS_SECONDS = 0.05, 0.3, 2
_MOST_LISTED = 20


def peek(job: StoredJob, names: Sequence[str]) -> Variables:
    task = job.one_task("peek")
    _check(job, names)
    if job.state is not State.RUNNING or not (attempt := running_attempt(job, task)):
        raise not_running_error(job, "peek at")
    request = requests.Request("peek", names=list(names))
    snapshot = Snapshot.answering(attempt, request)
    try:
        try:
            snapshot.make()
            requests.send(attempt, request)
        except OSError as error:
            raise StoreError(f"The job cannot be asked ({error}). Make room first.") from None
        return _load(job, names, snapshot, _await_answer(job, snapshot))
    finally:
        requests.withdraw(attempt, request)
        snapshot.remove()


def _check(job: StoredJob, names: Sequence[str]) -> None:
    if job.spec.kind not in ("cell", "function"):
        logs = call_on(job.id, "logs()")
        raise JobError(f"Job {job.id} is no cell or function, so it has no variables. Use {logs}")
    for name in names:
        if not name.isidentifier():
            raise OptionError(
                f'peek() takes the names of variables, as in peek("model"), and not {name!r}.'
            )


def _await_answer(job: StoredJob, snapshot: Snapshot) -> Result:
    began = time.monotonic()
    if not _await(job, snapshot, lambda has: has("step-0"), _HEARING_SECONDS):
        raise JobError(
            f"Job {job.id} has not answered in {_HEARING_SECONDS} s, and goes on. It may still be "
            f"loading, or be in compiled code that lets no thread run: see %jobs stack {job.id}."
        )
    _await(job, snapshot, lambda has: has(record_name(0)) or has("refusal-0"), float("inf"))
    if refusal := snapshot.records.read("refusal-0"):
        raise _error_for(job, refusal)

    def has_all_parts(has: Callable[[str], bool]) -> bool:
        ranks = range(job.spec.resources.ranks)
        return all(has(record_name(rank)) or has(f"refusal-{rank}") for rank in ranks)

    if snapshot.records.read(record_name(0)).get("rank", {}).get("shards"):
        _await(job, snapshot, has_all_parts, _PARTS_SECONDS + time.monotonic() - began)
    result = read_result(snapshot.records, inputs_of(job.spec))
    assert result
    return result


def _await(
    job: StoredJob,
    snapshot: Snapshot,
    is_met: Callable[[Callable[[str], bool]], bool],
    limit: float,
) -> bool:
    """`is_met` is given a test for a record. Raises if the attempt ends first."""
    began = asked_at = time.monotonic()
    has_ended = False
    while time.monotonic() < began + limit:
        present = {name.removesuffix(".json") for name in names_in(snapshot.path)}
        if is_met(present.__contains__):
            return True
        if has_ended:
            raise JobError(f"Job {job.id} stopped before it could answer. Its state: {job.state}.")
        has_ended = snapshot.attempt.end() is not None
        if time.monotonic() > asked_at + _STATUS_SECONDS:
            asked_at, has_ended = time.monotonic(), has_ended or job.state.is_final
        time.sleep(_REMOTE_TICK if nfs.is_remote(job.folder.home) else _TICK)
    return False


def _error_for(job: StoredJob, refusal: Refusal) -> Exception:
    if not (unknown := refusal.get("unknown")):
        return TransferError(f"Job {job.id} gave no copies, and goes on: {refusal['message']}.")
    known = [name for name in refusal.get("known", []) if not name.startswith("_")]
    listed = ", ".join(known[:_MOST_LISTED]) + (", ..." if len(known) > _MOST_LISTED else "")
    hint = suggest(unknown[0], known) or f" It has {listed or 'none'}."
    return OptionError(f"Job {job.id} has no variable {unknown[0]!r} so far.{hint}")


def _load(job: StoredJob, names: Sequence[str], snapshot: Snapshot, result: Result) -> Variables:
    blobs = snapshot.blobs_to_read(job.folder)
    with progress_bar(blobs, "Loading copies", result["size"]):
        if result["is_alone"]:
            private: dict[str, Any] = {"__name__": "__main__", "__builtins__": __builtins__}
            with apply(result, blobs, private, Originals()) as applied:
                values, lost = applied.values, applied.lost
        else:
            inputs = inputs_of(job.spec)
            values, lost = pull.copy_of_result(inputs, result, blobs, notebook.namespace())
    for name in names:
        why = lost.get(name) or lost.get(f"the changes to {name}")
        if why or name not in values:
            raise TransferError(
                f"Cannot copy {name!r} ({why or 'it was lost'}). Job {job.id} goes on: "
                "peek at other names."
            )
    for note in pull.lost_notes(lost):
        notebook.warn(note)
    return Variables({name: values[name] for name in names}, {})
