"""The largest requests that a user could make from a profile, for the form to show.

The most of each amount cannot always be had at once: one group's limit may give more GPUs and
another's more CPUs, and so may two kinds of node. So the answer is rows, each allowed as a whole.
"""

from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

from jupyter_gpu_lab.schedulers.slurm.cluster import Misfit, Node, check_fit
from jupyter_gpu_lab.spawner.options.choices import AMOUNTS, Choice
from jupyter_gpu_lab.spawner.options.offer import Offer


class Place(NamedTuple):
    """What the form's lists say. An empty one stays as in the profile."""

    partition: str = ""
    account: str = ""
    gpu_type: str = ""


class Row(NamedTuple):
    """The most of each of the `AMOUNTS`, with GPUs or shards. 0 means that it cannot be set."""

    gpus: int
    shards: int
    cpus: int
    memory: int
    time: int

    def covers(self, other: "Row") -> bool:
        return all(own >= others for own, others in zip(self, other, strict=True))

    def cut_to(self, other: "Row") -> "Row":
        return Row(*map(min, self, other))


class Bounds:
    """For one user. Each step is remembered, since a large site has thousands of places."""

    def __init__(self, offer: Offer) -> None:
        self._offer = offer
        self._hub_allows = cache(self._rows_that_hub_and_nodes_allow)
        self._slurm_allows = cache(self._row_that_slurm_allows)
        self._usual_nodes = cache(self._nodes_with_no_partition_named)
        self._highest = {name: self._highest_allowed(name) for name in AMOUNTS}

    def rows(self, profile: Choice, place: Place) -> tuple[Row, ...]:
        """No row if that place is closed to the user."""
        if profile.account and place.account not in ("", profile.account):
            return ()
        rows = self._hub_allows(profile, place.partition, place.gpu_type)
        if not rows:
            return ()
        where = Place(
            place.partition or profile.partition or "",
            place.account or profile.account or "",
            place.gpu_type or profile.gpu_type or "",
        )
        most = self._slurm_allows(where, profile.qos)
        if most is None or (place.gpu_type and not most.gpus):
            return ()
        return _largest({row.cut_to(most) for row in rows})

    def _highest_allowed(self, name: str) -> int:
        amounts = [limit.amounts.get(name, 0) for limit in self._offer.limits]
        amounts += [getattr(each.choice, name) or 0 for each in self._offer.profiles]
        return max(amounts, default=0)

    def _rows_that_hub_and_nodes_allow(
        self, profile: Choice, partition: str, gpu_type: str
    ) -> tuple[Row, ...]:
        choice = replace(
            profile, partition=partition or profile.partition, gpu_type=gpu_type or profile.gpu_type
        )
        nodes = self._nodes(choice, profile)
        if gpu_type and nodes is not None and not any(gpu_type in node.gpus for node in nodes):
            return ()
        rows = {Row(**ceiling) for ceiling in self._offer.ceilings(choice, profile)}
        if nodes is not None:
            rows = {_on_node(row, node, choice) for row in rows for node in nodes}
        if gpu_type:  # a type needs whole GPUs
            rows = {row._replace(shards=0) for row in rows if row.gpus}
        return _largest(rows)

    def _nodes(self, choice: Choice, profile: Choice) -> list[Node] | None:
        """None where Slurm may be hiding some."""
        if not self._offer.sees_nodes(choice.partition):
            return None
        if not choice.partition:
            return self._usual_nodes(profile)
        return [node for node in self._offer.nodes if node.partition == choice.partition]

    def _nodes_with_no_partition_named(self, profile: Choice) -> list[Node]:
        """The default partition's, unless the profile relies on the site to choose another."""
        default = [node for node in self._offer.nodes if node.is_default]
        try:
            check_fit(profile.resources(), default)
        except Misfit:
            return self._offer.nodes
        return default or self._offer.nodes

    def _row_that_slurm_allows(self, place: Place, qos: str | None) -> Row | None:
        """None if the account may not use the partition."""
        partition, account, gpu_type = (name or None for name in place)
        where = Choice(partition, account, qos, gpu_type=gpu_type)
        if self._offer.access.refusal(where.resources()):
            return None
        return Row(*(self._most_that_slurm_allows(where, name) for name in AMOUNTS))

    def _most_that_slurm_allows(self, where: Choice, name: str) -> int:
        """The rules of accounts and QOS only say yes or no to a request, so this bisects."""

        def is_allowed(amount: int) -> bool:
            change: dict[str, Any] = {name: amount}
            return not self._offer.access.refusal(replace(where, **change).resources())

        ceiling = self._highest[name]
        if not ceiling or is_allowed(ceiling):
            return ceiling
        allowed, too_much = 0, ceiling
        while too_much - allowed > 1:
            middle = (allowed + too_much) // 2
            if is_allowed(middle):
                allowed = middle
            else:
                too_much = middle
        return allowed


def _largest(rows: set[Row]) -> tuple[Row, ...]:
    """Those that no other covers."""
    return tuple(sorted(row for row in rows if not any(each.covers(row) for each in rows - {row})))


def _on_node(most: Row, node: Node, choice: Choice) -> Row:
    gpus = node.gpus.get(choice.gpu_type, 0) if choice.gpu_type else sum(node.gpus.values())
    # A QOS or a reservation can be allowed past the partition's limit.
    is_timed = node.seconds and not (choice.qos or choice.reservation)
    return Row(
        gpus=min(most.gpus, gpus),
        shards=min(most.shards, node.shards),
        cpus=min(most.cpus, node.cpus),
        memory=min(most.memory, node.memory_mb),
        time=min(most.time, node.seconds) if is_timed else most.time,
    )
