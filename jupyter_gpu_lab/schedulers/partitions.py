"""The records of what a backend has free, as the routes and `--json` give them."""

import time
from typing import TypedDict


class Tally(TypedDict):
    """Free is what a new job could have. What is down or reserved is neither busy nor free."""

    total: int
    busy: int
    free: int


class JobCounts(TypedDict):
    running: int
    pending: int


class Partition(TypedDict):
    name: str
    default: bool
    seconds: int | None  # its time limit
    gpus: dict[str, Tally]  # by type
    shards: Tally
    nodes: Tally
    cpus: Tally
    memory: Tally  # bytes
    jobs: JobCounts
    my_jobs: JobCounts
    notes: list[str]  # why GPUs that no job holds whole are not free
    time: float  # when the figures were read


class Account(TypedDict):
    name: str
    default: bool
    qos: list[str]


class OpenPartition(Partition):
    """One that the user may use."""

    accounts: list[Account]


def tally(total: int = 0, busy: int = 0) -> Tally:
    return Tally(total=total, busy=busy, free=total - busy)


def blank_partition(name: str) -> Partition:
    return Partition(
        name=name,
        default=False,
        seconds=None,
        gpus={},
        shards=tally(),
        nodes=tally(),
        cpus=tally(),
        memory=tally(),
        jobs=JobCounts(running=0, pending=0),
        my_jobs=JobCounts(running=0, pending=0),
        notes=[],
        time=time.time(),
    )
