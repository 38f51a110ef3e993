"""What the cluster has, and whether a request could ever fit."""

import re
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from ...errors import OptionError, suggest
from ...resources import Resources, count_of, format_duration, format_size, parse_duration

SINFO = ["sinfo", "--all", "--Node", "--noheader", "--format=%N|%P|%l|%c|%m|%G"]
_ENTRY = re.compile(r"(?:\(.*?\)|[^,(])+")  # a comma in brackets does not end one
_DETAIL = re.compile(r"(?<!:)\((.*?)\)")  # as in `gpu:4(S:0-1)`, not the type in `gpu:(null):4`


class Misfit(OptionError):
    """No partition could run the request. `plain` says so without naming a submit's options."""

    def __init__(self, message: str, plain: str | None = None) -> None:
        super().__init__(message)
        self.plain = plain or message


class UnknownGpuType(Misfit):
    """No node at all has that type."""


class OverTime(Misfit):
    """sbatch takes such a job, and leaves it pending for ever."""


class GresEntry(NamedTuple):
    name: str
    kind: str  # "" has none
    amount: int
    detail: str  # what follows in brackets


class Gres(NamedTuple):
    gpus: dict[str, int]  # by type; "" has none
    shards: int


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


def gres_entries(text: str) -> list[GresEntry]:
    """From a list like `gpu:a100:4(S:0-1),shard:16`."""
    entries = []
    for entry in _ENTRY.findall(text):
        words, detail = [*_DETAIL.split(entry), ""][:2]
        name, *rest = [part for part in words.split(":") if part != "no_consume"] or [""]
        amount = int(rest.pop()) if rest and rest[-1].isdecimal() else 1
        kind = ":".join(rest).replace("(null)", "")
        entries.append(GresEntry(name, kind, amount, detail))
    return entries


def parse_gres(text: str) -> Gres:
    gpus: Counter[str] = Counter()
    shards = 0
    for entry in gres_entries(text):
        if entry.name == "gpu":
            gpus[entry.kind] += entry.amount
        elif entry.name == "shard":
            shards += entry.amount
    return Gres(dict(gpus), shards)


def parse_limit(text: str) -> int:
    """Seconds, or 0 for a word such as `infinite`."""
    return parse_duration(text) if text[:1].isdecimal() else 0


def number_in(text: str) -> int:
    """sinfo may add a sign, as in `32+`, or print `N/A`."""
    return int(re.sub(r"\D", "", text) or 0)


def parse_nodes(text: str) -> list[Node]:
    nodes = []
    for line in text.splitlines():
        fields = line.strip().split("|")
        if len(fields) != 6 or not fields[0]:
            continue
        name, partition, limit, cpus, memory, gres = fields
        gpus, shards = parse_gres(gres)
        node = Node(
            name=name,
            partition=partition.rstrip("*"),
            is_default=partition.endswith("*"),
            seconds=parse_limit(limit),
            cpus=number_in(cpus),
            memory_mb=number_in(memory),
            gpus=gpus,
            shards=shards,
        )
        nodes.append(node)
    return nodes


def check_fit(resources: Resources, nodes: list[Node]) -> None:
    """Raise `Misfit` if no partition could ever run it. Corrects the letter case of names."""
    partitions: dict[str, list[Node]] = {}
    for node in nodes:
        partitions.setdefault(node.partition, []).append(node)
    given = filter(None, (resources.partition or "").split(","))
    named = [_spelled_partition(name, list(partitions)) for name in given]
    resources.partition = ",".join(named) or None
    if resources.gpu_type and resources.gpus:
        resources.gpu_type = _spelled_gpu_type(resources.gpu_type, nodes)
    # With none named, a site's plugin may choose any partition. We speak of the default one.
    candidates = named or sorted(partitions, key=lambda name: not partitions[name][0].is_default)
    misfits = []
    for name in candidates:
        misfit = _misfit_in(partitions[name], resources)
        if misfit is None:
            return
        misfits.append(misfit)
    if misfits:
        others = "" if named or len(misfits) == 1 else " No other partition fits either."
        kind = OverTime if all(isinstance(each, OverTime) for each in misfits) else Misfit
        raise kind(f"{misfits[0]}{others}", misfits[0].plain + others)


def _spelled_partition(name: str, partitions: list[str]) -> str:
    if name in partitions:
        return name
    by_lower = {each.lower(): each for each in partitions}
    if name.lower() not in by_lower:
        raise Misfit(
            f"There is no partition {name!r}.{suggest(name, partitions)} "
            f"The cluster has: {', '.join(partitions)}."
        )
    return by_lower[name.lower()]


def _spelled_gpu_type(name: str, nodes: list[Node]) -> str:
    types = {kind.lower(): kind for node in nodes for kind in node.gpus if kind}
    if name.lower() not in types:
        have = f"The cluster has: {', '.join(types.values())}." if types else "Leave it out."
        hint = suggest(name, types.values())
        raise UnknownGpuType(f"There is no GPU type {name!r}.{hint} {have}")
    return types[name.lower()]


class _Demand(NamedTuple):
    """One thing that the job needs of each node."""

    amount: int
    offered_by: Callable[[Node], int]
    in_words: Callable[[int], str]
    can_spread: bool = False


def _demands(resources: Resources) -> list[_Demand]:
    def gpus_of(node: Node) -> int:
        if resources.gpu_type:
            return node.gpus.get(resources.gpu_type, 0)
        return sum(node.gpus.values())

    gpu = f"{resources.gpu_type or ''} GPU".strip()
    return [
        _Demand(resources.gpus_per_node, gpus_of, lambda n: count_of(n, gpu), can_spread=True),
        _Demand(resources.shards, lambda node: node.shards, lambda n: count_of(n, "GPU shard")),
        _Demand(resources.cpus_per_node, lambda node: node.cpus, lambda n: count_of(n, "CPU")),
        _Demand(
            resources.memory_mb or 0,
            lambda node: node.memory_mb,
            lambda n: f"{format_size(n * 2**20)} of memory",
        ),
    ]


def _misfit_in(nodes: list[Node], resources: Resources) -> Misfit | None:
    """Why the partition of these nodes cannot run the job."""
    where = f"partition {nodes[0].partition}"
    limit, wanted = nodes[0].seconds, resources.seconds or 0
    # A QOS or a reservation can be allowed past the partition's limit.
    if 0 < limit < wanted and not (resources.qos or resources.reservation):
        fact = f"asks for {format_duration(wanted)}, but {where} allows {format_duration(limit)}."
        advice = "Ask for less, or use --requeue to go on past the limit."
        return OverTime(f"--time {fact} {advice}", f"The job {fact}")
    if resources.nodes > len(nodes):
        return Misfit(f"The job asks for {resources.nodes} nodes, but {where} has {len(nodes)}.")
    fitting = nodes
    for demand in _demands(resources):
        most = max(map(demand.offered_by, fitting))
        if most < demand.amount:
            fact = (
                f"The job asks for {demand.in_words(demand.amount)} on a node, but the largest "
                f"in {where} has {demand.in_words(most)}."
            )
            if demand.can_spread and most and len(nodes) > 1:
                return Misfit(f"{fact} Use --nodes to spread them.", fact)
            return Misfit(fact)
        fitting = [node for node in fitting if demand.offered_by(node) >= demand.amount]
    if len(fitting) < resources.nodes:
        return Misfit(
            f"The job asks for {resources.nodes} such nodes, but {where} has {len(fitting)}."
        )
    return None
