"""What the cluster has, and whether a request could ever fit."""

import re
from collections import Counter
from typing import NamedTuple

from ...errors import OptionError, suggest
from ...resources import Resources, count_of, format_duration, format_size, parse_duration

SINFO = ["sinfo", "--all", "--Node", "--noheader", "--format=%N|%P|%l|%c|%m|%G"]


class OverTime(OptionError):
    """sbatch takes such a job, and leaves it pending for ever."""


class Node(NamedTuple):
    """A node as one partition offers it."""

    name: str
    partition: str
    is_default: bool
    seconds: int  # 0 is unlimited
    cpus: int
    memory_mb: int
    gpus: dict[str, int]  # by type; "" has none
    shards: int


def parse_gres(text: str) -> tuple[dict[str, int], int]:
    """GPUs by type, and shards, from a list like `gpu:a100:4(S:0-1),shard:16`."""
    gpus: Counter[str] = Counter()
    shards = 0
    for entry in re.sub(r"(?<!:)\(.*?\)", "", text).split(","):
        kind, *rest = [part for part in entry.split(":") if part != "no_consume"] or [""]
        count = int(rest.pop()) if rest and rest[-1].isdecimal() else 1
        if kind == "gpu":
            gpus[":".join(rest)] += count
        shards += count if kind == "shard" else 0
    return dict(gpus), shards


def parse_limit(text: str) -> int:
    return parse_duration(text) if text[:1].isdecimal() else 0


def parse_nodes(text: str) -> list[Node]:
    nodes = []
    for line in text.splitlines():
        if len(fields := line.strip().split("|")) == 6 and fields[0]:
            name, partition, limit, *sizes, gres = fields
            cpus, memory = (int(re.sub(r"\D", "", size) or 0) for size in sizes)
            where = partition.rstrip("*"), partition.endswith("*"), parse_limit(limit)
            nodes.append(Node(name, *where, cpus, memory, *parse_gres(gres)))
    return nodes


def check_fit(resources: Resources, nodes: list[Node]) -> None:
    """Raise if no partition could ever run it. Corrects the letter case of names."""
    partitions = {node.partition.lower(): node.partition for node in nodes}
    named = []
    for name in filter(None, (resources.partition or "").split(",")):
        if name.lower() not in partitions:
            raise OptionError(
                f"There is no partition {name!r}.{suggest(name, partitions.values())} "
                f"The cluster has: {', '.join(partitions.values())}."
            )
        named.append(name if name in partitions.values() else partitions[name.lower()])
    resources.partition = ",".join(named) or None
    types = {kind.lower(): kind for node in nodes for kind in node.gpus if kind}
    if resources.gpu_type and resources.gpus:
        if resources.gpu_type.lower() not in types:
            have = f"The cluster has: {', '.join(types.values())}." if types else "Leave it out."
            hint = suggest(resources.gpu_type, types.values())
            raise OptionError(f"There is no GPU type {resources.gpu_type!r}.{hint} {have}")
        resources.gpu_type = types[resources.gpu_type.lower()]
    # With none named, a site's plugin may choose any partition.
    candidates = named or sorted(
        partitions.values(), key=lambda p: not any(n.is_default for n in nodes if n.partition == p)
    )
    by_partition = [[node for node in nodes if node.partition == name] for name in candidates]
    faults = [_fault(resources, each) for each in by_partition]
    if faults and all(faults):
        others = "" if named or len(faults) == 1 else " No other partition fits either."
        is_time = all(_is_over_time(resources, each) for each in by_partition)
        raise (OverTime if is_time else OptionError)(f"{faults[0]}{others}")


def _is_over_time(resources: Resources, nodes: list[Node]) -> bool:
    # A QOS or a reservation can be allowed past the partition's limit.
    is_over = 0 < nodes[0].seconds < (resources.seconds or 0)
    return is_over and not (resources.qos or resources.reservation)


def _fault(resources: Resources, nodes: list[Node]) -> str | None:
    where = f"partition {nodes[0].partition}"
    limit, wanted = nodes[0].seconds, resources.seconds or 0
    if _is_over_time(resources, nodes):
        return (
            f"--time asks for {format_duration(wanted)}, but {where} allows "
            f"{format_duration(limit)}. Ask for less, or use --requeue to go on past the limit."
        )
    if resources.nodes > len(nodes):
        return f"The job asks for {resources.nodes} nodes, but {where} has {len(nodes)}."

    def gpus(node: Node) -> int:
        return (
            node.gpus.get(resources.gpu_type, 0) if resources.gpu_type else sum(node.gpus.values())
        )

    memory = resources.memory_mb or 0
    kind = f"{resources.gpu_type or ''} GPU".strip()
    demands = [
        (resources.gpus_per_node, gpus, lambda n: count_of(n, kind)),
        (resources.shards, lambda node: node.shards, lambda n: count_of(n, "GPU shard")),
        (resources.cpus_per_node, lambda node: node.cpus, lambda n: count_of(n, "CPU")),
        (memory, lambda node: node.memory_mb, lambda n: f"{format_size(n * 2**20)} of memory"),
    ]
    fitting = nodes
    for amount, offered, words in demands:
        most = max(map(offered, fitting))
        fitting = [node for node in fitting if offered(node) >= amount]
        if not fitting:
            spread = (
                " Use --nodes to spread them." if offered is gpus and most and nodes[1:] else ""
            )
            return (
                f"The job asks for {words(amount)} on a node, but the largest in {where} "
                f"has {words(most)}.{spread}"
            )
    if len(fitting) < resources.nodes:
        return f"The job asks for {resources.nodes} such nodes, but {where} has {len(fitting)}."
    return None
