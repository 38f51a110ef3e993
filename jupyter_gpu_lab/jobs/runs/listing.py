"""All of a user's runs, or those of some notebooks, tags and dates."""

import datetime
import math
import os
import re
import time
from collections.abc import Callable
from fnmatch import fnmatchcase
from functools import cache
from pathlib import PurePath

from ...config import GpuLab
from ...debug import suppress
from ...errors import OptionError
from ...resources import parse_duration
from ...store.records import State
from ..options.tags import tags_in
from .index import all_runs
from .records import INITIAL, Run

_DAY = datetime.timedelta(days=1)
_LATER_THAN_A_YEAR = 10**8  # as seconds since 1970. `since=7` or `since=20260131` is a slip


def list_runs(
    settings: GpuLab,
    notebook: object = None,
    tag: object = None,
    since: object = None,
    until: object = None,
) -> list[Run]:
    """Newest job first. They are shared with later calls, so change none."""
    is_from = _notebook_filter(notebook)
    tags = {each.casefold() for each in tags_in(() if tag is None else tag)}
    first = -math.inf if since is None else _moment(since, "since")
    last = math.inf if until is None else _moment(until, "until")
    if first > last:
        raise OptionError("since is later than until. Swap them.")
    return [
        run
        for run in aligned(all_runs(settings))
        if first <= run["created"] < last and is_from(run["notebook"])
        if not tags or tags.issubset(map(str.casefold, run["tags"]))
    ]


def aligned(runs: list[Run]) -> list[Run]:
    """Keeps a run with no results from showing an earlier run's as its own.

    After a pull, `scores` holds one job's loss, and is sent to the next job, which is to replace
    it. Only the runs that completed can tell that `scores.loss` is such a result.
    """
    if all(run["state"] == State.COMPLETED for run in runs):
        return runs
    results = {item for run in runs for item in run["results"].items()}

    def renamed(run: Run) -> Run:
        left_over = {name for name, _ in results.intersection(run["inputs"].items())}
        left_over.difference_update(run["swept"])
        if not left_over:
            return run
        inputs = run["inputs"].items()
        return {**run, "inputs": {n + INITIAL if n in left_over else n: v for n, v in inputs}}

    return [run if run["state"] == State.COMPLETED else renamed(run) for run in runs]


def _notebook_filter(wanted: object) -> Callable[[str | None], bool]:
    """A name, with or without `.ipynb`, or the end of a path. It may be a pattern, or a list."""
    if wanted is None:
        return lambda path: True
    patterns = []
    for each in wanted if isinstance(wanted, list | tuple | set) else [wanted]:
        if not isinstance(each, str | os.PathLike) or not str(each).strip():
            raise OptionError(f'notebook takes a name, as in notebook="train", not {each!r}.')
        text = os.path.expanduser(str(each).strip())
        if text.startswith(("./", "../")):
            text = os.path.abspath(text)
        patterns.append(text.casefold().removesuffix(".ipynb"))

    @cache
    def matches(path: str | None) -> bool:
        parts = PurePath((path or "").casefold().removesuffix(".ipynb")).parts
        ends = [str(PurePath(*parts[start:])) for start in range(len(parts))]
        return any(end == each or fnmatchcase(end, each) for end in ends for each in patterns)

    return matches


def _moment(given: object, name: str) -> float:
    """Seconds since 1970. A day is the local one, and `until` takes in all of it."""
    value = _parsed(given.strip()) if isinstance(given, str) else given
    with suppress(ValueError, OverflowError):
        if isinstance(value, datetime.timedelta):
            return time.time() - abs(value.total_seconds())
        if isinstance(value, datetime.datetime):
            return datetime.datetime.timestamp(value)  # pandas' own takes a naive one for UTC
        if isinstance(value, datetime.date):
            day = value + _DAY if name == "until" else value
            return datetime.datetime.combine(day, datetime.time()).timestamp()
        if isinstance(value, int | float) and value > _LATER_THAN_A_YEAR:
            return value
    raise OptionError(
        f'{name}: {given!r} is not a date. Write "2026-01-31", "2026-01-31 14:00", "today", '
        'or an age such as "7d".'
    )


def _parsed(text: str) -> object:
    word, today = text.lower(), datetime.date.today()
    if word in ("today", "yesterday"):
        return today if word == "today" else today - _DAY
    tidy = re.sub(
        r"^(\d{4})[-/.](\d\d?)[-/.](\d\d?)", lambda m: f"{m[1]}-{m[2]:0>2}-{m[3]:0>2}", text
    )
    with suppress(ValueError):
        return datetime.date.fromisoformat(tidy)
    with suppress(ValueError):
        return datetime.datetime.fromisoformat(tidy.upper())
    if age := re.fullmatch(r"(\d+\.?\d*)\s*(w(?:eeks?)?|[dhms].*?)(\s+ago)?", word):
        with suppress(OptionError):
            is_weeks = age[2].startswith("w")
            seconds = (
                7 * parse_duration(f"{age[1]}d") if is_weeks else parse_duration(age[1] + age[2])
            )
            return datetime.timedelta(seconds=seconds)
    return None
