"""Whether a pending job can never start. It is cancelled on this word, so doubt means no."""

import re

from ...resources import Resources
from . import reasons, rights
from .client import Client
from .queue import Row

_SHARED_LIMIT = re.compile(r"(QOS)?Max\w+Per(User|Account)|QOSGrp")


def why_pending(client: Client, resources: Resources, row: Row) -> tuple[str, bool]:
    """The reason in words, and whether waiting cannot help."""
    words, never = reasons.explain(row.reason)
    if row.reason == "DependencyNeverSatisfied":
        return words, never
    if _SHARED_LIMIT.match(row.reason) and (limit := _exceeded_alone(client, resources, row)):
        return f"It asks for more than the QOS {row.qos} allows ({limit}).", True
    if row.reason in ("PartitionNodeLimit", "PartitionConfig"):
        most = (_only_partition(client, row) or {}).get("MaxNodes", "")
        if most.isdecimal() and resources.nodes > int(most):
            return f"It asks for more nodes than the partition allows one job ({most}).", True
    return words, never and _only_partition(client, row) is not None


def _exceeded_alone(client: Client, resources: Resources, row: Row) -> str | None:
    """The shared limit of its QOS that the job would exceed even if no other job ran.

    Slurm gives the same reason to a job that only has to wait for its owner's others.
    """
    table = client.text("qos", 60, *rights.QOS)
    limit = reasons.over_limit(resources, rights.shared_limits(table, row.qos))
    rule = _only_partition(client, row) if limit else None
    if limit is None or rule is None:
        return None
    # The partition's QOS comes before the job's, and may allow more of the same resource.
    of_partition = rights.shared_limits(table, rule.get("QoS", ""))
    is_overridden = limit.partition("=")[0] + "=" in of_partition
    return None if is_overridden and not reasons.over_limit(resources, of_partition) else limit


def _only_partition(client: Client, row: Row) -> dict[str, str] | None:
    """The rules of the job's partition. None if it has several: the reason is of one alone.

    Slurm is asked, because a site's plugin may have added to those that the user named.
    """
    names = client.text(f"partition-of-{row.id}", 60, *partitions_query(row.id)).split()
    if not names or "," in names[0]:
        return None
    return client.partitions().get(names[0], {})


def partitions_query(slurm_id: str) -> list[str]:
    return ["squeue", "--noheader", f"--jobs={slurm_id}", "--format=%P"]
