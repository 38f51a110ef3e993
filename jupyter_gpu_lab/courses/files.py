"""Reads course files. Every complaint names its line."""

import re
import tomllib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

from ..errors import OptionError
from ..text import read_prose
from ..validation import Invalid, Missing, Place, validate
from .course import Course, Limits, Materials, Session
from .roster import Roster, read_roster
from .schema import CourseFile, MaterialsTable, plain_key
from .values import NAME

FORMAT = 1


class BrokenCourse(OptionError):
    """A fault in a course's files. `known` is what can still be told of the course, if anything."""

    def __init__(self, message: str, known: Course | None = None) -> None:
        super().__init__(message)
        self.known = known


@dataclass(frozen=True)
class _Lines:
    """The line on which each key of a file stands."""

    path: Path
    numbers: dict[Place, int]

    def where(self, *place: str | int) -> str:
        """A key that has no line of its own gets its table's."""
        while place and place not in self.numbers:
            place = place[:-1]
        return f"{self.path}, line {self.numbers.get(place, 1)}"

    def error(self, place: Place, message: str) -> OptionError:
        return OptionError(f"{self.where(*place)}: {message}")


def read_course(path: Path, skip_bad_rows: bool = False) -> Course:
    """The file's name, without `.toml`, is the course's."""
    text = read_prose(path).replace("\xa0", " ")
    data = _parse_toml(path, text)
    if not NAME.fullmatch(path.stem):
        raise OptionError(f"{path} cannot name a course: use letters, digits, . - and _.")
    lines = _Lines(path, _line_numbers(text))
    _check_version(data, lines)
    try:
        file = validate(CourseFile, data)
    except Missing as error:
        message = f"{error.key} is missing. Add a line: {error.key} = ..."
        raise lines.error(error.place, message) from None
    except Invalid as error:
        raise lines.error(error.place, str(error)) from None
    _check_times(file, lines)
    course = _without_students(file, lines)
    try:
        roster = _read_roster(file, path.parent, skip_bad_rows)
    except OptionError as error:
        raise BrokenCourse(f"{lines.where('roster')}: {error}", course) from None
    students = tuple(name for name in roster.students if name not in file.instructors)
    return replace(course, students=students, remarks=roster.remarks, bad_rows=roster.bad_rows)


def _without_students(file: CourseFile, lines: _Lines) -> Course:
    places = {key: lines.where(key) for key in CourseFile.model_fields}
    places |= {key: lines.where("materials", key) for key in MaterialsTable.model_fields}
    return Course(
        name=lines.path.stem.lower(),
        title=file.title or lines.path.stem,
        instructors=file.instructors,
        students=(),
        account=file.account,
        qos=file.qos,
        profile=file.profile,
        image=file.image,
        timezone=file.timezone or ZoneInfo("UTC"),
        starts=file.starts,
        ends=file.ends,
        sessions=tuple(Session(**dict(table)) for table in file.sessions),
        materials=Materials(**dict(file.materials)) if file.materials else None,
        limits=Limits(**dict(file.limits)) if file.limits else Limits(),
        lines=places,
    )


def _parse_toml(path: Path, text: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        # Before Python 3.14, the message is the only place where tomllib gives the line.
        cause, _, position = str(error).partition(" (at ")
        line = re.match(r"line (\d+)", position)
        number = int(line[1]) if line else text.rstrip().count("\n") + 1
        raise OptionError(
            f"{path}, line {number}: {cause}. The file is TOML: "
            'write key = "text", with straight quotes.'
        ) from None


def _line_numbers(text: str) -> dict[Place, int]:
    """tomllib keeps no positions, so the headings and keys are looked for line by line."""
    numbers: dict[Place, int] = {}
    table: Place = ()
    sessions = 0  # the only list of tables
    for number, line in enumerate(text.split("\n"), 1):
        if heading := re.match(r"\s*(\[\[?)\s*([\w -]+)\]", line):
            table = (plain_key(heading[2]),)
            numbers.setdefault(table, number)
            if heading[1] == "[[" or table == ("sessions",):
                table += (sessions,)
                numbers.setdefault(table, number)
                sessions += 1
        elif pair := re.match(r"""\s*["']?([\w. -]+?)["']?\s*=""", line):
            numbers.setdefault((*table, *plain_key(pair[1]).split(".")), number)
    return numbers


def _check_version(data: dict[str, Any], lines: _Lines) -> None:
    """Comes first, since a newer file may have keys that would be taken for slips."""
    for key, value in data.items():
        version = str(value).strip() if plain_key(key) == "version" else ""
        if version.isdecimal() and int(version) > FORMAT:
            raise lines.error(
                ("version",),
                f"it is version {version}, and this jupyter-gpu-lab reads up to {FORMAT}. "
                "Upgrade it.",
            )


def _check_times(file: CourseFile, lines: _Lines) -> None:
    """The rules that join several keys."""
    reservations = set()
    for number, session in enumerate(file.sessions):
        # Past midnight is fine; 11:00 to 1:00 means one in the afternoon.
        if session.end <= session.start and session.end.hour + 24 - session.start.hour > 12:
            message = "the session ends before it starts. Use a 24-hour clock."
            raise lines.error(("sessions", number, "end"), message)
        if session.reservation and session.reservation in reservations:
            message = "each session needs a reservation of its own."
            raise lines.error(("sessions", number, "reservation"), message)
        reservations.add(session.reservation)
    if file.sessions and not file.timezone:
        message = 'sessions need a time zone. Add timezone = "Europe/Berlin" above.'
        raise lines.error(("sessions",), message)
    if file.starts and file.ends and file.ends < file.starts:
        raise lines.error(("ends",), "the course ends before it starts.")


def _read_roster(file: CourseFile, folder: Path, skip_bad_rows: bool) -> Roster:
    path = folder / file.roster
    # The hub reads it with its own rights, and shows instructors what it finds.
    if not path.resolve().is_relative_to(folder.resolve()):
        raise OptionError("the roster must be in the course file's folder, or below it.")
    return read_roster(path, file.roster_column, file.email_domains, skip_bad_rows)
