"""What a site's slurm.conf lets Slurm enforce and record. It accepts other limits, to no effect."""

from collections.abc import Mapping
from dataclasses import dataclass

from ..resources import format_duration
from ..schedulers.slurm import commands, rights
from ..schedulers.slurm.cluster import parse_limit
from .course import Course

# Slurm's name for what each of these limits counts.
RESOURCES = {
    "cpus": "cpu",
    "memory": "mem",
    "gpus": "gres/gpu",
    "shards": "gres/shard",
    "gpu_hours": "gres/gpu",
}


@dataclass(frozen=True)
class Policy:
    config: Mapping[str, str]  # what `scontrol show config` says

    def _lists(self, setting: str) -> list[str]:
        return self.config.get(setting, "").lower().split(",")

    @property
    def keeps_accounts(self) -> bool:
        return "slurmdbd" in self.config.get("AccountingStorageType", "")

    @property
    def counts_hours(self) -> bool:
        """Only the multifactor plugin adds up what a user has used."""
        return self.config.get("PriorityType") != "priority/basic"

    @property
    def hides_jobs(self) -> bool:
        return "jobs" in self._lists("PrivateData")

    @property
    def half_life(self) -> int:
        """Seconds in which Slurm forgets half of what was used, or 0."""
        return parse_limit(self.config.get("PriorityDecayHalfLife", ""))

    @property
    def reset_period(self) -> str:
        period = self.config.get("PriorityUsageResetPeriod", "").lower()
        return "" if period in ("none", "now") else period

    def enforces(self, kind: str) -> bool:
        """`kind` is `limits` or `qos`. scontrol lists `limits` wherever `safe` implies it."""
        return bool({kind, "all"} & set(self._lists("AccountingStorageEnforce")))

    def has(self, gres: str) -> bool:
        return gres in self._lists("GresTypes")

    def can_limit(self, name: str) -> bool:
        """Whether Slurm tracks what this limit counts. If not, sacctmgr refuses the limit."""
        resource = RESOURCES.get(name, "")
        return not resource.startswith("gres/") or resource in self._lists("AccountingStorageTRES")

    def tracked_types(self, gres: str) -> list[str]:
        tracked = self._lists("AccountingStorageTRES")
        return [each.partition(":")[2] for each in tracked if each.startswith(f"gres/{gres}:")]


def read_policy(timeout: float) -> Policy:
    return Policy(rights.parse_config(commands.run(rights.CONFIG, timeout)))


def not_enforced(names: list[str], cause: str) -> str:
    subject = (
        f"The limit {names[0]} is" if len(names) == 1 else f"The limits {', '.join(names)} are"
    )
    return f"{subject} not enforced: {cause}"


def without_qos(course: Course) -> list[str]:
    """Limits that would do nothing at any site."""
    names = list(course.limits.of_qos())
    cause = "Slurm keeps limits in a QOS, and the course names none. Add qos = ..."
    return [not_enforced(names, cause)] if names and not course.qos else []


def unenforced(course: Course, policy: Policy) -> list[str]:
    """Why limits of this course would do nothing here, even once it is set up."""
    names = list(course.limits.given())
    if not names:
        return []
    if not policy.keeps_accounts:
        return [not_enforced(names, "Slurm keeps no accounts here. The site needs slurmdbd.")]
    causes = {}
    if not policy.enforces("limits"):
        causes["slurm.conf needs AccountingStorageEnforce=limits,qos."] = names
    elif course.qos and not policy.enforces("qos"):
        cause = "a job may name another QOS. Add qos to AccountingStorageEnforce in slurm.conf."
        causes[cause] = list(course.limits.of_qos())
    for name in names:
        if not policy.can_limit(name):
            resource = RESOURCES[name]
            cause = (
                f"Slurm does not track {resource}. Add it to AccountingStorageTRES in slurm.conf."
            )
            if policy.has(resource.removeprefix("gres/")):  # else no job can have one
                causes.setdefault(cause, []).append(name)
    if "gpu_hours" in names and not policy.counts_hours:
        cause = "under priority/basic, Slurm does not count the hours used."
        causes[f"{cause} Set PriorityType=priority/multifactor in slurm.conf."] = ["gpu_hours"]
    return [not_enforced(names, cause) for cause, names in causes.items() if names]


def caveats(course: Course, policy: Policy) -> list[str]:
    """Ways in which `gpu_hours`, where it is enforced, still allows more than it seems to."""
    if not (course.limits.gpu_hours and policy.counts_hours):
        return []
    found = []
    if policy.half_life:
        half_life = format_duration(policy.half_life)
        found.append(
            f"Used gpu_hours come free again: half of them in {half_life} (PriorityDecayHalfLife)."
        )
    if policy.reset_period:
        found.append(f"Used gpu_hours are reset {policy.reset_period} (PriorityUsageResetPeriod).")
    if course.limits.shards != 0 and policy.has("shard"):
        found.append("Time on shards does not count towards gpu_hours.")
    return found


def unrecorded(policy: Policy) -> list[str]:
    """What is missing from Slurm's accounting, and so from a report of usage."""
    found = []
    for gres, limit, noun in (("gpu", "gpus", "GPU"), ("shard", "shards", "Shard")):
        if policy.keeps_accounts and policy.has(gres) and not policy.can_limit(limit):
            types = ", ".join(policy.tracked_types(gres))
            but = f", except for {types}" if types else ""
            found.append(
                f"{noun} time is missing from usage{but}: Slurm does not track gres/{gres}. "
                "Add it to AccountingStorageTRES in slurm.conf."
            )
    return found


def describe(policy: Policy) -> str:
    """For `gpulab doctor`: what any course on this cluster would run into."""
    if not policy.keeps_accounts:
        return "Slurm keeps no accounts, so a course has no limits and no report of usage"
    found = unrecorded(policy)
    if not policy.enforces("limits"):
        found.append("No limit of a course is enforced: AccountingStorageEnforce lacks limits.")
    elif not policy.counts_hours:
        found.append("A course's gpu_hours is not enforced under PriorityType=priority/basic.")
    return " ".join(found) or "Slurm can enforce a course's limits, and records its usage"
