"""`gpulab course`."""

import io
import json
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
from ..debug import suppress
from ..errors import OptionError, SchedulerError
from ..resources import count_of
from ..schedulers.slurm import commands as slurm
from ..schedulers.slurm.errors import NoAnswer, NothingChanged, Unreachable
from ..views.tables import table_text
from . import grade

if TYPE_CHECKING:
    from ..courses.course import Course


def add_commands(commands: Any) -> None:
    parser = commands.add_parser("course", help="check, set up, grade and account for a course")
    actions = parser.add_subparsers(metavar="ACTION", required=True)

    def action(name: str, run: Any, text: str) -> Any:
        added = actions.add_parser(name, help=text, description=text)
        added.add_argument("file", type=Path, help="the course file")
        added.set_defaults(run=run)
        return added

    check = action("check", _check, "validate a course file, its roster and its materials")
    check.add_argument("--json", action="store_true", help="the class, and the remarks")
    check.add_argument("--offline", action="store_true", help="skip users, Slurm and git servers")
    link = action("link", _link, "print the students' link")
    link.add_argument("--hub", required=True, metavar="URL", help="the hub's public address")
    link.add_argument("--instructor", action="store_true", help="the instructor's page instead")
    setup = action("setup", _setup, "print the Slurm commands that set the course up")
    setup.add_argument("--apply", action="store_true", help="run them, as a Slurm administrator")
    grade.add_arguments(action("grade", _grade, "grade an nbgrader assignment, in contained jobs"))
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


def _check(arguments: Namespace) -> None:
    from ..courses.course import some_of
    from ..courses.review import review_cluster, review_file, review_materials

    course = _read(arguments)
    remarks, fault = review_file(course), None
    if not arguments.offline:
        remarks += review_cluster(course, load_settings().slurm_timeout)
    try:
        remarks += review_materials(course, arguments.offline)
    except OptionError as error:
        fault = error
    sessions = [f"{each} {course.timezone.key}" for each in course.sessions]
    if arguments.json:
        keys = ("name", "title", "instructors", "students", "account", "qos", "profile", "image")
        record = {key: getattr(course, key) for key in keys}
        remarks += [str(fault)] if fault else []
        print(json.dumps(record | {"sessions": sessions, "remarks": remarks}, indent=1))
    else:
        print(f"{course.title}, taught by {', '.join(course.instructors)}")
        print(f"{count_of(len(course.students), 'student')}: {some_of(course.students)}")
        print(f"Account {course.account}" + (f", QOS {course.qos}" if course.qos else ""))
        for line in [*sessions, *(f"Warning: {remark}" for remark in remarks)]:
            print(line)
    if fault:
        sys.stdout.flush()
        raise fault


def _link(arguments: Namespace) -> None:
    hub = arguments.hub.strip()
    match = re.fullmatch(r"(https?://)?([\w\[][^\s?#]*?)(/hub(/\w*)?)?/*", hub, re.I)
    if not match:
        raise OptionError(f"--hub: {hub!r} is not an address like https://hub.example.org.")
    page = "/class" if arguments.instructor else ""
    print(f"{match[1] or 'https://'}{match[2]}/hub/course/{_read(arguments).name}{page}")


def _setup(arguments: Namespace) -> None:
    from ..courses.course import some_of
    from ..courses.existing import Existing, overridden, read_existing
    from ..courses.policy import caveats, read_policy, unenforced, unrecorded, without_qos
    from ..courses.review import strangers_in
    from ..courses.setup import plan

    course, timeout = _read(arguments), load_settings().slurm_timeout
    policy, existing, notes = None, Existing(), []
    try:
        policy = read_policy(timeout)
        existing = read_existing(course, policy, timeout)
    except SchedulerError as error:
        if arguments.apply:
            raise SchedulerError(f"Nothing was changed. {error}") from None
        notes.append(f"Slurm was not asked what it has already. {error}")
    else:
        if strangers := strangers_in(course):  # sacctmgr would record them, to no effect
            notes.append(f"Left out, as this machine has no such users: {some_of(strangers)}.")
            course = course.without(strangers)
    commands, remarks = plan(course, existing, datetime.now(UTC), policy)
    warnings = without_qos(course) + overridden(course, existing)
    if policy:
        warnings += unenforced(course, policy) + caveats(course, policy) + unrecorded(policy)
    notes += remarks + [f"Warning: {each}" for each in warnings]
    try:
        if arguments.apply:
            _apply(commands)
        else:
            print(*map(shlex.join, commands), sep="\n")
            notes.append("Nothing was changed. --apply runs these.")
    finally:
        for note in notes:
            _comment(note)


def _grade(arguments: Namespace) -> int:
    return grade.grade(_read(arguments), arguments)


def _comment(text: str) -> None:
    print(f"# {' '.join(text.split())}", flush=True)


def _apply(commands: list[list[str]]) -> None:
    """Runs them all, so that one which Slurm refuses holds up no other."""
    errors: list[SchedulerError] = []
    for argv in commands:
        print(shlex.join(argv), flush=True)
        if errors and isinstance(errors[-1], NoAnswer | Unreachable):  # each would wait as long
            _comment("Not tried, as Slurm does not answer.")
            errors.append(errors[-1])
            continue
        try:
            with suppress(NothingChanged):  # an earlier run has done it
                _ask(argv)
        except SchedulerError as error:
            _comment(f"Failed: {error}")
            errors.append(error)
    if errors:
        others = ", and the others were applied" if len(errors) < len(commands) else ""
        raise SchedulerError(
            f"{len(errors)} of {count_of(len(commands), 'command')} failed{others}. "
            f"{str(errors[0]).rstrip('.')}. Mend the cause and run this again."
        )


def _parse_rate(text: str) -> Decimal:
    # A comma is taken only before one or two digits: 1,200 could be either of two prices.
    pattern = r"[$€£]?\s*(\d{1,9}(?:\.\d{1,9}|,\d\d?)?|\.\d{1,9})\s*[$€£]?"
    match = re.fullmatch(pattern, text.strip(), re.ASCII)
    if not match:
        raise OptionError(f"--rate: {text!r} is not a price like 0.80.")
    return Decimal(match[1].replace(",", "."))


def _usage(arguments: Namespace) -> None:
    from ..courses.review import review_usage
    from ..courses.usage import midnight, sacct_for, tally
    from ..courses.values import parse_date
    from ..text import csv_text

    course = _read(arguments)
    rate = None if arguments.rate is None else _parse_rate(arguments.rate)
    today = datetime.now(course.timezone).date()
    last = parse_date(arguments.until) if arguments.until else today
    first = parse_date(arguments.since or min(course.starts or last - timedelta(365), last))
    if first > min(last, today):
        raise OptionError(f"--since, {first}, is after the last day counted, {min(last, today)}.")
    since, until = midnight(course, first), min(midnight(course, last + timedelta(1)), time.time())
    used = tally(course, _ask(sacct_for(course, since, until)), since, until, arguments.by)
    for remark in review_usage(course, load_settings().slurm_timeout):
        print(f"Warning: {remark}", file=sys.stderr)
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
