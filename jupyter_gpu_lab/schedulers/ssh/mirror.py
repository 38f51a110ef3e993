"""This machine's copy of a job's folder: what to ask the host, and how to apply its answer.

A kernel and a server may both keep one copy in step. Each applies an answer under a lock, and only
if the copy is still the one that it asked about. The host alone judges how a job stands.
"""

import fcntl
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, NotRequired, TypedDict

from ...debug import suppress
from ...errors import StoreError
from ...store.blobs import digest_of
from ...store.files import make_folder, open_private, read_cache, touch, write_file, write_record
from ...store.folder import JobFolder
from ...store.records import State
from . import listing
from .listing import Stamp
from .parts import Part

FORMAT = 1
_LARGEST_SENT = 2**22
_SAME_CLOCK_SECONDS = 3
_DAY = 86400
_MISSING_DAYS = 30  # for which a folder that has gone from the host is looked for again


class Change(TypedDict):
    """A file or folder that is new or different on the host."""

    stamp: Stamp
    age: NotRequired[float]  # by the clock of the host's file server
    offset: NotRequired[int]  # up to which our copy is good
    data: NotRequired[bytes]  # from there on. If it is left out, it is too large for an answer


class Answer(TypedDict):
    statuses: NotRequired[list[dict[str, Any]]]  # each task's `jobs.verdict.Status`, if changed
    mark: str  # their digest
    is_settled: bool  # it has ended, and its files have been still for a while
    is_there: bool
    problem: NotRequired[str]  # why there is no answer. It then has nothing else
    taken: dict[str, Stamp]  # the files that we sent, as they are there
    changed: dict[str, Change]
    removed: list[str]
    blobs: dict[str, bytes]  # the small ones that a new result names


class Entry(TypedDict):
    """One file, as it was on each side when it was last in step."""

    far: Stamp | None
    here: Stamp
    is_ours: bool  # it was made here, so that deleting a file here deletes it there


@dataclass(frozen=True)
class Question:
    version: str
    here: dict[str, Stamp]
    message: dict[str, Any]

    @property
    def has_news(self) -> bool:
        return bool(self.message["sent"] or self.message["removed"])


class Mirror:
    def __init__(self, folder: JobFolder) -> None:
        self.folder = folder
        self._own = folder.path / ".mirror"
        self.offered = self._own / "offered"  # a mark: the host may have queued the job

    def _read(self, name: str) -> dict[str, Any]:
        return _read_record(self._own / f"{name}.json")

    def _write(self, name: str, record: dict[str, Any]) -> None:
        write_record(self._own / f"{name}.json", record | {"format": FORMAT})

    @contextmanager
    def _locked(self, name: str = "lock", how: int = fcntl.LOCK_EX) -> Iterator[None]:
        self._own.mkdir(mode=0o700, exist_ok=True)  # which fails if the job has been deleted
        with open(open_private(self._own / name, os.O_RDWR), "rb") as lock:
            fcntl.flock(lock, how)
            try:
                yield
            finally:
                fcntl.flock(lock, fcntl.LOCK_UN)  # a forked child may have the file open too

    @contextmanager
    def sending(self) -> Iterator[None]:
        """Held by the submit, from before the job has a spec until the host has queued it."""
        with self._locked("sending"):
            yield

    def is_being_sent(self) -> bool:
        with suppress(BlockingIOError), self._locked("sending", fcntl.LOCK_SH | fcntl.LOCK_NB):
            return False
        return True

    def state(self) -> dict[str, Any]:
        """What the host last said. It waits for an answer that is being applied."""
        state = _read_state(self._own / "state.json")
        if not state.get("is_settled"):
            with suppress(OSError), self._locked(how=fcntl.LOCK_SH):
                state = _read_state(self._own / "state.json")
        days = 1 if state.get("is_there") else _MISSING_DAYS
        is_old = time.time() > state.get("ended", float("inf")) + days * _DAY
        return state | {"is_settled": True} if is_old else state

    def files_to_submit(self) -> dict[str, bytes]:
        """Claims are sent with their blobs, and the tasks that a rerun keeps are copied there."""
        spec = self.folder.spec
        kept = [f"tasks/{task}/" for task in set(spec.tasks) - set(spec.queued_tasks)]
        left_out = ("refs/", *kept)
        names = [n for n in listing.list_files(self.folder.path) if not n.startswith(left_out)]
        return {name: self._content(name) for name in names}

    def _content(self, name: str) -> bytes:
        return b"" if name.endswith("/") else (self.folder.path / name).read_bytes()

    def note_queued(self, taken: dict[str, Stamp]) -> None:
        entries = {
            name: Entry(far=taken.get(name), here=stamp, is_ours=name in taken)
            for name, stamp in listing.list_files(self.folder.path).items()
            if name in taken or name.startswith(("tasks/", "refs/"))
        }
        statuses = [{"state": State.PENDING}] * len(self.folder.spec.tasks)
        with self._locked():
            self._write("files", {"version": os.urandom(6).hex(), "entries": entries})
            self._write("state", {"statuses": statuses, "is_there": True, "was_there": True})

    def question(self, most_bytes: int | None = listing.LARGEST) -> Question:
        with self._locked(how=fcntl.LOCK_SH):
            files, state = self._read("files"), self._read("state")
            here = listing.list_files(self.folder.path)
            entries: dict[str, Entry] = files.get("entries", {})
            sent, is_there = {}, state.get("is_there", False)
            for name, stamp in here.items():
                if is_there and _goes_up(name, stamp, entries.get(name)):
                    with suppress(FileNotFoundError):
                        sent[name] = self._content(name)
        known = {
            name: entry["far"] if name in sent or here.get(name) == entry["here"] else None
            for name, entry in entries.items()
        }
        gone = entries.keys() - here.keys() if is_there else ()
        message = {
            "known": known,
            "sent": sent,
            "removed": [name for name in gone if entries[name]["is_ours"] and name[-1] != "/"],
            "mark": state.get("mark"),
            "tasks": len(self.folder.spec.tasks),
            "was_there": state.get("was_there", False),
            "most_bytes": most_bytes,
        }
        return Question(files.get("version", ""), here, message)

    def has_changed_since(self, question: Question) -> bool:
        return listing.list_files(self.folder.path) != question.here

    def part_for(self, name: str, change: Change) -> Part:
        """Where a change that is too large for an answer is gathered first."""
        key = repr((name, change["stamp"][2], change["offset"])).encode()
        return Part(self._own / f"{digest_of([key])}.part")

    def apply(self, question: Question, answer: Answer, clock_offset: float) -> bool:
        """False if another process has brought the copy up to date meanwhile."""
        with self._locked():
            files = self._read("files")
            if files.get("version", "") != question.version:
                return False
            entries: dict[str, Entry] = files.get("entries", {})
            for digest, data in answer["blobs"].items():
                self.folder.blobs().put([data], digest if digest_of([data]) == digest else None)
            for name in question.message["sent"] if answer["is_there"] else ():
                far = answer["taken"].get(name)
                entries[name] = Entry(far=far, here=question.here[name], is_ours=bool(far))
            changed = answer["changed"]
            for name in sorted(filter(listing.is_mirrored, changed), key=_order_of_writing):
                is_ours = name in entries and entries[name]["is_ours"]
                here = self._store(name, changed[name])
                entries[name] = Entry(far=changed[name]["stamp"], here=here, is_ours=is_ours)
            for name in sorted(entries.keys() & answer["removed"], reverse=True):
                del entries[name]
                self._remove(name)
            self._write("files", {"version": os.urandom(6).hex(), "entries": entries})
            self._note_state(answer, clock_offset)
            os.utime(self.folder.path)  # by which readers tell that what they remember is old
        return True

    def _store(self, name: str, change: Change) -> Stamp:
        path = self.folder.path / name
        make_folder(path if name.endswith("/") else path.parent)
        if "offset" not in change:  # a folder, or a claim
            if not name.endswith("/"):
                touch(path)
            return listing.FOLDER
        part = self.part_for(name, change)
        if change["offset"]:
            Part(path).write(change["offset"], change.get("data") or _added(part, change))
        elif "data" in change:
            write_file(path, [change["data"]])
        else:
            os.truncate(part.path, change["stamp"][0])
            os.replace(part.path, path)
        with path.open("rb") as file:
            if listing.tail_checksum(file, change["stamp"][0]) != change["stamp"][3]:
                path.unlink()
                raise StoreError(f"{path} changed as it was copied. It will be copied again.")
        modified = time.time() - max(change["age"], 0)  # so that ages are right by our clock
        os.utime(path, (modified, modified))
        return listing.stamp_of(path.stat())

    def _remove(self, name: str) -> None:
        path = self.folder.path / name
        with suppress(OSError):
            if not name.endswith("/"):
                path.unlink()
            elif listing.is_in_snapshots(name):  # with the blobs that were fetched into it
                shutil.rmtree(path)
            else:
                path.rmdir()

    def _note_state(self, answer: Answer, clock_offset: float) -> None:
        state = self._read("state")
        if "statuses" not in answer and answer["is_settled"] == state.get("is_settled"):
            return
        if abs(clock_offset - state.get("clock_offset", 0)) > _SAME_CLOCK_SECONDS:
            state["clock_offset"] = clock_offset
        state["statuses"] = answer.get("statuses") or state["statuses"]
        state |= {"mark": answer["mark"], "is_settled": answer["is_settled"]}
        state["is_there"] = answer["is_there"]
        state["was_there"] = answer["is_there"] or state.get("was_there", False)
        ended = state.pop("ended", time.time())
        if all(State(each["state"]).is_final for each in state["statuses"]):
            state["ended"] = ended
        self._write("state", state)


def _read_record(path: Path) -> dict[str, Any]:
    record = read_cache(path) or {}
    if record.get("format", FORMAT) > FORMAT:
        raise StoreError(f"{path} is from a newer release. Upgrade jupyter-gpu-lab.")
    return record


def _read_state(path: Path) -> dict[str, Any]:
    """Remembered, since a sweep's tasks are asked about one by one. It must not be changed."""
    with suppress(FileNotFoundError):
        status = path.stat()
        return _remembered(path, status.st_ino, status.st_size, status.st_mtime_ns)
    return {}


@lru_cache(64)
def _remembered(path: Path, *_version: int) -> dict[str, Any]:
    return _read_record(path)


def _added(part: Part, change: Change) -> bytes:
    if "data" in change:
        return change["data"]
    with part.path.open("rb") as file:
        part.path.unlink()
        return file.read(change["stamp"][0] - change["offset"])


def _goes_up(name: str, stamp: Stamp, entry: Entry | None) -> bool:
    """Whether a reader here has written it, as it does a request, a mark or a note."""
    if entry and entry["here"] == stamp:
        return False
    if stamp[0] > _LARGEST_SENT or name.startswith("refs/") or name in ("packed.zip", "dropped"):
        return False
    return entry is None or entry["is_ours"] or name.endswith(".json")


def _order_of_writing(name: str) -> tuple[bool, str]:
    """A reader that sees an end record expects all the rest."""
    return listing.is_end_record(name) or name == "packed.zip", name
