"""Slurm for a hub: every call runs off the event loop, and one answer serves all users."""

import asyncio
import logging
import os
import pwd
import re
import shlex
import time
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, TypeVar

from jupyter_gpu_lab.debug import suppress
from jupyter_gpu_lab.errors import OptionError, SchedulerError
from jupyter_gpu_lab.schedulers.slurm import cluster, commands, occupancy, rights
from jupyter_gpu_lab.schedulers.slurm.hopeless import partitions_query
from jupyter_gpu_lab.schedulers.slurm.reservations import Reservation, parse_reservations

_PATIENCE_SECONDS = 3  # a page waits no longer for Slurm
_RETRY_SECONDS = 60
_FREE_SECONDS, _MISS_SECONDS = 30, 2
_SINFO_USE = [*occupancy.SINFO, "--all"]  # users have partitions that are closed to the hub
_REACHES_SLURM = ("PATH", "SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_CLUSTERS", "TZ")

_T = TypeVar("_T")


def find_user(name: str) -> pwd.struct_passwd:
    try:
        entry = pwd.getpwnam(name)
    except (KeyError, ValueError):
        raise OptionError(f"The cluster has no user {name!r}. Ask your admins for one.") from None
    if entry.pw_uid == 0:
        raise OptionError("Servers do not run as root. Log in as an ordinary user.")
    return entry


def run_as(
    user: str,
    argv: list[str],
    timeout: float,
    exec_prefix: str,
    variables: dict[str, str] | None = None,
    script: str = "",
) -> str:
    """Of the hub's own environment, which holds its secrets, only the way to Slurm goes along."""
    entry, prefix = find_user(user), list[str]()
    options: dict[str, Any] = {"input": script, "cwd": "/", "umask": 0o077}
    if exec_prefix or os.geteuid() not in (0, entry.pw_uid):
        words = shlex.split(exec_prefix or "sudo -n -E -u {username} --")
        prefix = [re.sub(r"\{+ ?username ?\}+", lambda _: user, word) for word in words]
    elif os.geteuid() == 0:
        groups = os.getgrouplist(user, entry.pw_gid)
        options |= {"user": entry.pw_uid, "group": entry.pw_gid, "extra_groups": groups}
    environment = {name: os.environ[name] for name in _REACHES_SLURM if name in os.environ}
    environment |= variables or {}
    return commands.run(argv, timeout, environment, prefix, start_new_session=True, **options)


def _shapes(sinfo: str) -> list[cluster.Node]:
    """A server needs one node, so one of each shape stands for thousands."""
    nodes = [node._replace(name="") for node in cluster.parse_nodes(sinfo)]
    return list({repr(node): node for node in nodes}.values())


def _gpu_nodes(sinfo: str) -> list[occupancy.NodeUse]:
    return [node for node in occupancy.parse_use(sinfo) if node.total.gpus]


class Slurm:
    def __init__(self, timeout: float, exec_prefix: str, log: logging.Logger) -> None:
        self.timeout, self._exec_prefix, self._log = timeout, exec_prefix, log
        # Apart, so that a class's submits do not hold up the queries.
        self._queries = ThreadPoolExecutor(8, "gpulab-query")
        self._actions = ThreadPoolExecutor(8, "gpulab-action")
        self._facts: dict[str, Any] = {}
        self._read_at: dict[str, float] = {}
        self._asking: dict[str, tuple[float, asyncio.Task]] = {}

    async def query(self, argv: list[str], parse: Callable[[str], _T]) -> _T:
        cluster = os.environ.get("SLURM_CLUSTERS")
        return await asyncio.get_running_loop().run_in_executor(
            self._queries, lambda: parse(commands.run(commands.on(cluster, argv), self.timeout))
        )

    async def has_one_partition(self, job_id: str) -> bool:
        """With several, Slurm's reason for a job's waiting is of one alone."""
        with suppress(SchedulerError):
            names = await self.query(partitions_query(job_id), str.split)
            return bool(names) and "," not in names[0]
        return False

    async def run_as(self, user: str, argv: list[str], **given: Any) -> str:
        work = partial(run_as, user, argv, self.timeout, self._exec_prefix, **given)
        return await asyncio.get_running_loop().run_in_executor(self._actions, work)

    async def _fact(self, argv: list[str], max_age: float, parse: Callable[[str], _T]) -> _T:
        """A recent answer, or else an old one, or else what an empty answer parses to.

        All callers share one query. They wait for it only in its first few seconds, so a Slurm
        that hangs slows the first pages and no later ones. The query goes on, and its answer
        serves whoever comes next.
        """
        key = shlex.join(argv)

        async def ask() -> None:
            try:
                self._facts[key] = await self.query(argv, parse)
                self._read_at[key] = time.time()
            except SchedulerError as error:
                self._log.warning("%s", error)

        asked, task = self._asking.get(key, (0, None))
        age = max_age if key in self._facts else min(max_age, _RETRY_SECONDS)
        if task is None or (task.done() and time.monotonic() > asked + age):
            asked, task = time.monotonic(), asyncio.create_task(ask())
            self._asking[key] = asked, task
        await asyncio.wait([task], timeout=max(asked + _PATIENCE_SECONDS - time.monotonic(), 0))
        return self._facts[key] if key in self._facts else parse("")

    async def nodes(self) -> list[cluster.Node]:
        return await self._fact(cluster.SINFO, 300, _shapes)

    async def free(self) -> occupancy.Occupancy:
        """Of the nodes that have GPUs. Its time is that of sinfo's last answer."""
        nodes, reservations = await asyncio.gather(
            self._fact(_SINFO_USE, _FREE_SECONDS, _gpu_nodes), self.reservations()
        )
        read_at = self._read_at.get(shlex.join(_SINFO_USE), time.time())
        found = occupancy.Occupancy(nodes, reservations.values(), read_at)
        if found.needs_jobs:
            found.jobs = await self._fact(occupancy.RUNNING, _FREE_SECONDS, occupancy.parse_jobs)
        return found

    async def reservations(self) -> dict[str, Reservation]:
        return await self._fact(rights.RESERVATIONS, _FREE_SECONDS, parse_reservations)

    async def reservation(self, name: str) -> Reservation | None:
        """One that is missing may have been made since the last answer, just before its class."""
        if found := (await self.reservations()).get(name):
            return found
        return (await self._fact(rights.RESERVATIONS, _MISS_SECONDS, parse_reservations)).get(name)

    async def access(self, user: str, groups: Collection[str]) -> rights.Access:
        config, partitions = await asyncio.gather(
            self._fact(rights.CONFIG, 600, rights.parse_config),
            self._fact(rights.PARTITIONS, 300, partial(rights.parse_records, key="PartitionName")),
        )
        access = rights.Access(groups, partitions=partitions)
        if "slurmdbd" in config.get("AccountingStorageType", ""):
            parse_users = partial(rights.parse_users, cluster=config.get("ClusterName"))
            users, access.qos = await asyncio.gather(
                self._fact(rights.USERS, 60, parse_users),
                self._fact(rights.QOS, 60, rights.parse_qos),
            )
            enforced = config.get("AccountingStorageEnforce", "")
            access.associations = users.get(user, [])
            access.enforces_limits = bool(re.search("limits|safe|all", enforced))
            if rights.inherits_accounts(config) and rights.limits_accounts(partitions):
                parse_parents = partial(rights.parse_parents, cluster=config.get("ClusterName"))
                access.parents = await self._fact(rights.PARENTS, 300, parse_parents)
        return access
