"""Reads course files. Every complaint names its line."""

import re
import tomllib
from collections.abc import Callable, Collection, Mapping
from datetime import date, datetime, time
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any, NoReturn
from zoneinfo import ZoneInfo, available_timezones

from ..errors import OptionError, suggest
from ..resources import parse_count, parse_duration, parse_memory
from ..text import read_text
from .course import DAYS, Course, Limits, Materials, Session
from .roster import read_roster, user_name

FORMAT = 1
MAX_SESSIONS = 100
NAME = r"[A-Za-z0-9][\w.-]{0,63}"

_Parsers = Mapping[str, Callable[[Any], Any]]
_zones = cache(available_timezones)


def _text(value: Any) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int) or not str(value).strip():
        raise OptionError("it needs some text, in quotes.")
    if len(text := str(value).strip()) > 1000 or re.search(r"[\x00-\x1f\x7f]", text):
        raise OptionError("it must be one line, of at most 1,000 characters.")
    return text


def _name(value: Any) -> str:
    if not re.fullmatch(NAME, text := _text(value), re.ASCII):
        raise OptionError(f"{text!r} is not a name: use letters, digits, . - and _.")
    return text


def _words(value: Any) -> list[str]:
    items = value if isinstance(value, list) else re.split("[,;]", _text(value))
    return [_text(item) for item in items if item != ""]


def _users(value: Any) -> tuple[str, ...]:
    for word in (words := _words(value)):
        if not user_name(word)[0]:
            raise OptionError(f"{word!r} is not a user name.")
    if not words:
        raise OptionError("it needs at least one user name.")
    return tuple(dict.fromkeys(user_name(word)[0] for word in words))


def _zone(value: Any) -> ZoneInfo:
    zones = {zone.lower(): zone for zone in _zones()}
    # CET and EST are in the database, but whether they follow summer time is a surprise.
    if (key := _text(value).lower().replace(" ", "_")) not in zones or (
        "/" not in key and key not in ("utc", "gmt")
    ):
        hint = suggest(key, [zone for zone in zones.values() if "/" in zone])
        raise OptionError(f"{value!r} is not a time zone like Europe/Berlin.{hint}")
    return ZoneInfo(zones[key])


def parse_date(value: Any) -> date:
    try:
        day = value if isinstance(value, date) else date.fromisoformat(_text(value))
    except ValueError:
        raise OptionError(f"{value!r} is not a date like 2026-10-31.") from None
    if not 1970 < day.year < 3000:
        raise OptionError(f"{day} is too far off: check the year.")
    return day.date() if isinstance(day, datetime) else day


def _day(value: Any) -> int:
    text = _text(value).lower().rstrip(".").removesuffix("s")
    for number, day in enumerate(DAYS):
        if len(text) > 1 and day.lower().startswith(text):
            return number
    raise OptionError(f"{value!r} is not a day like Monday or Mon. Give each day its own session.")


def _clock(value: Any) -> time:
    if isinstance(value, time):
        return value
    text = re.sub(r"\s|\.(?=m)|\.$", "", _text(value).lower())
    match = re.fullmatch(r"(\d\d?)(?:[:.h]([0-5]\d)(?::00)?)?([ap]m)?", text)
    if match and (match[2] or match[3]):
        hour, minute = int(match[1]), int(match[2] or 0)
        if match[3] and 1 <= hour <= 12:
            return time(hour % 12 + 12 * (match[3] == "pm"), minute)
        if not match[3] and (hour, minute) <= (24, 0):
            return time(hour % 24, minute)
    raise OptionError(f'{value!r} is not a time of day like "14:00" or "2pm".')


def _with_unit(parse: Callable[[Any], int], example: str) -> Callable[[Any], int]:
    def checked(value: Any) -> int:
        if _text(value).isdecimal() or not parse(value):
            raise OptionError(f'{value!r} needs a unit, and to be above 0, as in "{example}".')
        return parse(value)

    return checked


def _repository(value: Any) -> str:
    if not re.match(r"(https?|ssh|git|file)://|/|\w[\w.-]*@[\w.-]+:", text := _text(value)):
        raise OptionError(f"{text!r} is neither a git address nor an absolute path.")
    return text


def _branch(value: Any) -> str:
    if not re.fullmatch(r"\w[^\s~^:?*\[\\]*", text := _text(value)):
        raise OptionError(f"{text!r} is not a branch's name.")
    return text


def _inside(value: Any) -> str:
    path = PurePosixPath(_text(value).replace("\\", "/"))
    if path.is_absolute() or ".." in path.parts:
        raise OptionError(f"{value!r} must be a relative path, with no '..' in it.")
    return str(path)


def _as_is(value: Any) -> Any:
    return value


_COURSE: _Parsers = {
    "version": parse_count,
    "title": _text,
    "instructors": _users,
    "roster": _inside,
    "roster_column": _text,
    "email_domains": lambda value: [word.lower().lstrip("@") for word in _words(value)],
    "profile": _text,
    "image": _text,
    "account": lambda value: _name(value).lower(),  # as Slurm stores them
    "qos": lambda value: _name(value).lower(),
    "timezone": _zone,
    "starts": parse_date,
    "ends": parse_date,
    **dict.fromkeys(("materials", "limits", "sessions"), _as_is),
}
_MATERIALS: _Parsers = {"repository": _repository, "branch": _branch, "notebook": _inside}
_LIMITS: _Parsers = {
    **dict.fromkeys(("gpus", "shards"), lambda value: parse_count(value, least=0)),
    **dict.fromkeys(("cpus", "jobs", "gpu_hours"), parse_count),
    "memory": _with_unit(parse_memory, "16G"),
    "time": _with_unit(parse_duration, "4h"),
}
_SESSION: _Parsers = {
    "day": _day,
    "start": _clock,
    "end": _clock,
    "reservation": _name,
    "nodes": parse_count,
    "partition": _name,
}


def _key(text: str) -> str:
    key = re.sub(r"[\s-]+", "_", text.strip().lower())
    return {"time_zone": "timezone", "session": "sessions", "repo": "repository"}.get(key, key)


class _Reader:
    def __init__(self, path: Path) -> None:
        self.path, text = path, read_text(path, lenient=True).replace("\xa0", " ")
        try:
            self.data = tomllib.loads(text)
        except (ValueError, RecursionError) as error:
            line = re.search(r"at line (\d+)", str(error))
            number = int(line[1]) if line else text.rstrip().count("\n") + 1
            raise OptionError(
                f"{path}, line {number}: {str(error).partition(' (at ')[0]}. The file is TOML: "
                'write key = "text", with straight quotes.'
            ) from None
        # tomllib keeps no positions.
        self.lines: dict[str, int] = {}
        table, sessions = "", 0
        for number, row in enumerate(text.split("\n"), 1):
            if header := re.match(r"\s*(\[\[?)\s*([\w -]+)\]", row):
                table = _key(header[2]) + (f".{sessions}" if header[1] == "[[" else "")
                sessions += header[1] == "[["
                self.lines.setdefault(_key(header[2]), number)
                self.lines.setdefault(table, number)
            elif pair := re.match(r"""\s*["']?([\w. -]+?)["']?\s*=""", row):
                self.lines.setdefault(f"{table}.{_key(pair[1])}".lstrip("."), number)

    def where(self, key: str) -> str:
        while key and key not in self.lines:
            key = key.rpartition(".")[0]
        return f"{self.path}, line {self.lines.get(key, 1)}"

    def fail(self, key: str, message: str) -> NoReturn:
        raise OptionError(f"{self.where(key)}: {message}") from None

    def table(self, name: str, data: Any, parsers: _Parsers, needs: Collection[str] = ()) -> dict:
        if not isinstance(data, dict):
            self.fail(name, f"{name.partition('.')[0]} must be a table with keys of its own.")
        values = {}
        for given, value in data.items():
            place = f"{name}.{(key := _key(given))}".lstrip(".")
            if key not in parsers:
                moved = " Move it above the first [table]." if key in _COURSE else ""
                self.fail(place, f"there is no key {given!r} here.{moved or suggest(key, parsers)}")
            if key in values:
                self.fail(place, f"{key} is given twice.")
            try:
                if value != "":  # left blank
                    values[key] = parsers[key](value)
            except OptionError as error:
                self.fail(place, f"{key}: {error}")
        for key in needs:
            if key not in values:
                self.fail(name, f"{key} is missing. Add a line: {key} = ...")
        return values

    def sessions(self, given: Any) -> tuple[Session, ...]:
        tables = given if isinstance(given, list) else [given]
        if len(tables) > MAX_SESSIONS:
            self.fail("sessions", f"a course can have at most {MAX_SESSIONS} weekly sessions.")
        sessions: list[Session] = []
        for number, table in enumerate(tables):
            name = f"sessions.{number}"
            new = Session(**self.table(name, table, _SESSION, ("day", "start", "end")))
            # Past midnight is fine; 11:00 to 1:00 means one in the afternoon.
            if new.end <= new.start and new.end.hour + 24 - new.start.hour > 12:
                self.fail(f"{name}.end", "the session ends before it starts. Use a 24-hour clock.")
            if new.reservation and new.reservation in [each.reservation for each in sessions]:
                self.fail(f"{name}.reservation", "each session needs a reservation of its own.")
            sessions.append(new)
        return tuple(sessions)


def read_course(path: Path) -> Course:
    """The file's name, without `.toml`, is the course's."""
    reader = _Reader(path)
    if not re.fullmatch(NAME, path.stem, re.ASCII):
        raise OptionError(f"{path} cannot name a course: use letters, digits, . - and _.")
    version = str(next((v for k, v in reader.data.items() if _key(k) == "version"), ""))
    if version.strip().isdecimal() and int(version) > FORMAT:
        reader.fail(
            "version",
            f"it is version {version}, and this jupyter-gpu-lab reads up to {FORMAT}. Upgrade it.",
        )
    values = reader.table("", reader.data, _COURSE, ("instructors", "roster", "account"))
    values.pop("version", None)
    values["sessions"] = reader.sessions(values.get("sessions", []))
    values["limits"] = Limits(**reader.table("limits", values.get("limits", {}), _LIMITS))
    if "materials" in values:
        given = reader.table("materials", values["materials"], _MATERIALS, ["repository"])
        values["materials"] = Materials(**given)
    if values["sessions"] and "timezone" not in values:
        reader.fail("sessions", 'sessions need a time zone. Add timezone = "Europe/Berlin" above.')
    if values.get("ends", date.max) < values.get("starts", date.min):
        reader.fail("ends", "the course ends before it starts.")
    # The hub reads it with its own rights, and shows instructors what it finds.
    listed = path.parent / values.pop("roster")
    if not listed.resolve().is_relative_to(path.parent.resolve()):
        reader.fail("roster", "the roster must be in the course file's folder, or below it.")
    try:
        roster = read_roster(
            listed, values.pop("roster_column", None), values.pop("email_domains", ())
        )
    except OptionError as error:
        reader.fail("roster", str(error))
    return Course(
        name=path.stem.lower(),
        title=values.pop("title", path.stem),
        students=tuple(name for name in roster.students if name not in values["instructors"]),
        remarks=roster.remarks,
        lines={key: reader.where(key) for key in _COURSE},
        **values,
    )
