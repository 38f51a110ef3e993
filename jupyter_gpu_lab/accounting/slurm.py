"""Holdings from Slurm's accounting, and what of it this user may see."""

import os
import re
import time
from collections.abc import Iterator, Sequence
from functools import cached_property

from ..courses.course import some_of
from ..courses.policy import Policy, unrecorded
from ..debug import note_swallowed, suppress
from ..errors import OptionError, SchedulerError, suggest
from ..resources import count_of
from ..schedulers.slurm import commands, rights
from ..schedulers.slurm.cluster import parse_limit
from ..schedulers.slurm.errors import NoAccounting, NoAnswer
from .records import Found, Holding, Scope

FIELDS = "JobIDRaw,User,Account,Start,End,Suspended,TimelimitRaw,AllocTRES"
_DAY = 86400
_LONGEST_QUERY = 31 * _DAY  # a year of a large site's jobs would not come within the timeout
_MARGIN = 120  # seconds: sacct reads the clock a little later than we do


def _count_by_type(allocated: str, gres: str) -> dict[str, int]:
    """Slurm lists GPUs in all, by type, or both, and it may track only some of the types."""
    listed = re.findall(rf"(?:^|,)gres/{gres}(?::([^=,]+))?=(\d+)", allocated)
    counts = {kind.lower(): int(count) for kind, count in listed}
    in_all = counts.pop("", 0)
    rest = in_all - sum(counts.values())
    return counts | {"": rest} if rest > 0 else counts


def _count_cpus(allocated: str) -> int:
    match = re.search(r"(?:^|,)cpu=(\d+)", allocated)
    return int(match[1]) if match else 0


def parse_sacct(text: str, now: float) -> Found:
    """Lines of `FIELDS`. One that overlapping queries have repeated counts once."""
    holdings, runaways = {}, set()
    for line in filter(None, text.splitlines()):
        fields = line.split("|")
        if len(fields) != FIELDS.count(",") + 1:
            raise SchedulerError(f"sacct printed a line that is no job's: {line[:200]!r}.")
        job, user, account, start, end, suspended, minutes, allocated = fields
        if not (allocated and start[:1].isdecimal()):
            continue  # it never ran
        if not start.isdecimal():
            raise SchedulerError(f"sacct ignores SLURM_TIME_FORMAT: it printed the time {start}.")
        paused = parse_limit(suspended)
        ended = int(end) if end.isdecimal() else None
        due = int(start) + 60 * int(minutes) + paused if minutes.isdecimal() else now
        if ended is None and now > due + _DAY:
            runaways.add(job)
            ended = int(due)
        holdings[job, start, allocated] = Holding(
            job=job,
            user=user,
            account=account,
            start=int(start),
            end=ended,
            cpus=_count_cpus(allocated),
            gpus=_count_by_type(allocated, "gpu"),
            shards=sum(_count_by_type(allocated, "shard").values()),
            suspended=paused,
        )
    found = Found(list(holdings.values()))
    if runaways:
        found.remarks.append(
            f"Slurm has lost the end of {count_of(len(runaways), 'job')} "
            f"({some_of(sorted(runaways))}). Each counts up to its time limit. "
            "An admin mends that with `sacctmgr show runawayjobs`."
        )
    return found


class Accounts:
    """One cluster's accounting, as `user` sees it. `cluster` is None for this host's own."""

    def __init__(self, user: str, timeout: float, cluster: str | None = None) -> None:
        self.user, self.timeout, self.cluster = user, timeout, cluster

    def _run(self, *argv: str) -> str:
        return commands.run(commands.on(self.cluster, argv), self.timeout)

    @cached_property
    def policy(self) -> Policy | None:
        """slurm.conf. The controller may be down while the database answers."""
        with suppress(SchedulerError):
            return Policy(rights.parse_config(self._run(*rights.CONFIG)))
        return None

    @cached_property
    def _database(self) -> dict[str, str]:
        """slurmdbd.conf, whose PrivateData is the one that sacct obeys."""
        with suppress(SchedulerError):
            text = self._run("sacctmgr", "show", "config")
            return rights.parse_config(text.partition("SlurmDBD configuration")[2])
        return {}

    def _is_private(self, what: str) -> bool | None:
        """None if Slurm does not say."""
        setting = self._database.get("PrivateData")
        return None if setting is None else what in setting.lower().split(",")

    @cached_property
    def _rights(self) -> tuple[bool, set[str]]:
        """Whether the user sees everything, and the accounts that they coordinate."""
        if os.geteuid() == 0 or self._database.get("SlurmUser", "").startswith(f"{self.user}("):
            return True, set()
        asked = ("show", "user", f"name={self.user}", "withcoord", "format=AdminLevel,Coordinators")
        level, _, accounts = self._run("sacctmgr", "-nP", *asked).strip().partition("|")
        return level.lower() in ("operator", "administrator"), set(accounts.split(",")) - {""}

    def _below(self, accounts: Sequence[str]) -> set[str]:
        """These and their sub-accounts, deleted ones too, as far as Slurm knows and shows them."""
        name = self.cluster or (self.policy and self.policy.config.get("ClusterName"))
        where = [f"account={','.join(accounts)}", *([f"cluster={name}"] if name else [])]
        asked = ("show", "assoc", *where, "withsubaccounts", "withdeleted", "format=Account")
        return set(self._run("sacctmgr", "-nP", *asked).split())

    def why_hidden(self, scope: Scope) -> str | None:
        """If sacct would leave some of these jobs out, which it does without a word."""
        if scope.is_only(self.user) or not self._is_private("jobs"):
            return None
        sees_all, coordinated = self._rights
        seen = coordinated | self._below(sorted(coordinated)) if coordinated else set()
        if sees_all or "root" in seen or (scope.accounts and seen.issuperset(scope.accounts)):
            return None
        may = f", and those of the accounts that you coordinate: {some_of(sorted(coordinated))}"
        return (
            "Slurm hides other users' jobs from you (PrivateData), so the total would be too low. "
            f"You may see your own{may if coordinated else ''}. "
            "An admin can make you an account's coordinator, or an operator."
        )

    def doubts(self, scope: Scope) -> list[str]:
        """What else may be missing."""
        if self._is_private("jobs") is not None or scope.is_only(self.user) or os.geteuid() == 0:
            return []
        return [
            "Slurm does not say whether it hides other users' jobs (PrivateData). "
            "If it does, they are missing here."
        ]

    def _purged(self, since: float) -> list[str]:
        kept = self._database.get("PurgeJobAfter", "").rstrip("*")  # the star says "archived"
        match = re.fullmatch(r"(\d+) (hour|day|month)s?", kept)
        seconds = {"hour": 3600, "day": _DAY, "month": 28 * _DAY}
        if match and since < time.time() - int(match[1]) * seconds[match[2]]:
            return [f"Slurm deletes a job's record after {kept}, so older jobs may be missing."]
        return []

    def _windows(self, since: float, until: float) -> Iterator[tuple[float, float]]:
        """A site may refuse a query that covers more than its MaxQueryTimeRange."""
        allowed = parse_limit(self._database.get("MaxQueryTimeRange", "")) or _LONGEST_QUERY
        step = max(min(allowed, _LONGEST_QUERY) - 3 * _MARGIN, 1800)
        for start in range(int(since), int(until) + 1, step):
            yield start - _MARGIN, min(start + step, until) + _MARGIN

    def holdings(self, scope: Scope, since: float, until: float) -> Found:
        """Of exactly these accounts, and only as far as sacct shows them."""
        users = scope.users or ([self.user] if scope == Scope() else [])
        whose = [f"--user={','.join(users)}" if users else "--allusers"]
        whose += [f"--accounts={','.join(scope.accounts)}"] if scope.accounts else []
        texts = []
        for window in self._windows(since, until):
            # A time of day would be ambiguous when the clocks go back, or in another time zone.
            start, end = (f"now{round(each - time.time()):+d}" for each in window)
            when = (f"--starttime={start}", f"--endtime={end}")
            texts.append(
                self._run("sacct", "-nPX", "--duplicates", *whose, *when, f"--format={FIELDS}")
            )
        found = parse_sacct("\n".join(texts), time.time())
        found.remarks += self._purged(since)
        return found

    def find(self, scope: Scope, since: float, until: float) -> Found:
        """With sub-accounts. Refuses where others' jobs are hidden. May raise `NoAccounting`."""
        if self.policy and not self.policy.keeps_accounts:
            raise NoAccounting("Slurm keeps no accounts here.")
        if why := self.why_hidden(scope):
            raise SchedulerError(why)
        remarks = self.doubts(scope)
        known = self._known_below(scope.accounts, remarks) if scope.accounts else None
        accounts = sorted({*scope.accounts, *(known or ())})
        found = self.holdings(scope._replace(accounts=tuple(accounts)), since, until)
        if known is not None:  # an account that has been deleted still has its jobs
            self._check_exist(set(accounts) - known - {each.account for each in found.holdings})
        unchecked = ["Whether Slurm records GPU time was not checked: scontrol does not answer."]
        found.remarks += remarks + (unrecorded(self.policy) if self.policy else unchecked)
        return found

    def _known_below(self, accounts: Sequence[str], remarks: list[str]) -> set[str] | None:
        """None, with a remark, if Slurm does not show them all."""
        try:
            if not self._is_private("users"):
                return self._below(accounts)
            sees_all, coordinated = self._rights
            if sees_all or coordinated.issuperset(accounts):
                return self._below(accounts)
        except NoAnswer:
            raise
        except SchedulerError as error:
            note_swallowed(error)
        remarks.append("Slurm does not show you sub-accounts, so only those that you name count.")
        return None

    def _check_exist(self, unseen: set[str]) -> None:
        if unseen:
            name = min(unseen)
            hint = suggest(name, self._below(["root"]))
            raise OptionError(f"--account: Slurm has no account {name!r}.{hint}")
