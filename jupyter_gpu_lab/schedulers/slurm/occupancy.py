"""What is in use on each node, and what a new job could have there."""

import math
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple

from ...resources import Resources
from .cluster import GresEntry, gres_entries, number_in, parse_gres, parse_limit
from .reservations import Reservation, expand_nodes

SINFO = [
    *("sinfo", "--Node", "--noheader"),
    "--Format=NodeList:|,Partition:|,StateCompact:|,CPUsState:|,Memory:|,AllocMem:|,Gres:|,"
    "GresUsed:|,Time:|,Available:|,StateComplete:|",
]
RUNNING = [
    *("squeue", "--all", "--noheader", "--states=R,S,CG"),
    "--Format=NodeList:|,Reservation:|,NumCPUs:|,tres-per-node:|,tres-per-job:|",
]
_TAKES_JOBS = re.compile(r"(idle|mix|alloc|comp|plnd|resv)[-+~#%]*")


class _NodeRow(NamedTuple):
    """A line of SINFO."""

    node: str
    partition: str  # the default one ends in a star
    state: str
    cpus: str  # allocated/idle/other/total
    memory_mb: str
    used_mb: str
    gres: str
    gres_used: str
    time_limit: str
    partition_state: str = ""
    state_flags: str = ""  # `state` says "mix" of a reserved node that runs a job


@dataclass
class Amounts:
    cpus: int = 0
    memory_mb: int = 0
    gpus: Counter[str] = field(default_factory=Counter)  # by type; "" has none
    shards: int = 0

    def gpus_of(self, kind: str | None) -> int:
        """Of that type, or of all."""
        return self.gpus[kind] if kind else self.gpus.total()

    def suffice_for(self, wanted: Resources) -> bool:
        return (
            self.gpus_of(wanted.gpu_type) >= wanted.gpus_per_node
            and self.shards >= wanted.shards
            and self.cpus >= wanted.cpus_per_node
            and self.memory_mb >= (wanted.memory_mb or 0)
        )


class NodeUse(NamedTuple):
    """One node in one partition."""

    name: str
    partition: str
    is_default: bool
    seconds: int  # 0 is unlimited
    takes_jobs: bool
    is_reserved: bool
    total: Amounts
    busy: Amounts  # its GPUs include the shared ones
    shared: Counter[str]  # the GPUs that jobs hold shards or MPS shares of
    shards_per_gpu: dict[str, float]
    hides_shards: bool  # `busy.shards` is only the least that it can be


class Obstacle(Enum):
    """Why a GPU that no job holds whole is not free. Each value follows a count of them."""

    SHARED = "shared by shards or MPS"
    RESERVED = "reserved"
    NO_ROOM = "with no CPU or memory left"
    DOWN = "out of service"


class Vacancy(NamedTuple):
    """What a new job could have on a node, and the GPUs that it could not, by type."""

    node: NodeUse
    free: Amounts
    withheld: dict[Obstacle, Counter[str]]


@dataclass
class RunningJobs:
    """What they hold: shards by node, and the others by reservation and node."""

    shards: Counter[str] = field(default_factory=Counter)
    cpus: Counter[tuple[str, str]] = field(default_factory=Counter)
    gpus: Counter[tuple[str, str]] = field(default_factory=Counter)


class _Held(NamedTuple):
    cpus: int
    gpus: int


def parse_use(sinfo: str) -> list[NodeUse]:
    required = len(_NodeRow._fields) - len(_NodeRow._field_defaults)
    lines = [[word.strip() for word in line.split("|")] for line in sinfo.splitlines()]
    rows = [_NodeRow(*words[: len(_NodeRow._fields)]) for words in lines if len(words) >= required]
    return list(map(_use_of, rows))


def _use_of(row: _NodeRow) -> NodeUse:
    cpus = [int(number) for number in re.findall(r"\d+", row.cpus)] or [0]
    gpus, shards = parse_gres(row.gres)
    total = Amounts(cpus[-1], number_in(row.memory_mb), Counter(gpus), shards)
    busy = Amounts(cpus[0], number_in(row.used_mb))
    offered = gres_entries(row.gres)
    shared: Counter[str] = Counter()
    hides_shards = False
    for entry in gres_entries(row.gres_used):
        count = 0
        if entry.name == "gpu":
            count = entry.amount
        elif entry.name in ("shard", "mps") and entry.amount:
            count = _gpus_shared(entry, _shares_per_gpu(entry.name, offered, total.gpus))
        taken = _take(count, entry.kind, total.gpus - busy.gpus)
        busy.gpus += taken
        if entry.name != "gpu":
            shared += taken
        if entry.name == "shard" and entry.amount:
            busy.shards += entry.amount
            hides_shards |= entry.detail.startswith("IDX")
    return NodeUse(
        name=row.node,
        partition=row.partition.rstrip("*"),
        is_default=row.partition.endswith("*"),
        seconds=parse_limit(row.time_limit),
        takes_jobs=bool(_TAKES_JOBS.fullmatch(row.state)) and row.partition_state in ("", "up"),
        is_reserved=row.state == "resv" or "reserved" in row.state_flags.lower(),
        total=total,
        busy=busy,
        shared=shared,
        shards_per_gpu=_shares_per_gpu("shard", offered, total.gpus),
        hides_shards=hides_shards,
    )


def _shares_per_gpu(name: str, offered: list[GresEntry], gpus: Counter[str]) -> dict[str, float]:
    """By type of GPU. Shares that name no type are spread over all."""
    found: dict[str, float] = {}
    for entry in offered:
        if entry.name == name:
            kinds = [entry.kind] if entry.kind in gpus else list(gpus)
            for kind in kinds:
                share = entry.amount / max(sum(gpus[each] for each in kinds), 1)
                found[kind] = found.get(kind, 0) + share
    return found


def _gpus_shared(used: GresEntry, per_gpu: dict[str, float]) -> int:
    """How many GPUs the shares in use are on. Slurm lists those GPUs as unused.

    From 23.11 it prints each GPU's shares, as in `shard:3(2/4,1/4,0/4)`. Before, its count is
    that of the GPUs, as in `shard:2(IDX:0-1)`. With no device files it prints the shares alone.
    """
    if counts := re.findall(r"(\d+)/\d+", used.detail):
        return sum(count != "0" for count in counts)
    if used.detail.startswith("IDX"):
        return used.amount
    return math.ceil(used.amount / (max(per_gpu.values(), default=0) or used.amount))


def _take(count: int, kind: str, gpus: Counter[str]) -> Counter[str]:
    """Up to `count` of these GPUs: of that type, or of any if it has no name."""
    taken: Counter[str] = Counter()
    for each in [kind] if kind else gpus:
        taken[each] = min(count - taken.total(), gpus[each])
    return +taken


def parse_jobs(squeue: str) -> RunningJobs:
    """From the output of RUNNING. A job is taken to be spread evenly over its nodes."""
    jobs = RunningJobs()
    for line in squeue.splitlines():
        fields = [word.strip() for word in line.split("|")]
        if len(fields) < 5:
            continue
        names, reservation, cpus = expand_nodes(fields[0]), fields[1], number_in(fields[2])
        per_node, per_job = (parse_gres(_as_gres(tres)) for tres in fields[3:5])
        for name in names:
            gpus = sum(per_node.gpus.values()) or sum(per_job.gpus.values()) // len(names)
            jobs.shards[name] += per_node.shards or per_job.shards // len(names)
            jobs.cpus[reservation, name] += cpus // len(names)
            jobs.gpus[reservation, name] += gpus
    return jobs


def _as_gres(tres: str) -> str:
    """squeue has `gres:gpu:2`, `gres/gpu:2` or `gres/gpu=2`, by its version."""
    return re.sub(r"\bgres[:/]", "", tres).replace("=", ":")


class Occupancy:
    """The nodes and reservations at one time, and the running jobs where sinfo is not enough."""

    def __init__(self, nodes: list[NodeUse], reservations: Iterable[Reservation], time: float):
        self.nodes, self.time = nodes, time
        self.reservations = [each for each in reservations if each.end > time]
        self.jobs = RunningJobs()
        sizes = {node.name: node.total.cpus for node in nodes}
        self._partial = {  # the reservations that leave a part of their nodes to others
            each.name
            for each in self.reservations
            if each.cpus_by_node or each.cpus < sum(sizes.get(name, 0) for name in each.nodes)
        }

    @property
    def needs_jobs(self) -> bool:
        """Whether `jobs` would change any figure, so that RUNNING is worth a query."""
        partial = [each for each in self.reservations if each.name in self._partial]
        return any(node.hides_shards for node in self.nodes) or any(
            each.start <= self.time for each in partial
        )

    def busy_shards(self, node: NodeUse) -> int:
        return max(node.busy.shards, self.jobs.shards[node.name] if node.hides_shards else 0)

    def vacancy(self, node: NodeUse, closed: list[Reservation]) -> Vacancy:
        """For a job that must keep out of the `closed` reservations."""
        total, busy = node.total, node.busy
        idle = total.gpus - busy.gpus

        def nothing(obstacle: Obstacle) -> Vacancy:
            return Vacancy(node, Amounts(), {Obstacle.SHARED: node.shared, obstacle: idle})

        if not node.takes_jobs:
            return nothing(Obstacle.DOWN)
        held = self._held(node, closed)
        if held is None:
            return nothing(Obstacle.RESERVED)
        reserved = _take(held.gpus, "", idle)
        free = Amounts(
            cpus=max(total.cpus - busy.cpus - held.cpus, 0),
            memory_mb=max(total.memory_mb - busy.memory_mb, 0),
        )
        withheld = {Obstacle.SHARED: node.shared, Obstacle.RESERVED: reserved}
        if free.cpus and free.memory_mb:
            free.gpus = idle - reserved
            usable = free.gpus + node.shared
            room = sum(usable[kind] * shards for kind, shards in node.shards_per_gpu.items())
            free.shards = max(round(room) - self.busy_shards(node), 0)
        elif free.memory_mb and total.cpus > busy.cpus:  # the CPUs that are left are reserved
            withheld[Obstacle.RESERVED] = idle
        else:
            withheld[Obstacle.NO_ROOM] = idle - reserved
        return Vacancy(node, free, withheld)

    def _held(self, node: NodeUse, closed: list[Reservation]) -> _Held | None:
        """What they hold of the node and do not use. None if they hold it whole."""
        if node.is_reserved and not any(
            node.name in each.nodes and each.start <= self.time for each in self.reservations
        ):
            return None  # under PrivateData, a user sees only their own reservations
        cpus = gpus = 0
        for each in closed:
            if node.name not in each.nodes:
                continue
            if each.name not in self._partial:
                return None
            place, count = (each.name, node.name), len(each.nodes)
            own_cpus = each.cpus_by_node.get(node.name, math.ceil(each.cpus / count))
            cpus += max(own_cpus - self.jobs.cpus[place], 0)
            gpus += max(math.ceil(each.gpus / count) - self.jobs.gpus[place], 0)
        return _Held(cpus, gpus)


def obstacles_in_words(vacancies: list[Vacancy], kind: str | None = None) -> str:
    """Such as `1 shared by shards or MPS, 4 reserved`, of the GPUs of that type or of all."""
    counts: Counter[Obstacle] = Counter()
    for vacancy in vacancies:
        for obstacle, gpus in vacancy.withheld.items():
            counts[obstacle] += gpus[kind] if kind else gpus.total()
    return ", ".join(f"{counts[each]} {each.value}" for each in Obstacle if counts[each])
