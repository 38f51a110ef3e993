"""The ways people write a course file's values: names, dates, days and times."""

import re
from collections.abc import Callable
from datetime import date, datetime, time
from functools import cache
from pathlib import PurePosixPath
from typing import Any
from zoneinfo import ZoneInfo, available_timezones

from ..errors import OptionError, suggest
from .course import DAYS
from .roster import user_name

NAME = re.compile(r"[A-Za-z0-9][\w.-]{0,63}", re.ASCII)

_zones = cache(available_timezones)


def parse_text(value: Any) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int) or not str(value).strip():
        raise OptionError("it needs some text, in quotes.")
    text = str(value).strip()
    if len(text) > 1000 or re.search(r"[\x00-\x1f\x7f]", text):
        raise OptionError("it must be one line, of at most 1,000 characters.")
    return text


def parse_name(value: Any) -> str:
    text = parse_text(value)
    if not NAME.fullmatch(text):
        raise OptionError(f"{text!r} is not a name: use letters, digits, . - and _.")
    return text


def parse_slurm_name(value: Any) -> str:
    """An account or a QOS, in lower case as Slurm stores them."""
    return parse_name(value).lower()


def _words(value: Any) -> list[str]:
    """From a list, or from text with commas."""
    items = value if isinstance(value, list) else re.split("[,;]", parse_text(value))
    return [parse_text(item) for item in items if item != ""]


def parse_domains(value: Any) -> tuple[str, ...]:
    return tuple(word.lower().lstrip("@") for word in _words(value))


def parse_users(value: Any) -> tuple[str, ...]:
    words = _words(value)
    for word in words:
        if not user_name(word).name:
            raise OptionError(f"{word!r} is not a user name.")
    if not words:
        raise OptionError("it needs at least one user name.")
    return tuple(dict.fromkeys(user_name(word).name for word in words))


def parse_zone(value: Any) -> ZoneInfo:
    zones = {zone.lower(): zone for zone in _zones()}
    key = parse_text(value).lower().replace(" ", "_")
    # CET and EST are in the database, but whether they follow summer time is a surprise.
    is_plain = "/" in key or key in ("utc", "gmt")
    if key not in zones or not is_plain:
        hint = suggest(key, [zone for zone in zones.values() if "/" in zone])
        raise OptionError(f"{value!r} is not a time zone like Europe/Berlin.{hint}")
    return ZoneInfo(zones[key])


def parse_date(value: Any) -> date:
    try:
        day = value if isinstance(value, date) else date.fromisoformat(parse_text(value))
    except ValueError:
        raise OptionError(f"{value!r} is not a date like 2026-10-31.") from None
    if not 1970 < day.year < 3000:
        raise OptionError(f"{day} is too far off: check the year.")
    return day.date() if isinstance(day, datetime) else day


def parse_day(value: Any) -> int:
    """The day of the week, where Monday is 0."""
    text = parse_text(value).lower().rstrip(".").removesuffix("s")
    for number, day in enumerate(DAYS):
        if len(text) > 1 and day.lower().startswith(text):
            return number
    raise OptionError(f"{value!r} is not a day like Monday or Mon. Give each day its own session.")


def parse_clock(value: Any) -> time:
    if isinstance(value, time):
        return value
    text = re.sub(r"\s|\.(?=m)|\.$", "", parse_text(value).lower())
    match = re.fullmatch(r"(\d\d?)(?:[:.h]([0-5]\d)(?::00)?)?([ap]m)?", text)
    if match and (match[2] or match[3]):  # a bare 2 could be either half of the day
        hour, minute, half = int(match[1]), int(match[2] or 0), match[3]
        if half and 1 <= hour <= 12:
            return time(hour % 12 + (12 if half == "pm" else 0), minute)
        if not half and (hour, minute) <= (24, 0):
            return time(hour % 24, minute)
    raise OptionError(f'{value!r} is not a time of day like "14:00" or "2pm".')


def with_unit(parse: Callable[[Any], int], example: str) -> Callable[[Any], int]:
    """`parse`, but refusing a bare number: Slurm would read `memory = 16` as 16 MiB."""

    def checked(value: Any) -> int:
        if parse_text(value).isdecimal() or not parse(value):
            raise OptionError(f'{value!r} needs a unit, and to be above 0, as in "{example}".')
        return parse(value)

    return checked


def parse_repository(value: Any) -> str:
    text = parse_text(value)
    if not re.match(r"(https?|ssh|git|file)://|/|\w[\w.-]*@[\w.-]+:", text):
        raise OptionError(f"{text!r} is neither a git address nor an absolute path.")
    return text


def parse_branch(value: Any) -> str:
    text = parse_text(value)
    if not re.fullmatch(r"\w[^\s~^:?*\[\\]*", text):
        raise OptionError(f"{text!r} is not a branch's name.")
    return text


def parse_relative_path(value: Any) -> str:
    path = PurePosixPath(parse_text(value).replace("\\", "/"))
    if path.is_absolute() or ".." in path.parts:
        raise OptionError(f"{value!r} must be a relative path, with no '..' in it.")
    return str(path)
