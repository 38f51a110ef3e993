"""Who may ask for what: Slurm's accounts, QOS and partition rules."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import NamedTuple

from ...errors import suggest
from ...resources import Resources, format_duration
from .cluster import parse_limit
from .reasons import over_limit

CONFIG = ["scontrol", "show", "config"]
PARTITIONS = ["scontrol", "--all", "--oneliner", "show", "partition"]
RESERVATIONS = ["scontrol", "--oneliner", "show", "reservation"]
USERS = [
    *("sacctmgr", "-nP", "show", "user", "withassoc"),
    "format=User,Cluster,DefaultAccount,Account,Partition,QOS,DefaultQOS,MaxWall,MaxTRES,GrpTRES",
]
PARENTS = ["sacctmgr", "-nP", "show", "assoc", "format=Cluster,Account,ParentName"]
QOS = [
    *("sacctmgr", "-nP", "show", "qos"),
    "format=Name,Flags,MaxWall,MaxTRES,MaxTRESPU,MaxTRESPA,MaxTRESPerNode,GrpTRES",
]
_FIELD_OF = {"cpu": "cpus", "mem": "memory", "gres/shard": "shards"}

Limits = dict[tuple[int, str], str]  # by Slurm's column, and what it counts


class Association(NamedTuple):
    account: str
    is_default: bool
    partition: str
    qos: list[str]
    default_qos: str
    limits: Limits


def parse_config(text: str) -> dict[str, str]:
    return dict(re.findall(r"^(\w+)\s*= (.*?)\s*$", text, re.M))


def parse_records(text: str, key: str) -> dict[str, dict[str, str]]:
    """scontrol's lines of `Name=Value`, by the value of `key`."""
    records = [dict(re.findall(r"(\w+)=(\S*)", line)) for line in text.splitlines()]
    return {record[key]: record for record in records if key in record}


def _rows(text: str, width: int) -> list[list[str]]:
    return [row for line in text.splitlines() if len(row := line.split("|")) == width]


def _limits(wall: str, columns: dict[int, str]) -> Limits:
    limits = {(0, "time"): wall} if wall else {}
    for column, text in columns.items():
        limits |= {(column, name): most for name, most in re.findall(r"([^,=]+)=([^,]+)", text)}
    return limits


def parse_users(text: str, cluster: str | None) -> dict[str, list[Association]]:
    users: dict[str, list[Association]] = {}
    for user, where, default, account, partition, qos, usual, wall, job, group in _rows(text, 10):
        if account and cluster in (None, where):
            names = list(filter(None, qos.split(",")))
            limits = _limits(wall, {1: job, 5: group})
            users.setdefault(user, []).append(
                Association(account, account == default, partition, names, usual, limits)
            )
    return users


def inherits_accounts(config: dict[str, str]) -> bool:
    """From Slurm 23.02, a partition's AllowAccounts covers their sub-accounts too."""
    version = re.match(r"(\d+)\.", config.get("SLURM_VERSION", ""))
    return version is None or int(version[1]) >= 23


def parse_parents(text: str, cluster: str | None) -> dict[str, str]:
    rows = _rows(text, 3)
    return {
        account: parent for where, account, parent in rows if parent and cluster in (None, where)
    }


def parse_qos(text: str) -> dict[str, tuple[bool, Limits]]:
    """For each QOS, whether it overrides a partition's, and its limits."""
    return {
        name: ("OverPartQOS" in flags, _limits(wall, dict(enumerate(columns, 1))))
        for name, flags, wall, *columns in _rows(text, 8)
    }


def limits_accounts(partitions: dict[str, dict[str, str]]) -> bool:
    rules = partitions.values()
    return any(
        rule.get("AllowAccounts", "ALL") != "ALL" or "DenyAccounts" in rule for rule in rules
    )


def shared_limits(text: str, qos: str) -> str:
    """Those of a QOS that several jobs count against: a user's, an account's, or all."""
    _, limits = parse_qos(text).get(qos, (False, {}))
    return ",".join(f"{name}={most}" for (n, name), most in limits.items() if n in (2, 3, 5))


@dataclass
class Access:
    """One user's rights. What Slurm did not tell us is empty, and is then left to Slurm."""

    groups: Collection[str] = ()
    associations: list[Association] = field(default_factory=list)
    partitions: dict[str, dict[str, str]] = field(default_factory=dict)
    qos: dict[str, tuple[bool, Limits]] = field(default_factory=dict)
    enforces_limits: bool = False
    parents: dict[str, str] | None = None  # of accounts; None where Slurm does not look at them

    @property
    def accounts(self) -> list[str]:
        return list(dict.fromkeys(each.account for each in self.associations))

    @property
    def default_partition(self) -> str | None:
        return next(
            (n for n, rule in self.partitions.items() if rule.get("Default") == "YES"), None
        )

    def _association(self, account: str | None, partition: str | None) -> Association | None:
        fitting = [
            each
            for each in self.associations
            if (each.account == account if account else each.is_default)
            and each.partition in ("", partition or each.partition)
        ]
        return max(fitting, key=lambda each: bool(each.partition), default=None)

    def may_use(self, partition: str, account: str | None) -> bool:
        rule, association = (
            self.partitions.get(partition, {}),
            self._association(account, partition),
        )
        if account and self.associations and not association:
            return False

        def lets(kind: str, names: Collection[str]) -> bool:
            allowed, denied = rule.get(f"Allow{kind}", "ALL"), rule.get(f"Deny{kind}", "")
            if not names or allowed == "ALL":
                return not set(names) & set(denied.split(","))
            return bool(set(names) & set(allowed.split(",")))

        accounts = self._with_parents(association.account) if association else []
        return lets("Groups", self.groups) and lets("Accounts", accounts)

    def _with_parents(self, account: str) -> list[str]:
        """Empty if they count, and the site does not show them all."""
        line = [account]
        while self.parents is not None and line[-1] != "root":
            if (parent := self.parents.get(line[-1])) is None or parent in line:
                return []
            line.append(parent)
        return line

    def refusal(self, resources: Resources) -> tuple[str, str] | None:
        """The field that Slurm would refuse, or leave pending for ever, and why."""
        account, partition = resources.account, resources.partition
        if account and self.associations and account not in self.accounts:
            return "account", (
                f"You are not in the Slurm account {account!r}.{suggest(account, self.accounts)} "
                f"Yours are: {', '.join(self.accounts)}."
            )
        if partition and not self.may_use(partition, account):
            return "partition", f"Your groups and account may not use the partition {partition}."
        for (_, name), (most, owner) in self._in_force(resources).items():
            if name == "time" and (resources.seconds or 0) > (seconds := parse_limit(most)) > 0:
                return "time", f"It is more than {owner} allows ({format_duration(seconds)})."
            if name != "time" and over_limit(resources, f"{name}={most}"):
                return _FIELD_OF.get(name, "gpus"), (
                    f"It asks for more than {owner} allows ({name}={most}), so it would never "
                    "start. Ask for less."
                )
        return None

    def _in_force(self, resources: Resources) -> dict[tuple[int, str], tuple[str, str]]:
        """Each limit and whose it is. Slurm takes the first that is set, not the least."""
        partition = resources.partition or self.default_partition
        association = self._association(resources.account, partition)
        if not (self.enforces_limits and association):
            return {}
        only = association.qos[0] if len(association.qos) == 1 else "normal"
        names = [self.partitions.get(partition or "", {}).get("QoS", "")]
        names.append(resources.qos or association.default_qos or only)
        if self.qos.get(names[1], (False,))[0]:
            names.reverse()
        layers = [(f"the QOS {name}", self.qos[name][1]) for name in names if name in self.qos]
        layers.append((f"the account {association.account}", association.limits))
        return {k: (most, owner) for owner, limits in layers[::-1] for k, most in limits.items()}
