"""What Slurm has of a course already, and where that falls short of the course's file."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from ..resources import parse_memory
from ..schedulers.slurm import commands, rights
from ..schedulers.slurm.cluster import parse_limit
from .course import Course, some_of
from .policy import RESOURCES, Policy, not_enforced

_SHOW = ("sacctmgr", "-nP", "show")


class Qos(NamedTuple):
    limits: Mapping[str, int]  # with the names and units of `Limits`
    overrides_partitions: bool = False


@dataclass
class Existing:
    """So that a second set-up changes only what differs."""

    has_account: bool = False
    members: Collection[str] = ()
    reservations: Collection[str] = ()
    qos: Mapping[str, Qos] = field(default_factory=dict)
    partitions: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    gpu_minutes: Mapping[str, int] = field(default_factory=dict)  # of members who have a budget


def read_existing(course: Course, policy: Policy, timeout: float) -> Existing:
    ask = partial(commands.run, timeout=timeout)
    where = [f"account={course.account}", f"cluster={policy.config.get('ClusterName')}"]
    rows = ask([*_SHOW, "association", *where, "format=User,GrpTRESMins"]).split()
    budgets = {user: _amounts(text) for user, _, text in (row.partition("|") for row in rows)}
    return Existing(
        has_account=bool(rows),
        members=set(budgets) - {""},
        reservations=rights.parse_records(ask(rights.RESERVATIONS), "ReservationName"),
        qos=parse_qos(ask([*_SHOW, "qos", "format=Name,Flags,MaxWall,MaxJobsPU,MaxTRESPU"])),
        partitions=rights.parse_records(ask(rights.PARTITIONS), "PartitionName"),
        gpu_minutes={user: most["gpus"] for user, most in budgets.items() if "gpus" in most},
    )


def _amounts(text: str) -> dict[str, int]:
    """From a list such as `cpu=8,mem=1.50G`, by the names of `Limits`."""
    given = dict(re.findall(r"([^,=]+)=([^,]+)", text))
    amounts = {}
    for name in ("cpus", "memory", "gpus", "shards"):
        if most := given.get(RESOURCES[name]):
            amounts[name] = parse_memory(most) if name == "memory" else int(most)
    return amounts


def parse_qos(text: str) -> dict[str, Qos]:
    found = {}
    for line in text.split():
        name, flags, wall, jobs, resources = line.split("|")
        limits = _amounts(resources)
        if wall:
            limits["time"] = parse_limit(wall)
        if jobs:
            limits["jobs"] = int(jobs)
        found[name] = Qos(limits, "OverPartQOS" in flags)
    return found


def lacking(course: Course, existing: Existing) -> list[str]:
    """What `gpulab course setup` has still to create."""
    missing = []
    if not existing.has_account:
        missing.append(f"the account {course.account}")
    elif outside := sorted({*course.instructors, *course.students} - set(existing.members)):
        missing.append(f"{some_of(outside)} in {course.account}")
    if course.qos and course.qos not in existing.qos:
        missing.append(f"the QOS {course.qos}")
    for session in course.sessions:
        if session.reservation and session.reservation not in existing.reservations:
            missing.append(f"the reservation {session.reservation}")
    if not missing:
        return []
    return [f"Slurm does not have {'; '.join(missing)}. See `gpulab course setup`."]


def unapplied(course: Course, existing: Existing, policy: Policy) -> list[str]:
    """Limits that Slurm could hold, and does not hold as the file gives them."""
    names = []
    if course.qos:
        held = existing.qos.get(course.qos, Qos({})).limits
        names += [name for name, most in course.limits.of_qos().items() if held.get(name) != most]
    if hours := course.limits.gpu_hours:
        students = set(course.students) & set(existing.members)
        if any(existing.gpu_minutes.get(each) != hours * 60 for each in students):
            names.append("gpu_hours")
    names = [name for name in names if policy.can_limit(name)]
    cause = "Slurm has another value, or none. See `gpulab course setup`."
    return [not_enforced(names, cause)] if names else []


def overridden(course: Course, existing: Existing) -> list[str]:
    """Where a partition's own QOS allows more. Slurm takes its limit, and not the lesser one."""
    own = existing.qos.get(course.qos or "", Qos({}))
    if not course.qos or own.overrides_partitions:
        return []
    wanted, names, partitions = course.limits.of_qos(), set(), []
    for partition, rules in existing.partitions.items():
        theirs = existing.qos.get(rules.get("QoS", ""), Qos({})).limits
        higher = {name for name, most in wanted.items() if theirs.get(name, 0) > most}
        if higher and rules["QoS"] != course.qos and _is_open(rules, course):
            names |= higher
            partitions.append(partition)
    cause = (
        f"in {some_of(partitions)}, the partition's own QOS comes first. "
        f"Run: sacctmgr modify qos {course.qos} set Flags+=OverPartQOS"
    )
    return [not_enforced(sorted(names), cause)] if names else []


def _is_open(rules: Mapping[str, str], course: Course) -> bool:
    for kind, name in (("Accounts", course.account), ("Qos", course.qos)):
        allowed = rules.get(f"Allow{kind}", "ALL").split(",")
        if name in rules.get(f"Deny{kind}", "").split(",") or not {"ALL", name} & set(allowed):
            return False
    return True
