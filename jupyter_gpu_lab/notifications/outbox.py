"""A job's notifications, and the record of each try at sending one.

Nodes and servers may all try at once. So a try begins by making a file that only one of them can
make, `EVENT-URL-TRY`, and the next may begin only when that one has failed, or has been abandoned.
"""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple, TypedDict, get_args

from ..store import nfs
from ..store.files import (
    draft_for,
    is_first_to_make,
    make_folder,
    names_in,
    read_bytes,
    read_cache,
    touch,
    write_file,
    write_record,
)
from ..store.folder import JobFolder

Event = Literal["stuck", "idle", "limit", "end"]  # in the order in which they can happen
# A try is "handed" once a service has the whole message, and has not refused it.
Progress = Literal["sending", "handed", "sent", "failed"]

MAX_TRIES = 15  # with `Delivery.pause`, about a day
ABANDONED_SECONDS = 120  # longer than any sender lives
_FIRST_PAUSE = 5


class Message(TypedDict):
    title: str
    body: str
    kind: Literal["success", "warning", "failure"]  # Apprise's, which chooses a colour or an icon


class Delivery(NamedTuple):
    """One message for one URL, which has not been sent."""

    event: Event
    place: int  # the URL's, among the job's
    tries: int
    age: float  # seconds since the last try, or else since the message was posted
    is_in_flight: bool

    @property
    def is_given_up(self) -> bool:
        return self.tries >= MAX_TRIES and not self.is_in_flight

    @property
    def pause(self) -> float:
        """What the next try should wait. The first retry is the server's first try."""
        return 0 if self.tries < 2 else _FIRST_PAUSE * 2 ** (self.tries - 1)


@dataclass(frozen=True)
class Try:
    path: Path

    def progress(self) -> Progress:
        text = read_bytes(self.path).decode(errors="replace")
        return next((each for each in get_args(Progress) if each == text), "sending")

    def record(self, progress: Progress) -> None:
        write_file(self.path, [progress.encode()], sync=True)


def index_of(home: Path) -> Path:
    """The folder with the ids of the jobs that still have something to tell."""
    return home / "notify"


class Outbox:
    def __init__(self, folder: JobFolder) -> None:
        self.folder = folder
        self.path = folder.path / "notify"

    def open(self, urls: list[str]) -> None:
        """Before the job is queued. The URLs are stored nowhere else."""
        make_folder(self.path)
        write_record(self.path / "urls.json", {"urls": urls})
        make_folder(index_of(self.folder.home))
        touch(index_of(self.folder.home) / self.folder.id)

    def close(self) -> None:
        """Take the job off the index."""
        (index_of(self.folder.home) / self.folder.id).unlink(missing_ok=True)

    def close_if_done(self) -> None:
        if self.has("end") and all(each.is_given_up for each in self.unsent()):
            self.close()

    def urls(self) -> list[str]:
        return (read_cache(self.path / "urls.json") or {}).get("urls", [])

    def has(self, event: Event) -> bool:
        return nfs.exists(self._path_of(event))

    def post(self, event: Event, message: Message) -> bool:
        """False if the job has told of this event before."""
        path = self._path_of(event)
        draft = draft_for(path)
        write_record(draft, message)
        try:
            os.link(draft, path)  # which, unlike a rename, fails if the name is taken
        except FileExistsError:
            return False
        except OSError:  # no hard links here. It is still sent once, in either's words
            os.replace(draft, path)
        finally:
            draft.unlink(missing_ok=True)
        return True

    def message(self, event: Event) -> Message | None:
        return read_cache(self._path_of(event))

    def unsent(self) -> list[Delivery]:
        """Once the job has ended, its warnings are out of date, and are left out."""
        names = set(names_in(self.path))
        events = [each for each in get_args(Event) if self._path_of(each).name in names]
        if "end" in events:
            events = ["end"]
        places = range(len(self.urls()) if events else 0)
        found = [self._unsent(event, place, names) for event in events for place in places]
        return list(filter(None, found))

    def begin_try(self, delivery: Delivery) -> Try | None:
        """None if somebody else has begun this try."""
        path = self._try_path(delivery.event, delivery.place, delivery.tries)
        return Try(path) if is_first_to_make(path) else None

    def _unsent(self, event: Event, place: int, names: set[str]) -> Delivery | None:
        tries = sum(name.startswith(f"{event}-{place}-") for name in names)
        if not tries:
            return Delivery(event, place, 0, nfs.age_of(self._path_of(event)), False)
        last = Try(self._try_path(event, place, tries - 1))
        progress, age = last.progress(), nfs.age_of(last.path)
        is_in_flight = progress in ("sending", "handed") and age < ABANDONED_SECONDS
        if progress in ("sent", "handed") and not is_in_flight:
            return None
        return Delivery(event, place, tries, age, is_in_flight)

    def _path_of(self, event: Event) -> Path:
        return self.path / f"{event}.json"

    def _try_path(self, event: Event, place: int, number: int) -> Path:
        return self.path / f"{event}-{place}-{number}"
