"""A course, as its file describes it."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import date, datetime, time, timedelta
from itertools import count
from typing import NamedTuple
from urllib.parse import quote, urlencode
from zoneinfo import ZoneInfo

DAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")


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
    lines: dict[str, str] = field(default_factory=dict, compare=False)  # where each key is

    def admits(self, user: str) -> bool:
        return user.lower() in self.instructors or user.lower() in self.students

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
