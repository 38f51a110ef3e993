"""A course, as its file describes it."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from datetime import date, datetime, time, timedelta
from itertools import count
from typing import NamedTuple
from urllib.parse import quote, urlencode
from zoneinfo import ZoneInfo

from ..resources import first_few

DAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_NAMES_SHOWN = 10


def some_of(names: Sequence[str]) -> str:
    """The first few, and how many more there are."""
    return first_few(names, _NAMES_SHOWN)


@dataclass(frozen=True)
class Session:
    """A weekly class, by the clock on the course's wall."""

    day: int
    start: time
    end: time
    reservation: str | None = None
    nodes: int | None = None
    partition: str | None = None

    def __str__(self) -> str:
        return f"{DAYS[self.day]} {self.start:%H:%M}–{self.end:%H:%M}"


class Meeting(NamedTuple):
    start: datetime
    end: datetime
    session: Session


@dataclass(frozen=True)
class Materials:
    repository: str
    branch: str | None = None
    notebook: str = ""

    @property
    def is_local(self) -> bool:
        return self.repository.startswith(("/", "file://"))


@dataclass(frozen=True)
class Limits:
    """For each student. Memory is in mebibytes, and time in seconds."""

    gpus: int | None = None
    shards: int | None = None
    cpus: int | None = None
    memory: int | None = None
    time: int | None = None
    jobs: int | None = None
    gpu_hours: int | None = None

    def given(self) -> dict[str, int]:
        return {name: most for name, most in asdict(self).items() if most is not None}

    def of_qos(self) -> dict[str, int]:
        """Those that a QOS holds, as it holds them: time is in whole minutes."""
        limits = {name: most for name, most in self.given().items() if name != "gpu_hours"}
        return limits | ({"time": math.ceil(self.time / 60) * 60} if self.time else {})

    def used_up_by(self, server: Mapping[str, int | None]) -> str:
        """A warning if a student's server, with these amounts, leaves their jobs no room."""
        taken = {name: server.get(name) for name in ("gpus", "shards", "cpus", "memory")}
        taken["jobs"] = 1
        names = [name for name, most in self.given().items() if 0 < most <= (taken.get(name) or 0)]
        if not names:
            return ""
        which = "jobs on a GPU" if set(names) <= {"gpus", "shards"} else "jobs"
        remedy = "raise it" if "jobs" in names else "raise it or use a smaller profile"
        return (
            f"A student's server takes all of the limit on {' and '.join(names)}, so their {which} "
            f"wait until it stops. If they submit any, {remedy}."
        )


@dataclass(frozen=True)
class Course:
    name: str
    title: str
    instructors: tuple[str, ...]
    students: tuple[str, ...]
    account: str
    qos: str | None = None
    profile: str | None = None
    image: str | None = None
    timezone: ZoneInfo = ZoneInfo("UTC")
    starts: date | None = None
    ends: date | None = None
    sessions: tuple[Session, ...] = ()
    materials: Materials | None = None
    limits: Limits = Limits()
    remarks: tuple[str, ...] = ()
    bad_rows: tuple[str, ...] = ()  # what is wrong with each row of the roster that was skipped
    lines: dict[str, str] = field(default_factory=dict, compare=False)  # where each key is

    def admits(self, user: str) -> bool:
        return user.lower() in self.instructors or user.lower() in self.students

    def without(self, users: Collection[str]) -> "Course":
        return replace(
            self,
            instructors=tuple(name for name in self.instructors if name not in users),
            students=tuple(name for name in self.students if name not in users),
        )

    def closed(self, now: datetime) -> str | None:
        """Why students cannot join today."""
        today = now.astimezone(self.timezone).date()
        if self.starts and today < self.starts:
            return f"{self.title} begins on {self.starts}."
        if self.ends and today > self.ends:
            return f"{self.title} ended on {self.ends}."
        return None

    def meetings(self, session: Session, now: datetime) -> Iterator[Meeting]:
        """Those that have not ended. A session that ends before it starts runs past midnight."""
        yesterday = now.astimezone(self.timezone).date() - timedelta(days=1)
        first = max(yesterday, self.starts or date.min)
        first += timedelta((session.day - first.weekday()) % 7)
        for day in (first + timedelta(weeks=n) for n in count()):
            if self.ends and day > self.ends:
                return
            last = day + timedelta(days=1) if session.end <= session.start else day
            end = datetime.combine(last, session.end, self.timezone)
            if end > now:
                yield Meeting(datetime.combine(day, session.start, self.timezone), end, session)

    def next_meeting(self, now: datetime) -> Meeting | None:
        """It may have begun."""
        nearest = filter(None, (next(self.meetings(each, now), None) for each in self.sessions))
        return min(nearest, key=lambda meeting: meeting.start, default=None)

    @property
    def landing(self) -> str:
        """Where a student goes, relative to their server: nbgitpuller, and then the notebook."""
        materials = self.materials
        if not materials:
            return "lab"
        query = {
            "repo": materials.repository,
            "branch": materials.branch,
            "targetpath": self.name,
            "urlpath": quote(f"lab/tree/{self.name}/{materials.notebook}"),
        }
        return "git-pull?" + urlencode({key: value for key, value in query.items() if value})
