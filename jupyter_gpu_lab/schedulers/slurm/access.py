"""What this user may ask Slurm for, and how long this process's own allocation lasts."""

import getpass
import os
import time
from pathlib import Path
from typing import Any

from . import rights
from .client import SHAPE_SECONDS, Client
from .cluster import parse_limit

_ends: dict[str, float | None] = {}  # the last that Slurm said, which an outage does not change


def own_access(client: Client) -> rights.Access:
    """Without the user's groups: sinfo hides the partitions that are closed to those."""
    user, config = getpass.getuser(), client.config()
    cluster = config.get("ClusterName")
    accounts = client.text("own-accounts", SHAPE_SECONDS, *rights.USERS, f"name={user}")
    associations = rights.parse_users(accounts, cluster).get(user, [])
    access = rights.Access((), associations, client.partitions())
    if rights.inherits_accounts(config) and rights.limits_accounts(access.partitions):
        parents = client.text("parents", SHAPE_SECONDS, *rights.PARENTS)
        access.parents = rights.parse_parents(parents, cluster)
    return access


def accounts_for(access: rights.Access, partition: str) -> list[dict[str, Any]] | None:
    """Those with which the user may use it, each with its QOS. None if it is closed to them."""
    rule = access.partitions.get(partition, {})
    allowed, denied = (rule.get(key, "").split(",") for key in ("AllowQos", "DenyQos"))
    accounts = {
        each.account: {
            "name": each.account,
            "default": each.is_default,
            "qos": [
                name
                for name in each.qos
                if name not in denied and (allowed in ([""], ["ALL"]) or name in allowed)
            ],
        }
        for each in sorted(access.associations, key=lambda each: each.partition)
        if each.partition in ("", partition) and access.may_use(partition, each.account)
    }
    is_open = rule.get("State", "UP") == "UP" and (accounts or not access.associations)
    return list(accounts.values()) if is_open else None


def allocation_seconds(home: Path, timeout: float) -> float | None:
    """The time left, or None outside a job and in one with no limit."""
    if not (job := os.environ.get("SLURM_JOB_ID", "")).isdecimal():
        return None
    ask = ("squeue", "--noheader", f"--jobs={job}", "--format=%L")
    answer = Client(home, timeout).ask(f"left-{job}", SHAPE_SECONDS, *ask)
    if words := (answer.value or "").split():
        _ends[job] = answer.asked + parse_limit(words[0]) if words[0][0].isdecimal() else None
    planned = os.environ.get("SLURM_JOB_END_TIME", "")  # from Slurm 23.02, and never extended
    end = _ends.get(job, int(planned) if planned.isdecimal() else None)
    return None if end is None else max(end - time.time(), 0)
