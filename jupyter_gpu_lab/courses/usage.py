"""GPU-hours by student and period, from Slurm's accounting."""

import re
from collections import defaultdict
from collections.abc import Iterator
from datetime import date, datetime, time, timedelta
from typing import NamedTuple

from .course import Course


class Usage(NamedTuple):
    user: str
    role: str
    period: str
    jobs: int
    gpu_hours: float
    shard_hours: float


def midnight(course: Course, day: date) -> float:
    return datetime.combine(day, time(), course.timezone).timestamp()


def sacct_for(course: Course, since: float, until: float) -> list[str]:
    start, end = (f"{datetime.fromtimestamp(each):%Y-%m-%dT%H:%M:%S}" for each in (since, until))
    return [
        *("sacct", "-nPX", "--allusers", "--duplicates", f"--accounts={course.account}"),
        *(f"--starttime={start}", f"--endtime={end}", "--format=User,Start,End,AllocTRES"),
    ]


def _count(allocated: str, kind: str) -> int:
    """Slurm lists GPUs in all, by type, or both."""
    counts = re.findall(rf"gres/{kind}(:[^=,]+)?=(\d+)", allocated)
    in_all = [int(count) for of_type, count in counts if not of_type]
    return in_all[0] if in_all else sum(int(count) for _, count in counts)


def _pieces(course: Course, start: float, end: float, by: str) -> Iterator[tuple[str, float]]:
    """A job's hours in each period that it ran in."""
    while start < end:
        day = datetime.fromtimestamp(start, course.timezone).date()
        stop = min(end, midnight(course, day + timedelta(1)))
        labels = {"day": f"{day}", "week": f"{day:%G-W%V}", "month": f"{day:%Y-%m}"}
        yield labels.get(by, "total"), (stop - start) / 3600
        start = stop


def tally(course: Course, sacct: str, since: float, until: float, by: str) -> list[Usage]:
    """Every student has a row, and so has anyone else who used the account."""
    jobs: dict[tuple[str, str], set[int]] = defaultdict(set)
    hours: dict[tuple[str, str, str], float] = defaultdict(float)
    for number, line in enumerate(sacct.splitlines()):
        user, start, end, allocated = (line.split("|") + [""] * 3)[:4]
        if start.isdecimal() and allocated:  # else it never ran
            last = min(float(end), until) if end.isdecimal() else until
            for period, spent in _pieces(course, max(float(start), since), last, by):
                jobs[user, period].add(number)
                for kind in ("gpu", "shard"):
                    hours[user, period, kind] += spent * _count(allocated, kind)
    for student in set(course.students) - {user for user, _ in jobs}:
        jobs[student, "total" if by == "total" else ""] = set()
    roles = dict.fromkeys(course.students, "student")
    roles |= dict.fromkeys(course.instructors, "instructor")
    return [
        Usage(
            user=user,
            role=roles.get(user, "other"),
            period=period,
            jobs=len(jobs[user, period]),
            gpu_hours=hours[user, period, "gpu"],
            shard_hours=hours[user, period, "shard"],
        )
        for user, period in sorted(jobs)
    ]
