"""Free and busy resources by partition, from sinfo and squeue."""

import re
from typing import Any

from ..base import blank_partition
from .cluster import parse_gres, parse_limit

_FIELDS = (
    "NodeList",
    "Partition",
    "StateCompact",
    "CPUsState",
    "Memory",
    "AllocMem",
    "Gres",
    "GresUsed",
    "Time",
)
SINFO = ["sinfo", "--Node", "--noheader", "--Format=" + ",".join(f"{name}:|" for name in _FIELDS)]
SQUEUE = ["squeue", "--noheader", "--array", "--states=PD,R", "--format=%P|%T|%u"]


def parse_overview(nodes: str, queue: str, user: str) -> list[dict[str, Any]]:
    """What a node that is down or draining has is neither free nor busy."""
    partitions: dict[str, dict[str, Any]] = {}
    for line in nodes.splitlines():
        if len(fields := [field.strip() for field in line.split("|")]) < len(_FIELDS):
            continue
        _, name, state, cpus, memory, memory_used, gres, gres_used, limit = fields[: len(_FIELDS)]
        entry = partitions.setdefault(name.rstrip("*"), blank_partition(name.rstrip("*")))
        entry |= {"default": name.endswith("*"), "seconds": parse_limit(limit) or None}
        usable = bool(re.fullmatch(r"(idle|mix|alloc|comp|plnd)[-+~#%]*", state))
        counts = [int(number) for number in re.findall(r"\d+", cpus)] or [0]
        amounts = [
            (entry["nodes"], 1, int(counts[0] > 0)),
            (entry["cpus"], counts[-1], counts[0]),
            (entry["memory"], _bytes(memory), _bytes(memory_used)),
        ]
        used = parse_gres(gres_used)[0]
        for kind, count in parse_gres(gres)[0].items():
            tally = entry["gpus"].setdefault(kind, {"total": 0, "busy": 0, "free": 0})
            amounts.append((tally, count, used.get(kind, used.get("(null)", 0))))
        for tally, total, busy in amounts:
            tally["total"] += total
            tally["busy"] += busy
            tally["free"] += max(total - busy, 0) * usable
    for line in queue.splitlines():
        names, state, owner = (line.split("|") + ["", ""])[:3]
        for entry in filter(None, map(partitions.get, names.split(","))):
            key = "running" if state == "RUNNING" else "pending"
            entry["jobs"][key] += 1
            entry["my_jobs"][key] += owner == user
    # sinfo's own order changes with the nodes' states.
    return sorted(partitions.values(), key=lambda each: (not each["default"], each["name"]))


def _bytes(megabytes: str) -> int:
    return int(re.sub(r"\D", "", megabytes) or 0) * 2**20
