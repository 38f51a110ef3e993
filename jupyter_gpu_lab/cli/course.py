"""`gpulab course`."""

import io
import json
import re
import shlex
import sys
from argparse import Namespace
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..config import load_settings
from ..debug import suppress
from ..errors import OptionError, SchedulerError
from ..resources import count_of
from ..schedulers.slurm import commands as slurm
from ..schedulers.slurm.errors import NoAnswer, NothingChanged, Unreachable
from . import grade
from .accounting import add_report_options, print_report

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
    periods = ("total", "day", "week", "month", "year")
    usage.add_argument("--by", type=str.lower, choices=periods, default="total")
    add_report_options(usage, since="the course's start, or a year ago")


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


def _usage(arguments: Namespace) -> None:
    from ..accounting.course import course_report
    from ..accounting.query import parse_span
    from ..accounting.rates import parse_rates

    course, rates = _read(arguments), parse_rates(arguments.rate)
    span = parse_span(arguments.since, arguments.until, course.timezone, course.starts or 366)
    timeout = load_settings().slurm_timeout
    print_report(course_report(course, span, arguments.by, rates, timeout), arguments)
