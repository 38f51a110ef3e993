"""The warnings of `gpulab course`: what would go wrong although a course's file is sound."""

import pwd

from ..errors import SchedulerError
from .course import Course, some_of
from .existing import lacking, overridden, read_existing, unapplied
from .materials import Unreadable, check_materials
from .policy import caveats, read_policy, unenforced, unrecorded, without_qos


def review_file(course: Course) -> list[str]:
    """What the file shows by itself. Only the hub knows what its profile holds."""
    remarks = [*course.remarks, *without_qos(course)]
    if warning := course.limits.used_up_by({}):
        remarks.append(warning)
    elif course.limits.gpus == 1:
        remarks.append(
            "A student's server counts towards gpus = 1. If its profile has a GPU, their jobs on "
            "a GPU wait until it stops."
        )
    return remarks


def strangers_in(course: Course) -> list[str]:
    """Those of its people who are no users of this machine."""

    def is_known(name: str) -> bool:
        try:
            return bool(pwd.getpwnam(name))
        except KeyError:
            return False

    return [name for name in (*course.instructors, *course.students) if not is_known(name)]


def review_cluster(course: Course, timeout: float) -> list[str]:
    remarks = []
    if strangers := strangers_in(course):
        remarks.append(f"This machine has no user named {some_of(strangers)}.")
    try:
        policy = read_policy(timeout)
        remarks += unenforced(course, policy) + caveats(course, policy) + unrecorded(policy)
        existing = read_existing(course, policy, timeout)
    except SchedulerError as error:
        return [*remarks, f"Slurm's accounts were not checked. {error}"]
    remarks += lacking(course.without(set(strangers)), existing)
    return remarks + unapplied(course, existing, policy) + overridden(course, existing)


def review_materials(course: Course, offline: bool) -> list[str]:
    """Raises `OptionError` if the repository surely lacks the branch or the notebook."""
    materials = course.materials
    if materials and (materials.is_local or not offline):
        try:
            check_materials(course, materials)
        except Unreadable as error:
            return [
                f"The branch and the notebook were not checked. {error} Students must be able to "
                "clone the repository with no password."
            ]
    return []


def review_usage(course: Course, timeout: float) -> list[str]:
    """What a report of usage leaves out, and why its hours may be over the course's limit."""
    try:
        policy = read_policy(timeout)
    except SchedulerError as error:
        return [f"Whether Slurm records GPU and shard time was not checked. {error}"]
    return unrecorded(policy) + unenforced(course, policy) + caveats(course, policy)
