"""Hands a job to sbatch: once, and a sweep in as many parts as the site's limits call for.

A sweep that is over the user's limit on queued jobs is sent a part at a time. Its own tasks send
the next part as they end, and so does whoever looks at it, for sites with no sbatch on the nodes.
"""

import re
import time
from pathlib import Path

from ...debug import note_swallowed, suppress
from ...errors import OptionError, SchedulerError
from ...store import nfs
from ...store.folder import JobFolder
from ...store.records import Queued
from . import commands, sbatch
from .client import Client
from .queue import names_by_task, tag_for

_DEFAULT_ARRAY_SIZE = 1001
_TOO_MANY = re.compile(
    r"Max\w*Submit|Grp\w*Submit|job submit limit|too many .*jobs|Invalid job array spec", re.I
)


class Submitter:
    def __init__(self, folder: JobFolder, home: Path, timeout: float) -> None:
        self._folder, self._spec, self._home, self._timeout = folder, folder.spec, home, timeout
        self._queued = folder.queued() or Queued({})
        self._tasks = list(self._spec.queued_tasks)

    @property
    def _client(self) -> Client:
        """Of several clusters that `--clusters` names, sbatch chooses one."""
        named = sbatch.clusters_in(self._spec.resources)
        return Client(self._home, self._timeout, named and (self._queued.cluster or named))

    def submit(self) -> None:
        if "\\" in str(self._folder.path):
            raise OptionError("Slurm cannot log to a path with a backslash. Change GPULAB_HOME.")
        size = self._array_size() if self._spec.sweep else 1
        try:
            while self._queued.count < len(self._tasks) and not self._queued.window:
                self._send_within_limit(size)
            self._queued.cluster = self._queued.cluster or self._client.config().get("ClusterName")
            self._folder.mark_queued(self._queued)
        except BaseException as error:
            with suppress(SchedulerError):
                # An interrupt may have come between Slurm's taking the job and its answer.
                unsure = [] if isinstance(error, Exception) else self.ids_in_queue()
                if names := {*self._queued.ids, *unsure}:
                    self._client.run("scancel", *names)
            raise

    def _send_within_limit(self, size: int) -> None:
        """The limit may be a plugin's, which nothing reports. So it is found by being refused."""
        wanted = min(size, len(self._tasks) - self._queued.count)
        try:
            sent = self._send_at_most(wanted)
        except SchedulerError as error:
            if not (self._queued.ids and _is_over_limit(error)):
                raise
            sent = 0
        if sent < wanted:
            self._queued.window = self._queued.count

    def _send_at_most(self, count: int) -> int:
        while True:
            try:
                self._send(count)
                return count
            except SchedulerError as error:
                if count == 1 or not _is_over_limit(error):
                    raise
                note_swallowed(error)
            count = (count + 1) // 2

    def send_more(self, room: int, patience: float) -> None:
        """Send the next part, unless another process is sending it."""
        claim = self._folder.path / f"sending-{self._queued.count}"
        try:
            claim.mkdir(mode=0o700)
        except FileExistsError:
            if nfs.age_of(claim) > 20 * self._timeout:  # its sender was killed
                claim.rmdir()
            return
        try:
            if self._folder.queued() == self._queued:
                left = len(self._tasks) - self._queued.count
                self._send_once_there_is_room(min(room, left, self._array_size()), patience)
                self._folder.mark_queued(self._queued)
        finally:
            claim.rmdir()
        if nfs.exists(self._folder.path / "cancel"):  # it came as we were sending
            self._client.run("scancel", "--quiet", *self._queued.ids)

    def _send_once_there_is_room(self, count: int, patience: float) -> None:
        deadline = time.monotonic() + patience
        while True:
            try:
                self._send_at_most(count)
                return
            except SchedulerError as error:
                if time.monotonic() > deadline or not _is_over_limit(error):
                    raise
            time.sleep(2)

    def _array_size(self) -> int:
        config, tasks = self._client.config(), len(self._tasks)
        most = config.get("MaxJobCount", "")
        if most.isdecimal() and tasks >= int(most):
            raise OptionError(
                f"The sweep has {tasks:,} tasks, but this cluster's queue holds fewer than "
                f"{int(most):,} jobs in all (MaxJobCount). Split it, or loop inside each task."
            )
        limits = re.findall(r"max_array_tasks=(\d+)", config.get("SchedulerParameters", ""))
        size = min(map(int, [config.get("MaxArraySize", _DEFAULT_ARRAY_SIZE), *limits]))
        if not size:
            raise OptionError("This cluster has job arrays turned off, so it cannot run a sweep.")
        return size

    def _send(self, count: int) -> None:
        offset, output = self._queued.count, ""
        try:
            output = commands.run(self._argv(count), self._timeout, self._folder.read("env"))
        except commands.NoAnswer:
            # It may have been accepted. If it turns up later it finds no folder, and ends.
            if not (slurm_id := self._new_id()):
                raise
        except SchedulerError as error:
            raise SchedulerError(f"Slurm did not take the job. {error}") from None
        else:
            if not (slurm_id := sbatch.job_id_in(output) or self._new_id()):
                raise SchedulerError(f"sbatch gave no job id. It said: {output.strip()!r}")
        self._queued.ids[slurm_id] = self._tasks[offset : offset + count]
        self._queued.cluster = self._queued.cluster or sbatch.cluster_in(output)

    def _argv(self, count: int) -> list[str]:
        folder, spec, offset = self._folder, self._spec, self._queued.count
        log = str(folder.log_named(len(self._queued.ids), "\0" if spec.sweep else 0))
        argv = ["sbatch", "--parsable", f"--chdir={folder.path}"]
        argv.append("--output=" + log.replace("%", "%%").replace("\0", "%a"))
        if sbatch.value_of(spec.resources, "--comment") is None:
            argv.append(f"--comment={tag_for(folder, offset)}")
        if cluster := self._client.cluster:
            argv.append(f"--clusters={cluster}")
        if spec.sweep:
            limit = f"%{spec.max_parallel}" if spec.max_parallel else ""
            argv.append(f"--array=0-{count - 1}{limit}")
        return [*argv, *self._dependencies(), str(folder.script), str(offset)]

    def _dependencies(self) -> list[str]:
        after = [f"afterok:{each}" for each in _unfinished_parents(self._folder)]
        options = ["--kill-on-invalid-dep=yes"] if after else []
        if self._queued.ids and self._spec.max_parallel:  # the limit is for the whole sweep
            after.append(f"afterany:{list(self._queued.ids)[-1]}")
        if not after:
            return []
        own = sbatch.value_of(self._spec.resources, "--dependency")
        return [*options, f"--dependency={','.join(filter(None, [*after, own]))}"]

    def ids_in_queue(self) -> list[str]:
        """Slurm's ids for this job, known by its working directory, which sites leave alone."""
        listing = self._client.run("squeue", "--me", "--all", "--states=all", "-h", "-o%F|%k|%Z")
        found = re.findall(rf"^(\d+)\|(?:(?!^\d+\|).)*?{self._folder.id}", listing, re.M | re.S)
        return sorted(set(found), key=int)

    def _new_id(self) -> str | None:
        with suppress(SchedulerError):
            return next(
                (each for each in self.ids_in_queue() if each not in self._queued.ids), None
            )
        return None


def _is_over_limit(error: SchedulerError) -> bool:
    """Slurm ends every refusal by accounting with one sentence, so its named reason comes first."""
    named = re.search(r"\b(?:QOS|Assoc|Max)\w+", str(error))
    return bool(_TOO_MANY.search(named[0] if named else str(error)))


def _unfinished_parents(folder: JobFolder) -> list[str]:
    """Slurm's names for what --after must wait for. It refuses those that it has forgotten."""
    if not (named := folder.parent()):
        return []
    parent, wanted = named
    names = {
        name if wanted is not None else name.partition("_")[0]
        for task, name in names_by_task(parent).items()
        if wanted in (None, task) and not parent.task(task).is_completed()
    }
    return sorted(names)
