"""Asks one cluster, through the cache."""

from functools import partial
from pathlib import Path

from ...resources import Resources
from ...store.records import Queued
from . import commands, rights
from .cache import Answer, Cache
from .queue import SQUEUE, Queue, parse_queue
from .sbatch import clusters_in

SHAPE_SECONDS = 600  # what the cluster has, and its settings, seldom change


class Client:
    """`cluster` is for Slurm's `--clusters`. With None, the commands go to this host's own."""

    def __init__(self, home: Path, timeout: float, cluster: str | None = None) -> None:
        self.timeout, self.cluster = timeout, cluster
        self.cache = Cache(home, cluster)

    def run(self, *argv: str) -> str:
        return commands.run(commands.on(self.cluster, argv), self.timeout)

    def ask(self, name: str, max_age: float, *argv: str) -> Answer:
        return self.cache.get(name, max_age, partial(self.run, *argv))

    def text(self, name: str, max_age: float, *argv: str) -> str:
        """The answer, or nothing if Slurm will not give it."""
        return self.ask(name, max_age, *argv).value or ""

    def config(self) -> dict[str, str]:
        answer = self.ask("config", SHAPE_SECONDS, *rights.CONFIG)
        if answer.error:  # as in an outage, which is not to be remembered for long
            answer = self.ask("config", 10, *rights.CONFIG)
        return rights.parse_config(answer.value or "")

    def partitions(self) -> dict[str, dict[str, str]]:
        text = self.text("partitions", SHAPE_SECONDS, *rights.PARTITIONS)
        return rights.parse_records(text, "PartitionName")

    def queue(self, max_age: float) -> Queue:
        answer = self.cache.get("queue", max_age, lambda: parse_queue(self.run(*SQUEUE)))
        return Queue(answer.value or {}, answer.stamp, answer.error)


def client_for(
    home: Path, timeout: float, resources: Resources, queued: Queued | None = None
) -> Client:
    """For the cluster that a request names. Of several, sbatch chooses one, which is recorded."""
    cluster = clusters_in(resources)
    if cluster and queued and queued.cluster:
        cluster = queued.cluster
    return Client(home, timeout, cluster)
