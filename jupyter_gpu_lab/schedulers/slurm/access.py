"""What this user may ask Slurm for, and how long this process's own allocation lasts."""

import getpass
import os
import time
from pathlib import Path

from ..partitions import Account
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


def accounts_for(access: rights.Access, partition: str) -> list[Account] | None:
    """Those with which the user may use it, each with its QOS. None if it is closed to them."""
    rule = access.partitions.get(partition, {})
    accounts: dict[str, Account] = {}
    # An association with this partition comes after the account's general one, and replaces it.
    for each in sorted(access.associations, key=lambda each: each.partition):
        if each.partition in ("", partition) and access.may_use(partition, each.account):
            qos = [name for name in each.qos if _allows_qos(rule, name)]
            accounts[each.account] = Account(name=each.account, default=each.is_default, qos=qos)
    if rule.get("State", "UP") != "UP" or (access.associations and not accounts):
        return None
    return list(accounts.values())


def _allows_qos(rule: dict[str, str], name: str) -> bool:
    allowed, denied = rule.get("AllowQos", ""), rule.get("DenyQos", "")
    return name not in denied.split(",") and (allowed in ("", "ALL") or name in allowed.split(","))


def allocation_seconds(home: Path, timeout: float) -> float | None:
    """The time left, or None outside a job and in one with no limit."""
    job = os.environ.get("SLURM_JOB_ID", "")
    if not job.isdecimal():
        return None
    ask = ("squeue", "--noheader", f"--jobs={job}", "--format=%L")
    answer = Client(home, timeout).ask(f"left-{job}", SHAPE_SECONDS, *ask)
    if words := (answer.value or "").split():
        left = words[0]
        _ends[job] = answer.asked + parse_limit(left) if left[0].isdecimal() else None
    planned = os.environ.get("SLURM_JOB_END_TIME", "")  # from Slurm 23.02, and never extended
    end = _ends.get(job, int(planned) if planned.isdecimal() else None)
    return None if end is None else max(end - time.time(), 0)
