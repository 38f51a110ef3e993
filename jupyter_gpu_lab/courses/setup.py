"""The Slurm commands that give a course its account, QOS and reservations."""

from datetime import UTC, datetime
from itertools import islice

from .course import Course, Session
from .existing import Existing
from .policy import RESOURCES, Policy

_NAMES_A_COMMAND = 200
_SACCTMGR = ("sacctmgr", "--immediate")

Command = list[str]


def plan(
    course: Course, existing: Existing, now: datetime, policy: Policy | None = None
) -> tuple[list[Command], list[str]]:
    """The commands, and remarks on what they leave undone.

    A limit that the site's `policy` does not track is left out: it would fail its whole command.
    """
    commands: list[Command] = []
    remarks = []
    account = f"account={course.account}"
    settable = [name for name in course.limits.given() if not policy or policy.can_limit(name)]
    if course.qos:
        if course.qos not in existing.qos:
            commands.append([*_SACCTMGR, "add", "qos", course.qos])
        limits = {name: most for name, most in course.limits.of_qos().items() if name in settable}
        if settings := _qos_settings(limits):
            commands.append([*_SACCTMGR, "modify", "qos", f"name={course.qos}", "set", *settings])
    if not existing.has_account:
        commands.append([*_SACCTMGR, "add", "account", course.account])
    # With no other QOS to choose, the limits cannot be stepped around.
    rules = [f"QOS={course.qos}", f"DefaultQOS={course.qos}"] if course.qos else []
    hours = course.limits.gpu_hours
    budget = [f"GrpTRESMins=gres/gpu={hours * 60}"] if hours and "gpu_hours" in settable else []
    everyone = [*course.instructors, *course.students]
    for names in _in_batches([name for name in everyone if name not in existing.members]):
        # With the rules, so that nobody gets the account if its QOS could not be made.
        commands.append([*_SACCTMGR, "add", "user", names, account, *rules])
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


def _qos_settings(limits: dict[str, int]) -> list[str]:
    amounts = [
        f"{resource}={limits[name]}{'M' if name == 'memory' else ''}"
        for name, resource in RESOURCES.items()
        if name in limits
    ]
    settings = {
        "MaxTRESPerUser": ",".join(amounts),
        "MaxWall": limits.get("time", 0) // 60,
        "MaxJobsPerUser": limits.get("jobs"),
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
