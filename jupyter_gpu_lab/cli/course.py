"""`gpulab course`."""

import io
import json
import pwd
import re
import shlex
import sys
import time
from argparse import Namespace
from datetime import UTC, datetime, timedelta
from decimal import ROUND_HALF_UP, Decimal
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..config import load_settings
from ..errors import OptionError, SchedulerError
from ..resources import count_of
from ..schedulers.slurm import commands as slurm
from ..schedulers.slurm.errors import NothingChanged
from ..views.tables import table_text

if TYPE_CHECKING:
    from ..courses.course import Course
    from ..courses.setup import Existing

_NAMES_SHOWN = 10


def add_commands(commands: Any) -> None:
    parser = commands.add_parser("course", help="check, share, set up and account for a course")
    actions = parser.add_subparsers(metavar="ACTION", required=True)

    def action(name: str, run: Any, text: str) -> Any:
        added = actions.add_parser(name, help=text, description=text)
        added.add_argument("file", type=Path, help="the course file")
        added.set_defaults(run=run)
        return added

    check = action("check", _check, "validate a course file and its roster")
    check.add_argument("--json", action="store_true", help="the class, and the remarks")
    check.add_argument("--offline", action="store_true", help="do not look up users, or ask Slurm")
    link = action("link", _link, "print the students' link")
    link.add_argument("--hub", required=True, metavar="URL", help="the hub's public address")
    link.add_argument("--instructor", action="store_true", help="the instructor's page instead")
    setup = action("setup", _setup, "print the Slurm commands that set the course up")
    setup.add_argument("--apply", action="store_true", help="run them, as a Slurm administrator")
    usage = action("usage", _usage, "report GPU-hours by student")
    usage.add_argument("--since", metavar="DATE", help="default: the course's start, or a year ago")
    usage.add_argument("--until", metavar="DATE", help="the last day counted; default: today")
    periods = ("total", "day", "week", "month")
    usage.add_argument("--by", type=str.lower, choices=periods, default="total")
    usage.add_argument("--rate", help="the price of one GPU-hour, such as 0.80")
    formats = usage.add_mutually_exclusive_group()
    for flag in ("--csv", "--json"):
        formats.add_argument(flag, action="store_true")


def _read(arguments: Namespace) -> "Course":
    from ..courses.files import read_course

    if isinstance(sys.stdout, io.TextIOWrapper):  # a title need not fit the terminal's encoding
        sys.stdout.reconfigure(errors="replace")
    return read_course(arguments.file.expanduser())


def _ask(argv: list[str]) -> str:
    return slurm.run(argv, load_settings().slurm_timeout)


def _existing(course: "Course") -> "Existing":
    from ..courses.setup import Existing
    from ..schedulers.slurm import rights

    cluster = rights.parse_config(_ask(rights.CONFIG)).get("ClusterName")
    show = ["sacctmgr", "-nP", "show"]
    where = [f"account={course.account}", f"cluster={cluster}"]
    rows = _ask([*show, "association", *where, "format=Account,User"]).split()
    return Existing(
        has_account=bool(rows),
        has_qos=course.qos in _ask([*show, "qos", "format=Name"]).split(),
        members={row.partition("|")[2] for row in rows} - {""},
        reservations=rights.parse_records(_ask(rights.RESERVATIONS), "ReservationName"),
    )


def _some(names: list[str]) -> str:
    more = len(names) - _NAMES_SHOWN
    return ", ".join(names[:_NAMES_SHOWN]) + (f" and {more:,} more" if more > 0 else "")


def _strangers(course: "Course") -> list[str]:
    def is_known(name: str) -> bool:
        try:
            return bool(pwd.getpwnam(name))
        except KeyError:
            return False

    return [name for name in (*course.instructors, *course.students) if not is_known(name)]


def _cluster_remarks(course: "Course") -> list[str]:
    """What would stop a student although the file is sound."""
    remarks = []
    if strangers := _strangers(course):
        remarks.append(f"This machine has no user named {_some(strangers)}.")
    try:
        existing = _existing(course)
    except SchedulerError as error:
        return [*remarks, f"Slurm's accounts were not checked. {error}"]
    everyone = {*course.instructors, *course.students} - set(strangers)
    outside = sorted(everyone - set(existing.members))
    reservations = [each.reservation for each in course.sessions if each.reservation]
    lacking = [
        f"the account {course.account}" if not existing.has_account else "",
        f"the QOS {course.qos}" if course.qos and not existing.has_qos else "",
        f"{_some(outside)} in {course.account}" if outside and existing.has_account else "",
        *(f"the reservation {name}" for name in reservations if name not in existing.reservations),
    ]
    if any(lacking):
        listed = "; ".join(filter(None, lacking))
        remarks.append(f"Slurm does not have {listed}. See `gpulab course setup`.")
    return remarks


def _check(arguments: Namespace) -> None:
    course = _read(arguments)
    remarks = [*course.remarks, *([] if arguments.offline else _cluster_remarks(course))]
    sessions = [f"{each} {course.timezone.key}" for each in course.sessions]
    if arguments.json:
        keys = ("name", "title", "instructors", "students", "account", "qos", "profile", "image")
        record = {key: getattr(course, key) for key in keys}
        print(json.dumps(record | {"sessions": sessions, "remarks": remarks}, indent=1))
        return
    print(f"{course.title}, taught by {', '.join(course.instructors)}")
    print(f"{count_of(len(course.students), 'student')}: {_some(list(course.students))}")
    print(f"Account {course.account}" + (f", QOS {course.qos}" if course.qos else ""))
    for line in [*sessions, *(f"Warning: {remark}" for remark in remarks)]:
        print(line)


def _link(arguments: Namespace) -> None:
    hub = arguments.hub.strip()
    match = re.fullmatch(r"(https?://)?([\w\[][^\s?#]*?)(/hub(/\w*)?)?/*", hub, re.I)
    if not match:
        raise OptionError(f"--hub: {hub!r} is not an address like https://hub.example.org.")
    page = "/class" if arguments.instructor else ""
    print(f"{match[1] or 'https://'}{match[2]}/hub/course/{_read(arguments).name}{page}")


def _setup(arguments: Namespace) -> None:
    from dataclasses import replace

    from ..courses.setup import Existing, plan

    course, notes = _read(arguments), []
    try:
        existing = _existing(course)
    except SchedulerError as error:
        if arguments.apply:
            raise
        existing = Existing()
        notes.append(f"Slurm was not asked what it has already. {error}")
    else:
        if strangers := _strangers(course):  # sacctmgr would record them, to no effect
            notes.append(f"Left out, as this machine has no such users: {_some(strangers)}.")
            course = replace(
                course,
                students=tuple(name for name in course.students if name not in strangers),
                instructors=tuple(name for name in course.instructors if name not in strangers),
            )
    commands, remarks = plan(course, existing, datetime.now(UTC))
    for argv in commands:
        print(shlex.join(argv), flush=True)
        if arguments.apply:
            _apply(argv)
    notes += remarks + ([] if arguments.apply else ["Nothing was changed. --apply runs these."])
    for note in notes:
        print(f"# {' '.join(note.split())}")


def _apply(argv: list[str]) -> None:
    try:
        _ask(argv)
    except NothingChanged:
        return  # an earlier run has done it
    except SchedulerError as error:
        raise SchedulerError(
            f"{error} The commands above it were applied. Mend the cause and run this again."
        ) from None


def _parse_rate(text: str) -> Decimal:
    # A comma is taken only before one or two digits: 1,200 could be either of two prices.
    pattern = r"[$€£]?\s*(\d{1,9}(?:\.\d{1,9}|,\d\d?)?|\.\d{1,9})\s*[$€£]?"
    match = re.fullmatch(pattern, text.strip(), re.ASCII)
    if not match:
        raise OptionError(f"--rate: {text!r} is not a price like 0.80.")
    return Decimal(match[1].replace(",", "."))


def _usage(arguments: Namespace) -> None:
    from ..courses.usage import csv_text, midnight, sacct_for, tally
    from ..courses.values import parse_date

    course = _read(arguments)
    rate = None if arguments.rate is None else _parse_rate(arguments.rate)
    today = datetime.now(course.timezone).date()
    last = parse_date(arguments.until) if arguments.until else today
    first = parse_date(arguments.since or min(course.starts or last - timedelta(365), last))
    if first > min(last, today):
        raise OptionError(f"--since, {first}, is after the last day counted, {min(last, today)}.")
    since, until = midnight(course, first), min(midnight(course, last + timedelta(1)), time.time())
    used = tally(course, _ask(sacct_for(course, since, until)), since, until, arguments.by)
    records = [each._asdict() for each in used]
    if rate is not None:
        for record in records:
            cost = rate * Decimal(f"{record['gpu_hours']:.9f}")
            record["cost"] = float(cost.quantize(Decimal("0.01"), ROUND_HALF_UP))
    if arguments.json:
        print(json.dumps(records, indent=1))
        return
    titles = {"user": "User", "role": "Role", "period": "Period", "jobs": "Jobs"}
    amounts = {"gpu_hours": "GPU-hours"}
    if any(each.shard_hours for each in used):
        amounts["shard_hours"] = "Shard-hours"
    if rate is not None:
        amounts["cost"] = "Cost"
    rows = [[*(str(r[k]) for k in titles), *(f"{r[k]:.2f}" for k in amounts)] for r in records]
    if arguments.csv:
        print(csv_text([[*titles, *amounts], *rows]), end="")
        return
    rows.append(["Total", "", "", "", *(f"{sum(r[k] for r in records):.2f}" for k in amounts)])
    print(f"{course.title}, {first} to {last} ({course.timezone.key})")
    print(table_text([*titles.values(), *amounts.values()], rows))
