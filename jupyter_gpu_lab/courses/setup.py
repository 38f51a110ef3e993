"""The Slurm commands that give a course its account, QOS and reservations."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import islice

from .course import Course, Session

_NAMES_A_COMMAND = 200
_SACCTMGR = ("sacctmgr", "--immediate")

Command = list[str]


@dataclass
class Existing:
    """What Slurm has already, so that a second set-up changes only what differs."""

    has_account: bool = False
    has_qos: bool = False
    members: Collection[str] = ()
    reservations: Collection[str] = ()


def plan(course: Course, existing: Existing, now: datetime) -> tuple[list[Command], list[str]]:
    """The commands, and remarks on what they leave undone."""
    commands: list[Command] = []
    remarks = []
    account, limits = f"account={course.account}", _qos_limits(course)
    if course.qos:
        if not existing.has_qos:
            commands.append([*_SACCTMGR, "add", "qos", course.qos])
        if limits:
            commands.append([*_SACCTMGR, "modify", "qos", f"name={course.qos}", "set", *limits])
    elif limits:
        remarks.append("Slurm keeps limits in a QOS, and the course names none: add qos = ...")
    if not existing.has_account:
        commands.append([*_SACCTMGR, "add", "account", course.account])
    everyone = [*course.instructors, *course.students]
    for names in _in_batches([name for name in everyone if name not in existing.members]):
        commands.append([*_SACCTMGR, "add", "user", names, account])
    # With no other QOS to choose, the limits cannot be stepped around.
    rules = [f"QOS={course.qos}", f"DefaultQOS={course.qos}"] if course.qos else []
    hours = course.limits.gpu_hours
    budget = [f"GrpTRESMins=gres/gpu={hours * 60}"] if hours else []
    for group, settings in ((course.instructors, rules), (course.students, rules + budget)):
        for names in _in_batches(list(group) if settings else []):
            commands.append([*_SACCTMGR, "modify", "user", names, account, "set", *settings])
    if others := sorted(set(existing.members) - set(everyone)):
        remarks.append(
            "Some users of the account are not in the course. To remove them: "
            f"sacctmgr delete user name={','.join(others)} {account}"
        )
    for session in course.sessions:
        if session.reservation:
            _reserve(course, session, existing, now, commands, remarks)
    return commands, remarks


def _in_batches(names: list[str]) -> list[str]:
    starts = range(0, len(names), _NAMES_A_COMMAND)
    return ["name=" + ",".join(names[n : n + _NAMES_A_COMMAND]) for n in starts]


def _qos_limits(course: Course) -> list[str]:
    limits = course.limits
    amounts = {
        "cpu": limits.cpus,
        "mem": limits.memory and f"{limits.memory}M",
        "gres/gpu": limits.gpus,
        "gres/shard": limits.shards,
    }
    settings = {
        "MaxTRESPerUser": ",".join(f"{k}={v}" for k, v in amounts.items() if v is not None),
        "MaxWall": limits.time and math.ceil(limits.time / 60),
        "MaxJobsPerUser": limits.jobs,
    }
    return [f"{name}={value}" for name, value in settings.items() if value]


def _reserve(
    course: Course,
    session: Session,
    existing: Existing,
    now: datetime,
    commands: list[Command],
    remarks: list[str],
) -> None:
    """Adds the commands and remarks for a session's weekly reservation."""
    name = f"ReservationName={session.reservation}"
    exists = session.reservation in existing.reservations
    meetings = list(islice(course.meetings(session, now), 53))  # a year of them
    if not meetings:
        if exists:
            commands.append(["scontrol", "delete", name])
        return
    first = meetings[0]
    if not session.nodes:
        if not exists:
            remarks.append(f"To create {session.reservation}, give its session: nodes = ...")
        return
    if first.start <= now:
        if exists or len(meetings) == 1:
            return  # Slurm will not move one that has begun
        first = meetings[1]
    # Slurm reads times, and repeats them, by this machine's clock.
    here = first.start.astimezone()
    minutes = round((first.end.astimezone(UTC) - here).total_seconds() / 60)
    commands.append(
        [
            *("scontrol", "update" if exists else "create", name),
            *(f"StartTime={here:%Y-%m-%dT%H:%M:%S}", f"Duration={minutes}"),
            *(f"Accounts={course.account}", f"NodeCnt={session.nodes}"),
            *([f"PartitionName={session.partition}"] if session.partition else []),
            # FLEX: work that began in class is not killed when the class ends.
            "Flags=WEEKLY,FLEX",
        ]
    )
    moved = [each for each in meetings if each.start.astimezone().time() != here.time()]
    if moved:
        remarks.append(
            f"Clocks change differently here and in {course.timezone.key}. Run this again in the "
            f"week before {moved[0].start:%Y-%m-%d}, or {session.reservation} will be an hour off."
        )
    last = f"after {course.ends}" if course.ends else "once the course has an `ends` date behind it"
    remarks.append(f"{session.reservation} repeats until it is deleted: run this again {last}.")
