"""What this user may ask Slurm for, and how long this process's own allocation lasts."""

import getpass
import os
import time
from pathlib import Path
from typing import Any

from . import commands, rights
from .cache import Cache
from .cluster import parse_limit

_SECONDS = 600

_ends: dict[str, float | None] = {}  # the last that Slurm said, which an outage does not change


def _ask(home: Path, timeout: float, name: str, *argv: str) -> tuple[str, float]:
    """The answer and its time. It is empty if there is none, as at a site without accounting."""
    answer = Cache(home).get(name, _SECONDS, lambda: commands.run(list(argv), timeout))
    return answer.value or "", answer.asked


def own_access(home: Path, timeout: float) -> rights.Access:
    """Without the user's groups: sinfo hides the partitions that are closed to those."""
    user = getpass.getuser()
    config, _ = _ask(home, timeout, "config", *rights.CONFIG)
    partitions, _ = _ask(home, timeout, "own-partitions", *rights.PARTITIONS)
    accounts, _ = _ask(home, timeout, "own-accounts", *rights.USERS, f"name={user}")
    users = rights.parse_users(accounts, rights.parse_config(config).get("ClusterName"))
    return rights.Access((), users.get(user, []), rights.parse_records(partitions, "PartitionName"))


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
    left, asked = _ask(home, timeout, f"left-{job}", *ask)
    if words := left.split():
        _ends[job] = asked + parse_limit(words[0]) if words[0][0].isdecimal() else None
    planned = os.environ.get("SLURM_JOB_END_TIME", "")  # from Slurm 23.02, and never extended
    end = _ends.get(job, int(planned) if planned.isdecimal() else None)
    return None if end is None else max(end - time.time(), 0)
