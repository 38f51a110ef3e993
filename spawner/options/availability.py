"""What is free for one card of the spawn form, and whether its server could start at once."""

from dataclasses import replace
from datetime import UTC, datetime
from typing import NamedTuple

from jupyter_gpu_lab.courses.course import Course, Session
from jupyter_gpu_lab.schedulers.slurm.occupancy import Occupancy, Vacancy, obstacles_in_words
from jupyter_gpu_lab.schedulers.slurm.reservations import Owner
from jupyter_gpu_lab.spawner.options.choices import Choice
from jupyter_gpu_lab.spawner.options.offer import Offer, Request

EARLY_SECONDS = 600  # a student who comes this early waits for the class's reservation


class Availability(NamedTuple):
    """Of shards if the card asks for those, and otherwise of GPUs."""

    free: int
    total: int
    unit: str
    fits: bool  # one node has all that the server needs
    obstacles: str  # why other GPUs are not free


def reserved_session(course: Course, now: datetime) -> Session | None:
    """The class that is on or about to begin, if it has a reservation."""
    meeting = course.next_meeting(now)
    if not meeting or not meeting.session.reservation:
        return None
    is_near = meeting.start.timestamp() < now.timestamp() + EARLY_SECONDS
    return meeting.session if is_near else None


def availability(offer: Offer, request: Request, occupancy: Occupancy) -> Availability | None:
    """None if it needs no GPU, or Slurm shows none of its kind."""
    choice = _as_submitted(request, occupancy)
    if not (choice.gpus or choice.shards):
        return None
    wanted, vacancies = choice.resources(), _vacancies(offer, choice, occupancy)
    if choice.shards:
        total = sum(each.node.total.shards for each in vacancies)
        free, unit, obstacles = sum(each.free.shards for each in vacancies), "shards", ""
    else:
        total = sum(each.node.total.gpus_of(wanted.gpu_type) for each in vacancies)
        free, unit = sum(each.free.gpus_of(wanted.gpu_type) for each in vacancies), "GPUs"
        obstacles = obstacles_in_words(vacancies, wanted.gpu_type)
    fits = any(each.free.suffice_for(wanted) for each in vacancies)
    return Availability(free, total, unit, fits, obstacles) if total else None


def _as_submitted(request: Request, occupancy: Occupancy) -> Choice:
    """During a class, a course's server goes to its reservation."""
    choice = request.choice
    session = reserved_session(request.course, datetime.now(UTC)) if request.course else None
    if session and session.reservation in [each.name for each in occupancy.reservations]:
        partition = session.partition or choice.partition
        return replace(choice, reservation=session.reservation, partition=partition)
    return choice


def _vacancies(offer: Offer, choice: Choice, occupancy: Occupancy) -> list[Vacancy]:
    """On the nodes that it could use. A reservation that begins within its time is in its way."""
    defaults = [each.account for each in offer.access.associations if each.is_default]
    owner = Owner(offer.user, offer.groups, [choice.account] if choice.account else defaults)
    nodes = [
        node
        for node in occupancy.nodes
        if (node.partition == choice.partition if choice.partition else node.is_default)
    ]
    start, end = occupancy.time, occupancy.time + (choice.time or 0)
    closed = []
    for each in occupancy.reservations:
        if not each.serves(choice.reservation, owner):
            if each.overlaps(start, end):
                closed.append(each)
        elif choice.reservation and each.nodes and not {"FLEX", "ANY_NODES"} & set(each.flags):
            nodes = [node for node in nodes if node.name in each.nodes]
    return [occupancy.vacancy(node, closed) for node in nodes]
