"""Tells the other side how its jobs stand, and how their folders differ from its copies.

It keeps nothing that matters: each question lists what the other side has.
"""

import os
import re
import threading
import time
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ...config import load_settings
from ...debug import suppress
from ...errors import GpulabError, StoreError
from ...schedulers.ssh import listing
from ...schedulers.ssh.listing import Stamp
from ...schedulers.ssh.mirror import Answer, Change
from ...store import nfs, requests
from ...store.blobs import digest_of
from ...store.files import FILE_DELAY
from ...store.folder import Attempt, JobFolder
from ...store.records import State
from ...store.snapshots import Snapshot
from ..polling import Poll
from ..status import statuses
from ..verdict import Status
from .blobs import path_of
from .place import folder_of
from .serving import words_for
from .stopping import cancel_job
from .taking import may_yet_arrive, stamps_of, write_sent

_INLINE_BYTES = 2**21  # of files, in one job's answer
_SMALL_BLOB, _SMALL_BLOBS = 2**17, 2**19
_QUIET_SECONDS = 0.2  # news of a new job waits so long: a short one's end is then not held up by it
_STILL_SECONDS = 30  # after its own end record, other ranks may still write their last words
_GUESS_SECONDS = 600  # a verdict that the job did not record can be overturned by a late file
_CANCEL = re.compile(r"cancel(?:-(\d+))?")
_DIGEST = re.compile(rb"\b[0-9a-f]{32}\b")

Message = dict[str, Any]  # a `schedulers.ssh.mirror.Question`'s


class _Watch:
    """Paces the looks at one job, across questions."""

    def __init__(self, job_id: str) -> None:
        self.folder = folder_of(job_id)
        self.due = 0.0
        self._began = time.monotonic()
        self._poll: Poll | None = None
        self._statuses: list[Status] = []
        self._mark = ""
        self._quiet_until = self._began + _QUIET_SECONDS

    def answer(self, question: Message, afresh: bool) -> Answer | Message | None:
        """None if there is nothing new. A job's trouble is its own, and does not fail the rest."""
        started = time.monotonic()
        try:
            return self._answer(question, afresh)
        except (GpulabError, OSError) as error:
            return {"problem": words_for(error)}
        finally:
            now = time.monotonic()
            self.due = now + max(self._pause(now - self._began), min(10 * (now - started), 20))

    def _pause(self, waited: float) -> float:
        """Short at first, and after a request. On a file server everybody pays for each look."""
        if nfs.is_remote(self.folder.home):
            return min(0.1 + waited / 12, 2.5) + len(self._statuses) / 200
        return min(0.005 + waited / 100, 0.5) + len(self._statuses) / 1000

    def _answer(self, question: Message, afresh: bool) -> Answer | None:
        folder = self.folder
        try:
            nfs.afresh(os.stat, folder.path / "job.json")
        except FileNotFoundError:
            return _on_absent(folder, question)
        known = dict(question["known"])
        taken = _accept(folder, question, known)
        has_news = bool(question["sent"] or question["removed"])
        self._poll = self._poll or Poll(folder, folder.spec.tasks)
        # The statuses first: whatever a task wrote before it ended is then in the listing.
        # Another mark than ours may be from another session, and newer than what we have read.
        is_other = question["mark"] not in (None, self._mark)
        if self._poll.is_due() or afresh or is_other:
            before = self._statuses
            self._statuses = list(statuses(folder, folder.spec.tasks, load_settings()).values())
            if has_news or [each.state for each in before] != [it.state for it in self._statuses]:
                self._began = time.monotonic()
        files = listing.list_files(folder.path)
        answer = _blank_answer(question, self._statuses, is_there=True)
        answer["taken"], self._mark = taken, answer["mark"]
        has_ended = all(status.state.is_final for status in self._statuses)
        if not (afresh or has_ended) and time.monotonic() < self._quiet_until:
            return None
        if "packed.zip" in files and not has_ended:  # it has only just, and its records are moving
            return answer if has_news else None
        is_whole = _add_changes(folder, answer, self._without_early_ends(files), known, question)
        if not is_whole:
            answer.pop("statuses", None)
            answer["mark"] = question["mark"]
        answer["removed"] = sorted(known.keys() - files.keys())
        answer["is_settled"] = has_ended and is_whole and self._is_still(files)
        is_new = answer["changed"] or answer["removed"] or "statuses" in answer
        return answer if is_new or has_news or answer["is_settled"] else None

    def _without_early_ends(self, files: dict[str, Stamp]) -> dict[str, Stamp]:
        """An end record waits for the status that follows from it, and so for all other files."""
        early = {
            f"tasks/{task}/{attempt}/end.json"
            for task, status in enumerate(self._statuses)
            if not status.state.is_final
            for attempt in (status.attempt, status.attempt + 1)
        }
        return {name: stamp for name, stamp in files.items() if name not in early}

    def _is_still(self, files: dict[str, Stamp]) -> bool:
        newest = max((name for name in files if files[name][1]), key=lambda n: files[n][1])
        is_sure = all(status.ended for status in self._statuses)
        return nfs.age_of(self.folder.path / newest) > (
            _STILL_SECONDS if is_sure else _GUESS_SECONDS
        )


def _blank_answer(question: Message, each: list[Status], is_there: bool) -> Answer:
    fields = [{key: value for key, value in asdict(it).items() if value} for it in each]
    mark = digest_of([repr(fields).encode()])
    answer = Answer(
        mark=mark, is_settled=False, is_there=is_there, taken={}, changed={}, removed=[], blobs={}
    )
    if mark != question["mark"]:
        answer["statuses"] = fields
    return answer


def _on_absent(folder: JobFolder, question: Message) -> Answer | None:
    """Nothing is deleted from the copy, which may be all that is left of the job."""
    if question["was_there"]:
        os.listdir(folder.path.parent)  # raises if its file system is away, or a ticket has expired
        status = Status(State.CANCELLED, "Its folder on the host has been deleted.")
    elif may_yet_arrive(folder):
        status = Status(State.PENDING, "The host is taking it.")
    else:
        status = Status(State.CANCELLED, "Its submit was cut short, and it never ran. Rerun it.")
    answer = _blank_answer(question, [status] * question["tasks"], is_there=False)
    answer["is_settled"] = status.state.is_final and not question["was_there"]
    return answer if "statuses" in answer else None


def _accept(folder: JobFolder, question: Message, known: dict[str, Any]) -> dict[str, Stamp]:
    """Write and delete what the other side has. Where both have changed a file, ours stands."""
    present, written = stamps_of(folder, question["sent"]), []
    for name, data in sorted(question["sent"].items(), key=lambda item: "request-" in item[0]):
        if cancel := _CANCEL.fullmatch(name):
            with suppress(GpulabError):  # it is marked, and will stop itself
                cancel_job(folder, int(cancel[1]) if cancel[1] else None)
        elif name.endswith("/") or present.get(name) == known.get(name):
            write_sent(folder, name, data)
        elif name not in present or (folder.path / name).read_bytes() != data:
            known[name] = None
            continue
        written.append(name)
    for name in filter(listing.is_mirrored, question["removed"]):
        _withdraw(folder, folder.path / name)
    taken = stamps_of(folder, written)
    known |= dict.fromkeys(written) | taken
    return taken


def _withdraw(folder: JobFolder, path: Path) -> None:
    """A peek's answer goes with its request, since its asker can delete only the copy."""
    if requests.names_among([path.name], "peek"):
        attempt = Attempt(path.parent, folder.pack)
        if request := requests.read(attempt, path.stem):
            Snapshot.answering(attempt, request).remove()
    path.unlink(missing_ok=True)


def _add_changes(
    folder: JobFolder, answer: Answer, files: dict[str, Stamp], known: Message, question: Message
) -> bool:
    """False if a file went as it was being read. End records then wait for the next answer."""
    room, is_whole, most = _INLINE_BYTES, True, question["most_bytes"]
    for name in sorted(files, key=listing.is_end_record):
        stamp, had = files[name], known.get(name)
        if (had and had[:3] == stamp) or (listing.is_end_record(name) and not is_whole):
            continue
        if stamp == listing.FOLDER:
            answer["changed"][name] = Change(stamp=stamp)
        elif most is None or stamp[0] <= most or listing.is_always_wanted(name):
            try:
                answer["changed"][name] = change = _change_of(folder, name, had, room)
            except FileNotFoundError:
                is_whole = False
                continue
            room -= len(change.get("data", b""))
            if name.endswith("/result.json"):
                _add_small_blobs(answer["blobs"], change.get("data", b""))
    return is_whole


def _change_of(folder: JobFolder, name: str, had: Stamp | None, room: int) -> Change:
    """Of a file that has only grown, only what is new."""
    path = folder.path / name
    with path.open("rb") as file:
        size, modified, inode = listing.stamp_of(os.fstat(file.fileno()))
        age, offset = nfs.age_of(path), 0
        is_same_file = had and had[2] == inode and had[0] < size
        if had and is_same_file and listing.tail_checksum(file, had[0]) == had[3]:
            offset = had[0]
        change = Change(stamp=[], age=min(age, time.time()), offset=offset)
        if size - offset <= room:
            data = os.pread(file.fileno(), size - offset, offset)
            if name.endswith(".jsonl") and age < FILE_DELAY:
                data = data.partition(b"\0")[0]  # on NFS a file can grow before its data arrives
            change["data"], size = data, offset + len(data)
        change["stamp"] = [size, modified, inode, listing.tail_checksum(file, size)]
    return change


def _add_small_blobs(blobs: dict[str, bytes], result: bytes) -> None:
    """So that a small result is pulled with no further round trip."""
    room = _SMALL_BLOBS - sum(map(len, blobs.values()))
    for digest in map(bytes.decode, _DIGEST.findall(result)):
        with suppress(OSError):
            if digest not in blobs and path_of(digest).stat().st_size <= min(room, _SMALL_BLOB):
                blobs[digest] = path_of(digest).read_bytes()
                room -= len(blobs[digest])


_watches: dict[str, _Watch] = {}
_looking = threading.Lock()
_newer_look = threading.Event()  # set for the look that is open, by the one that replaces it
_replacing = threading.Lock()


def look(questions: dict[str, Message], seconds: float) -> dict[str, Any]:
    """The answers for the jobs that have changed, as soon as one has, or none after `seconds`."""
    global _newer_look, _watches
    with _replacing:
        earlier, _newer_look = _newer_look, threading.Event()
        is_replaced = _newer_look
    earlier.set()
    deadline = time.monotonic() + seconds
    with _looking:
        _watches = watches = {name: _watches.get(name) or _Watch(name) for name in questions}
        while True:
            due = [name for name in watches if not seconds or time.monotonic() >= watches[name].due]
            answers = {name: watches[name].answer(questions[name], not seconds) for name in due}
            if any(answers.values()) or time.monotonic() >= deadline:
                return {name: answer for name, answer in answers.items() if answer}
            wake_at = min([deadline, *(watch.due for watch in watches.values())])
            if is_replaced.wait(max(wake_at - time.monotonic(), 0)):
                return {}


def look_at(job_id: str, question: Message) -> Answer | Message | None:
    """At once, and beside any look that is open."""
    return _Watch(job_id).answer(question, afresh=True)


def read(job_id: str, name: str, inode: int, start: int, offset: int, size: int) -> bytes:
    """A chunk of a change that was too large for an answer."""
    with (folder_of(job_id).path / name).open("rb") as file:
        if os.fstat(file.fileno()).st_ino != inode:
            raise StoreError(f"{name} was replaced as it was copied. It will be copied again.")
        return os.pread(file.fileno(), size, start + offset)
