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
_QOS_COLUMNS = ("MaxTRES", "MaxTRESPU", "MaxTRESPA", "MaxTRESPerNode", "GrpTRES")
QOS = ["sacctmgr", "-nP", "show", "qos", f"format=Name,Flags,MaxWall,{','.join(_QOS_COLUMNS)}"]
_FIELD_OF = {"cpu": "cpus", "mem": "memory", "gres/shard": "shards"}
_SHARED_COLUMNS = ("MaxTRESPU", "MaxTRESPA", "GrpTRES")


class LimitKey(NamedTuple):
    column: str  # Slurm's, such as MaxTRES
    resource: str  # such as `cpu` or `gres/gpu`, or `time`


Limits = dict[LimitKey, str]


class Qos(NamedTuple):
    overrides_partitions: bool  # its limits come before those of a partition's own QOS
    limits: Limits


class _LimitInForce(NamedTuple):
    most: str
    owner: str  # in words


class Refusal(NamedTuple):
    field: str  # of the hub's form
    words: str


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
    rows = [line.split("|") for line in text.splitlines()]
    return [row for row in rows if len(row) == width]


def _limits(wall: str, columns: dict[str, str]) -> Limits:
    """Each column is a list such as `cpu=8,gres/gpu=1`."""
    limits = {LimitKey("MaxWall", "time"): wall} if wall else {}
    for column, text in columns.items():
        for resource, most in re.findall(r"([^,=]+)=([^,]+)", text):
            limits[LimitKey(column, resource)] = most
    return limits


def parse_users(text: str, cluster: str | None) -> dict[str, list[Association]]:
    users: dict[str, list[Association]] = {}
    for user, where, default, account, partition, qos, usual, wall, job, group in _rows(text, 10):
        if account and cluster in (None, where):
            association = Association(
                account=account,
                is_default=account == default,
                partition=partition,
                qos=list(filter(None, qos.split(","))),
                default_qos=usual,
                limits=_limits(wall, {"MaxTRES": job, "GrpTRES": group}),
            )
            users.setdefault(user, []).append(association)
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


def parse_qos(text: str) -> dict[str, Qos]:
    found = {}
    for name, flags, wall, *columns in _rows(text, 3 + len(_QOS_COLUMNS)):
        limits = _limits(wall, dict(zip(_QOS_COLUMNS, columns, strict=True)))
        found[name] = Qos("OverPartQOS" in flags, limits)
    return found


def limits_accounts(partitions: dict[str, dict[str, str]]) -> bool:
    rules = partitions.values()
    return any(
        rule.get("AllowAccounts", "ALL") != "ALL" or "DenyAccounts" in rule for rule in rules
    )


def shared_limits(text: str, qos: str) -> str:
    """Those of a QOS that several jobs count against: a user's, an account's, or all."""
    found = parse_qos(text).get(qos)
    limits = found.limits if found else {}
    shared = [key for key in limits if key.column in _SHARED_COLUMNS]
    return ",".join(f"{key.resource}={limits[key]}" for key in shared)


@dataclass
class Access:
    """One user's rights. What Slurm did not tell us is empty, and is then left to Slurm."""

    groups: Collection[str] = ()
    associations: list[Association] = field(default_factory=list)
    partitions: dict[str, dict[str, str]] = field(default_factory=dict)
    qos: dict[str, Qos] = field(default_factory=dict)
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
        """One for this partition comes before the account's general one."""
        fitting = [
            each
            for each in self.associations
            if (each.account == account if account else each.is_default)
            and each.partition in ("", partition or each.partition)
        ]
        return max(fitting, key=lambda each: bool(each.partition), default=None)

    def may_use(self, partition: str, account: str | None) -> bool:
        rule = self.partitions.get(partition, {})
        association = self._association(account, partition)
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
            parent = self.parents.get(line[-1])
            if parent is None or parent in line:
                return []
            line.append(parent)
        return line

    def refusal(self, resources: Resources) -> Refusal | None:
        """What Slurm would refuse, or leave pending for ever."""
        account, partition = resources.account, resources.partition
        if account and self.associations and account not in self.accounts:
            return Refusal(
                "account",
                f"You are not in the Slurm account {account!r}.{suggest(account, self.accounts)} "
                f"Yours are: {', '.join(self.accounts)}.",
            )
        if partition and not self.may_use(partition, account):
            words = f"Your groups and account may not use the partition {partition}."
            return Refusal("partition", words)
        for key, (most, owner) in self._in_force(resources).items():
            if key.resource == "time":
                seconds = parse_limit(most)
                if 0 < seconds < (resources.seconds or 0):
                    words = f"It is more than {owner} allows ({format_duration(seconds)})."
                    return Refusal("time", words)
            elif over_limit(resources, f"{key.resource}={most}"):
                return Refusal(
                    _FIELD_OF.get(key.resource, "gpus"),
                    f"It asks for more than {owner} allows ({key.resource}={most}), so it would "
                    "never start. Ask for less.",
                )
        return None

    def _in_force(self, resources: Resources) -> dict[LimitKey, _LimitInForce]:
        """Of each limit Slurm takes the first that is set, not the least. The order is the
        partition's QOS, the job's QOS, and the association, unless the job's QOS overrides."""
        partition = resources.partition or self.default_partition
        association = self._association(resources.account, partition)
        if not (self.enforces_limits and association):
            return {}
        partitions_qos = self.partitions.get(partition or "", {}).get("QoS", "")
        fallback = association.qos[0] if len(association.qos) == 1 else "normal"
        jobs_qos = resources.qos or association.default_qos or fallback
        names = [partitions_qos, jobs_qos]
        if jobs_qos in self.qos and self.qos[jobs_qos].overrides_partitions:
            names.reverse()
        layers = [(f"the QOS {name}", self.qos[name].limits) for name in names if name in self.qos]
        layers.append((f"the account {association.account}", association.limits))
        in_force = {}
        for owner, limits in reversed(layers):
            for key, most in limits.items():
                in_force[key] = _LimitInForce(most, owner)
        return in_force
