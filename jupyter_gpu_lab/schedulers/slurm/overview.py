"""Free and busy resources by partition, from sinfo and squeue."""

import re
from typing import NamedTuple

from ..partitions import JobCounts, Partition, Tally, blank_partition, tally
from .cluster import number_in, parse_gres, parse_limit


class _NodeRow(NamedTuple):
    """A line of SINFO: one node in one partition."""

    node: str
    partition: str  # the default one ends in a star
    state: str
    cpus: str  # allocated/idle/other/total
    memory_mb: str
    used_mb: str
    gres: str
    gres_used: str
    time_limit: str


SINFO = [
    *("sinfo", "--Node", "--noheader"),
    "--Format=NodeList:|,Partition:|,StateCompact:|,CPUsState:|,Memory:|,AllocMem:|,Gres:|,"
    "GresUsed:|,Time:|",
]
SQUEUE = ["squeue", "--noheader", "--array", "--states=PD,R", "--format=%P|%T|%u"]
_TAKES_JOBS = re.compile(r"(idle|mix|alloc|comp|plnd)[-+~#%]*")


def parse_overview(nodes: str, queue: str, user: str) -> list[Partition]:
    """From the outputs of SINFO and SQUEUE. The default partition comes first."""
    partitions: dict[str, Partition] = {}
    width = len(_NodeRow._fields)
    for line in nodes.splitlines():
        fields = [field.strip() for field in line.split("|")]
        if len(fields) >= width:
            row = _NodeRow(*fields[:width])
            name = row.partition.rstrip("*")
            _add_node(partitions.setdefault(name, blank_partition(name)), row)
    for line in queue.splitlines():
        names, state, owner = (line.split("|") + ["", ""])[:3]
        for partition in filter(None, map(partitions.get, names.split(","))):
            _add_job(partition["jobs"], state)
            if owner == user:
                _add_job(partition["my_jobs"], state)
    # sinfo's own order changes with the nodes' states.
    return sorted(partitions.values(), key=lambda each: (not each["default"], each["name"]))


def _add_node(partition: Partition, row: _NodeRow) -> None:
    """What a node that is down or draining has is not free."""

    def add(to: Tally, total: int, busy: int) -> None:
        to["total"] += total
        to["busy"] += busy
        if _TAKES_JOBS.fullmatch(row.state):
            to["free"] += max(total - busy, 0)

    partition["default"] = row.partition.endswith("*")
    partition["seconds"] = parse_limit(row.time_limit) or None
    cpus = [int(number) for number in re.findall(r"\d+", row.cpus)] or [0]
    busy_cpus, all_cpus = cpus[0], cpus[-1]
    add(partition["nodes"], 1, min(busy_cpus, 1))
    add(partition["cpus"], all_cpus, busy_cpus)
    add(partition["memory"], number_in(row.memory_mb) * 2**20, number_in(row.used_mb) * 2**20)
    used = parse_gres(row.gres_used).gpus
    for kind, count in parse_gres(row.gres).gpus.items():
        busy = used.get(kind, used.get("(null)", 0))  # GresUsed's word for no type
        add(partition["gpus"].setdefault(kind, tally()), count, busy)


def _add_job(counts: JobCounts, state: str) -> None:
    if state == "RUNNING":
        counts["running"] += 1
    else:
        counts["pending"] += 1
