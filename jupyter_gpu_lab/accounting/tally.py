"""Adds holdings up by user, account, type of GPU and period."""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from zoneinfo import ZoneInfo

from .records import Holding

GROUPS = ("user", "account", "type")
PERIODS = {"day": "%Y-%m-%d", "week": "%G-W%V", "month": "%Y-%m", "year": "%Y"}
TOTAL = "total"  # the one period of a report that is not split


@dataclass(frozen=True)
class Span:
    """Whole days in a time zone. None is this machine's."""

    first: date
    last: date
    zone: ZoneInfo | None = None
    now: float = field(default_factory=time.time)

    @property
    def since(self) -> float:
        return self.midnight(self.first)

    @property
    def until(self) -> float:
        return min(self.midnight(self.last + timedelta(1)), self.now)

    def midnight(self, day: date) -> float:
        return datetime(day.year, day.month, day.day, tzinfo=self.zone).timestamp()

    def day_of(self, moment: float) -> date:
        return datetime.fromtimestamp(moment, self.zone).date()

    def periods(self, period: str) -> list[str]:
        """The names of all that it touches, up to today."""
        count = (min(self.last, self.day_of(self.now)) - self.first).days + 1
        names = (_name(self.first + timedelta(number), period) for number in range(count))
        return list(dict.fromkeys(names))

    def pieces(self, start: float, end: float, period: str) -> Iterator[tuple[str, float]]:
        """The seconds on each day, with the name of its period. A day may have 23 hours, or 25."""
        day = self.day_of(start)
        while True:
            stop = min(end, self.midnight(day + timedelta(1)))
            yield _name(day, period), stop - start
            if stop >= end:
                return
            start, day = stop, day + timedelta(1)

    def __str__(self) -> str:
        zone = self.zone.key if self.zone else "/".join(dict.fromkeys(time.tzname))
        return f"{self.first} to {self.last} ({zone})"


def _name(day: date, period: str) -> str:
    return TOTAL if period == TOTAL else day.strftime(PERIODS[period])


@dataclass
class Use:
    """The times are in seconds."""

    jobs: set[str] = field(default_factory=set)
    gpus: dict[str, float] = field(default_factory=lambda: defaultdict(float))  # by type
    shards: float = 0
    cpus: float = 0

    def add(self, holding: Holding, seconds: float) -> None:
        self.jobs.add(holding.job)
        for kind, count in holding.gpus.items():
            self.gpus[kind] += count * seconds
        self.shards += holding.shards * seconds
        self.cpus += holding.cpus * seconds


def _by_type(holding: Holding) -> Iterator[tuple[str, Holding]]:
    """A job on several types of GPU has its CPUs with the first, so that they count once."""
    if not holding.gpus:
        yield "shard" if holding.shards else "no GPU", holding
    for kind, count in holding.gpus.items():
        yield kind or "unrecorded", holding._replace(gpus={kind: count})
        holding = holding._replace(cpus=0, shards=0)


def _share_running(holding: Holding, end: float) -> float:
    """Slurm charges nothing for a suspended job. sacct tells for how long it was, but not when."""
    length = end - holding.start
    return max(1 - holding.suspended / length, 0) if length > 0 else 1


def tally(
    holdings: Iterable[Holding], span: Span, groups: Sequence[str], period: str
) -> dict[tuple[str, ...], Use]:
    """A key has a value for each of the groups, and then the period."""
    uses: dict[tuple[str, ...], Use] = defaultdict(Use)
    since, until = span.since, span.until
    for holding in holdings:
        end = max(span.now if holding.end is None else holding.end, holding.start)
        if holding.start >= until or (holding.start < since and end <= since):
            continue
        share = _share_running(holding, end)
        pieces = list(span.pieces(max(holding.start, since), min(end, until), period))
        for kind, part in _by_type(holding) if "type" in groups else [("", holding)]:
            values = {"user": holding.user, "account": holding.account, "type": kind}
            key = [values[group] for group in groups]
            for name, seconds in pieces:
                uses[*key, name].add(part, seconds * share)
    return dict(uses)
