"""Free and busy resources by partition, from sinfo, squeue and the reservations."""

import getpass
import grp
import os
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from ...debug import suppress
from ...errors import SchedulerError
from ...resources import Resources, count_of, format_duration
from ...store.blobs import digest_of
from ..partitions import JobCounts, Partition, Tally, blank_partition, tally
from . import rights
from .access import own_access
from .client import Client
from .occupancy import RUNNING, SINFO, NodeUse, Occupancy, obstacles_in_words, parse_jobs, parse_use
from .reservations import Owner, Reservation, parse_reservations

SQUEUE = ["squeue", "--noheader", "--array", "--states=PD,R", "--format=%P|%T|%u"]
_MAX_AGE_SECONDS = 30
_NOTICE_SECONDS = 86400  # a reservation that begins later than this is not mentioned


@dataclass
class _Reservations:
    """All that Slurm shows, and those of them that the user's usual job must keep out of."""

    shown: list[Reservation] = field(default_factory=list)
    closed: list[Reservation] = field(default_factory=list)  # they are on now
    open_by_name: list[Reservation] = field(default_factory=list)  # closed unless it is named
    coming: list[Reservation] = field(default_factory=list)


def ask_overview(client: Client, usual: Resources) -> list[Partition]:
    """As it looks to a job with the `usual` account and reservation."""

    def detail(argv: list[str]) -> str:
        """A site may hide these, and sinfo alone tells most."""
        with suppress(SchedulerError):
            return client.run(*argv)
        return ""

    def ask() -> list[Partition]:
        nodes, queue = client.run(*SINFO), client.run(*SQUEUE)
        shown = list(parse_reservations(detail(rights.RESERVATIONS)).values())
        reservations = _sort(shown, client, usual)
        return parse_overview(
            nodes, queue, getpass.getuser(), reservations, lambda: detail(RUNNING)
        )

    name = "overview"
    if usual.account or usual.reservation:
        name += "-" + digest_of([repr([usual.account, usual.reservation]).encode()])[:8]
    answer = client.cache.get(name, _MAX_AGE_SECONDS, ask)
    if answer.error:
        raise SchedulerError(f"Slurm did not answer. {answer.error}")
    # A kernel of an older release may have saved it, with fewer keys.
    return [blank_partition(each["name"]) | each | {"time": answer.asked} for each in answer.value]


def _sort(shown: list[Reservation], client: Client, usual: Resources) -> _Reservations:
    now, found = time.time(), _Reservations(shown)
    near = [each for each in shown if each.overlaps(now, now + _NOTICE_SECONDS)]
    if not near:
        return found
    access = own_access(client)
    anyway = Owner(getpass.getuser(), _own_groups(), access.accounts)
    defaults = [each.account for each in access.associations if each.is_default]
    as_usual = anyway._replace(accounts=[usual.account] if usual.account else defaults)
    for each in near:
        if each.serves(usual.reservation, as_usual):
            continue
        if each.start > now:
            found.coming.append(each)
            continue
        found.closed.append(each)
        if each.admits(anyway):
            found.open_by_name.append(each)
    return found


def _own_groups() -> list[str]:
    names = []
    for number in {os.getgid(), *os.getgroups()}:
        with suppress(KeyError):
            names.append(grp.getgrgid(number).gr_name)
    return names


def parse_overview(
    nodes: str,
    queue: str,
    user: str,
    reservations: _Reservations | None = None,
    ask_running: Callable[[], str] = str,
) -> list[Partition]:
    """From the outputs of SINFO, SQUEUE and, if needed, RUNNING. The default comes first."""
    reservations = reservations or _Reservations()
    occupancy = Occupancy(parse_use(nodes), reservations.shown, time.time())
    if occupancy.needs_jobs:
        occupancy.jobs = parse_jobs(ask_running())
    members: dict[str, list[NodeUse]] = {}
    for node in occupancy.nodes:
        members.setdefault(node.partition, []).append(node)
    partitions = {
        name: _partition_of(own, occupancy, reservations) for name, own in members.items()
    }
    for line in queue.splitlines():
        names, state, owner = (line.split("|") + ["", ""])[:3]
        for partition in filter(None, map(partitions.get, names.split(","))):
            _add_job(partition["jobs"], state)
            if owner == user:
                _add_job(partition["my_jobs"], state)
    # sinfo's own order changes with the nodes' states.
    return sorted(partitions.values(), key=lambda each: (not each["default"], each["name"]))


def _partition_of(
    nodes: list[NodeUse], occupancy: Occupancy, reservations: _Reservations
) -> Partition:
    def add(to: Tally, total: int, busy: int, free: int, unit: int = 1) -> None:
        to["total"] += total * unit
        to["busy"] += busy * unit
        to["free"] += free * unit

    partition = blank_partition(nodes[0].partition)
    partition["default"], partition["seconds"] = nodes[0].is_default, nodes[0].seconds or None
    vacancies = [occupancy.vacancy(node, reservations.closed) for node in nodes]
    for node, free, _ in vacancies:
        total, busy = node.total, node.busy
        add(partition["nodes"], 1, min(busy.cpus, 1), int(free.cpus == total.cpus))
        add(partition["cpus"], total.cpus, busy.cpus, free.cpus)
        add(partition["memory"], total.memory_mb, busy.memory_mb, free.memory_mb, unit=2**20)
        add(partition["shards"], total.shards, occupancy.busy_shards(node), free.shards)
        for kind, count in total.gpus.items():
            gpus = partition["gpus"].setdefault(kind, tally())
            add(gpus, count, busy.gpus[kind], free.gpus[kind])
    if obstacles := obstacles_in_words(vacancies):
        partition["notes"].append(f"GPUs that are not free: {obstacles}.")
    partition["notes"] += _reservation_notes(nodes, occupancy, reservations)
    return partition


def _reservation_notes(
    nodes: list[NodeUse], occupancy: Occupancy, reservations: _Reservations
) -> list[str]:
    """On the GPUs that the user could have by naming one, and those that the next one will take."""
    closed, notes = reservations.closed, []

    def free_on(reservation: Reservation, barred: list[Reservation]) -> int:
        inside = [node for node in nodes if node.name in reservation.nodes]
        return sum(occupancy.vacancy(node, barred).free.gpus.total() for node in inside)

    for own in reservations.open_by_name:
        others = [each for each in closed if each is not own]
        if more := free_on(own, others) - free_on(own, closed):
            notes.append(
                f"You can have {count_of(more, 'more GPU')} with --reservation {own.name}."
            )
    for coming in sorted(reservations.coming, key=lambda each: each.start):
        wait = coming.start - occupancy.time
        lost = free_on(coming, closed) - free_on(coming, [*closed, coming])
        if lost and wait < (nodes[0].seconds or _NOTICE_SECONDS):
            notes.append(
                f"A reservation takes {count_of(lost, 'free GPU')} in {format_duration(wait)}. "
                "Only a job whose time limit is shorter can start there."
            )
            break
    return notes


def _add_job(counts: JobCounts, state: str) -> None:
    if state == "RUNNING":
        counts["running"] += 1
    else:
        counts["pending"] += 1
