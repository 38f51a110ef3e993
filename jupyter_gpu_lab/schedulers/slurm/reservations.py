"""Slurm's reservations: what each holds, when, and for whom."""

import re
from collections.abc import Collection
from itertools import product
from typing import NamedTuple

from ...debug import suppress
from .cluster import number_in


class Owner(NamedTuple):
    """Whose job it is. `accounts` are those that it may run under."""

    user: str
    groups: Collection[str] = ()
    accounts: Collection[str] = ()


class Reservation(NamedTuple):
    name: str
    start: int  # seconds since 1970
    end: int
    nodes: frozenset[str]
    cpus: int  # on all its nodes together, like `gpus`
    cpus_by_node: dict[str, int]  # Slurm may give these for one that holds only some cores
    gpus: int  # if it names any
    flags: list[str]
    users: list[str]  # here and in accounts, a name after a minus is barred
    groups: list[str]
    accounts: list[str]

    def overlaps(self, start: float, end: float) -> bool:
        return self.start <= end and start < self.end

    def admits(self, owner: Owner) -> bool:
        rules = [
            (self.users, [owner.user]),
            (self.groups, owner.groups),
            (self.accounts, owner.accounts),
        ]
        passed = [_lets_in(listed, names) for listed, names in rules if listed]
        return bool(passed) and all(passed)

    def serves(self, named: str | None, owner: Owner) -> bool:
        """Whether a job may run in it: one that names it, or any that a magnetic one admits."""
        if named:
            return self.name in named.split(",")
        return "MAGNETIC" in self.flags and self.admits(owner)


def _lets_in(listed: list[str], names: Collection[str]) -> bool:
    if listed[0].startswith("-"):
        return not names or any(f"-{name}" not in listed for name in names)
    return any(name in listed for name in names)


def parse_reservations(text: str) -> dict[str, Reservation]:
    """From the output of `rights.RESERVATIONS`, by name."""
    found = {}
    for line in text.splitlines():
        with suppress(KeyError, ValueError):  # such as "No reservations in the system"
            reservation = _parse_line(line.partition(" Comment=")[0])
            found[reservation.name] = reservation
    return found


def _parse_line(line: str) -> Reservation:
    record = {key: value for key, value in re.findall(r"(\w+)=(\S*)", line) if value != "(null)"}
    tres = dict(re.findall(r"([^,=]+)=([^,]+)", record.get("TRES", "")))
    typed = sum(number_in(count) for name, count in tres.items() if name.startswith("gres/gpu:"))
    gpus = number_in(tres.get("gres/gpu", "")) or typed
    all_cores = number_in(record.get("CoreCnt", ""))
    cpus = number_in(tres.get("cpu", "")) or all_cores
    threads = max(cpus // max(all_cores, 1), 1)
    cores = re.findall(r"NodeName=(\S+) CoreIDs=(\S*)", line)

    def names(key: str) -> list[str]:
        return list(filter(None, record.get(key, "").split(",")))

    return Reservation(
        name=record["ReservationName"],
        start=int(record["StartTime"]),
        end=int(record["EndTime"]),
        nodes=frozenset(expand_nodes(record.get("Nodes", ""))),
        cpus=cpus,
        cpus_by_node={node: len(_expand(ids)) * threads for node, ids in cores},
        gpus=gpus,
        flags=names("Flags"),
        users=names("Users"),
        groups=names("Groups"),
        accounts=names("Accounts"),
    )


def expand_nodes(text: str) -> list[str]:
    """The names in a list like `head,gpu[01-03,7]-[1-2]`, with no call of scontrol for each."""
    names: list[str] = []
    for entry in re.findall(r"(?:\[[^]]*]|[^,[])+", text):
        parts = re.split(r"\[([^]]*)]", entry)  # the odd ones were in brackets
        choices = [_expand(part) if place % 2 else [part] for place, part in enumerate(parts)]
        names += map("".join, product(*choices))
    return names


def _expand(ranges: str) -> list[str]:
    """The numbers in `01-03,7`, with their leading zeros."""
    return [
        str(number).zfill(len(first))
        for first, last in re.findall(r"(\d+)(?:-(\d+))?", ranges)
        for number in range(int(first), int(last or first) + 1)
    ]
