"""The files by which a notebook and its live workers talk. Nothing here loads a pickle.

The workers are a job of the kind `live`, in an allocation. The kernel appends its requests to one
log, which gives every rank the same order. A rank appends its reply to its own outputs, after all
that the request printed. `store.bell` only tells the other side when to look.
"""

import json
import os
from pathlib import Path
from typing import Any, Literal, NotRequired, TypedDict

from ..debug import suppress
from ..errors import GpulabError
from . import nfs, requests
from .files import make_folder, names_in, open_private, read_cache, write_record
from .folder import Attempt, JobFolder
from .outputs import Output
from .records import ErrorRecord

Activity = Literal["starting", "idle", "busy", "storing", "ended"]

_REPLY = "gpulab_reply"


class LiveRequest(TypedDict):
    """A `ping` asks whether the rank is free, and a `question` is about its variables."""

    id: str
    kind: Literal["cell", "question", "ping", "interrupt"]
    source: NotRequired[str]
    place: NotRequired[Any]  # the cell's `Place` in the notebook
    variables: NotRequired[dict[str, Any]]  # what is sent with a cell, or the question
    cwd: NotRequired[str]
    environment: NotRequired[dict[str, str | None]]  # the changes; None removes
    joins_group: NotRequired[bool]  # the cell needs torchrun's variables, even on one rank
    at_once: NotRequired[bool]  # for an interrupt: at any line


class Reply(TypedDict):
    """`refused`: it was not run, for the reason in `message`."""

    id: str
    outcome: Literal["done", "raised", "busy", "refused"]
    variables: NotRequired[dict[str, Any]]
    error: NotRequired[ErrorRecord]
    is_echo: NotRequired[bool]  # the error is what a rank suffers when another fails
    was_interrupted: NotRequired[bool]  # which the cell may have caught
    message: NotRequired[str]


def as_output(reply: Reply) -> Output:
    """An update of a display that does not exist, so that logs and cards show nothing for it."""
    return {
        "output_type": "update_display_data",
        "data": {},
        "metadata": {_REPLY: reply},
        "transient": {"display_id": _REPLY},
    }


def reply_in(output: Output) -> Reply | None:
    return output.get("metadata", {}).get(_REPLY)


def attempt_of(workers: JobFolder) -> Attempt:
    return workers.task(0).attempt(0)


def _log_of(workers: JobFolder) -> Path:
    return workers.path / "requests.jsonl"


class RequestWriter:
    """It keeps the log open. Or an NFS server would lend it to a reader, and be slow to recall."""

    def __init__(self, workers: JobFolder) -> None:
        self._file = open(open_private(_log_of(workers), os.O_WRONLY | os.O_APPEND), "ab")  # noqa: SIM115

    def write(self, request: LiveRequest) -> None:
        """The first line end closes whatever a kernel that was killed left half written."""
        # NFS sends a file's data, and reports a full quota, when any descriptor of it is closed.
        with open(os.dup(self._file.fileno()), "ab") as file:
            file.write(f"\n{json.dumps(request)}\n".encode())

    def close(self) -> None:
        with suppress(OSError):
            self._file.close()


class RequestReader:
    def __init__(self, workers: JobFolder) -> None:
        self._path, self._offset = _log_of(workers), 0

    def read(self) -> list[LiveRequest]:
        """Those that have come since the last call."""
        data = b""
        with suppress(OSError):
            data = nfs.afresh(self._read_rest, self._path)
        data = data.partition(b"\0")[0]  # on NFS a file can grow before its data arrives
        whole = data[: data.rfind(b"\n") + 1]
        self._offset += len(whole)
        found = []
        for line in filter(None, whole.split(b"\n")):
            with suppress(ValueError):
                found.append(json.loads(line))
        return found

    def _read_rest(self, path: Path) -> bytes:
        with open(path, "rb") as file:
            file.seek(self._offset)
            return file.read()


def ready_record(rank: int) -> str:
    """Written once the rank takes requests. It holds the address of its bell."""
    return f"ready-{rank}"


def busy_mark(rank: int) -> str:
    """There while a request has been running for more than a moment."""
    return f"busy-{rank}"


def is_ending(names: list[str]) -> bool:
    """Whether a listing of the attempt's folder shows that the workers take no more cells."""
    return any(name.startswith(("end", "request-keep-", "warned", "stopping")) for name in names)


def activity_of(workers: JobFolder) -> Activity:
    """By the folder alone, so workers that were killed with no record may seem to live."""
    names = names_in(attempt_of(workers).path)
    if "end.json" in names or {"cancel", "ended"} & set(names_in(workers.path)):
        return "ended"
    if is_ending(names):
        return "storing"
    ranks = range(workers.spec.resources.ranks)
    if not all(f"{ready_record(rank)}.json" in names for rank in ranks):
        return "starting"
    return "busy" if any(busy_mark(rank) in names for rank in ranks) else "idle"


def is_busy(workers: JobFolder) -> bool:
    return activity_of(workers) == "busy"


def ask_to_store(workers: JobFolder, reason: str, patience: float = requests.GRACE_SECONDS) -> None:
    """They interrupt any cell, store their variables, and end. `reason` follows "because"."""
    request = requests.Request("keep", "last", reason=reason, patience=patience)
    requests.send(attempt_of(workers), request)


def is_asked_to_store(workers: JobFolder) -> bool:
    names = names_in(attempt_of(workers).path)
    return "warned" in names or bool(requests.names_among(names, "keep"))


def why_stored(workers: JobFolder) -> str:
    with suppress(GpulabError):
        if request := requests.read(attempt_of(workers), "request-keep-last"):
            return request.reason
    return "their allocation was about to end"


# Under the home, `live/ALLOCATION.json` names each allocation's newest workers.


def _index(home: Path) -> Path:
    return home / "live"


def list_workers(workers: JobFolder, options: dict[str, Any]) -> None:
    """`options` are those that chose their software."""
    make_folder(_index(workers.home))
    path = _index(workers.home) / f"{workers.spec.allocation}.json"
    write_record(path, {"id": workers.id, "options": options})


def _entry_of(allocation: JobFolder) -> dict[str, Any]:
    return read_cache(_index(allocation.home) / f"{allocation.id}.json") or {}


def workers_of(allocation: JobFolder) -> JobFolder | None:
    """Its newest, even if they have ended."""
    job_id = _entry_of(allocation).get("id")
    if job_id and nfs.exists(allocation.sibling(job_id).path / "job.json"):
        return allocation.sibling(job_id)
    return None


def options_of(allocation: JobFolder) -> dict[str, Any]:
    return _entry_of(allocation).get("options", {})


def allocations_with_workers(home: Path) -> list[JobFolder]:
    """Newest first. Those that have been deleted are dropped from the index."""
    found = []
    for name in sorted(names_in(_index(home)), reverse=True):
        allocation = JobFolder(home / "jobs" / name.removesuffix(".json"))
        if nfs.exists(allocation.path / "job.json"):
            found.append(allocation)
        else:
            with suppress(OSError):
                (_index(home) / name).unlink()
    return found
