"""Which of a hub's servers are a course's, for its instructors to see and to stop."""

from collections.abc import Iterable
from typing import Any

from jupyter_gpu_lab.courses.course import Course
from jupyter_gpu_lab.spawner.failures import Purpose


def belongs_to(course: Course, user: str, purpose: Purpose) -> bool:
    """An account can serve several courses, and people who are in none of them."""
    if purpose.course:
        return purpose.course == course.name
    return purpose.account == course.account and course.admits(user)


def servers_of(course: Course, spawners: Iterable[Any]) -> list[Any]:
    """Those that were started as the course, or by its people under its account."""
    found = []
    for spawner in spawners:
        job, row = spawner.watch.job, spawner.watch.row
        account = (row and row.account) or spawner.purpose.account  # until Slurm has told us
        if belongs_to(course, job.owner, Purpose(job.course, account)):
            found.append(spawner)
    return found
