"""Hands a job to sbatch: once, and a sweep in as many parts as the site's limits call for.

A sweep that is over the user's limit on queued jobs is sent a part at a time. Its own tasks send
the next part as they end, and so does whoever looks at it, for sites with no sbatch on the nodes.
"""

import re
import time
from functools import cached_property
from pathlib import Path

from ...debug import note_swallowed, suppress
from ...errors import OptionError, SchedulerError
from ...store import nfs
from ...store.folder import JobFolder, Task
from ...store.records import Queued
from . import commands, sbatch
from .client import Client, client_for
from .errors import NoAnswer, TooManyJobs, classify
from .queue import names_by_task, tag_for

_DEFAULT_ARRAY_SIZE = 1001


class Submitter:
    def __init__(self, folder: JobFolder, home: Path, timeout: float) -> None:
        self._folder, self._home, self._timeout = folder, home, timeout
        self._spec = folder.spec
        self._tasks = list(self._spec.queued_tasks)

    @cached_property
    def _queued(self) -> Queued:
        """What has been sent. It grows as we send."""
        return self._folder.queued() or Queued({})

    @property
    def _client(self) -> Client:
        return client_for(self._home, self._timeout, self._spec.resources, self._queued)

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
            self._take_back(was_interrupted=not isinstance(error, Exception))
            raise

    def _take_back(self, was_interrupted: bool) -> None:
        with suppress(SchedulerError):
            names = set(self._queued.ids)
            if was_interrupted:  # perhaps between Slurm's taking the job and its answer
                names.update(self.ids_in_queue())
            if names:
                self._client.run("scancel", *names)

    def _send_within_limit(self, size: int) -> None:
        """The limit may be a plugin's, which nothing reports. So it is found by being refused."""
        wanted = min(size, len(self._tasks) - self._queued.count)
        try:
            sent = self._send_at_most(wanted)
        except TooManyJobs as error:
            if not self._queued.ids:  # not even one fits
                raise SchedulerError(str(error)) from None
            sent = 0
        if sent < wanted:
            self._queued.window = self._queued.count

    def _send_at_most(self, count: int) -> int:
        """Halve the part until the queue takes it, and return its size."""
        while True:
            try:
                self._send(count)
                return count
            except TooManyJobs as error:
                if count == 1:
                    raise
                note_swallowed(error)
            count = (count + 1) // 2

    def send_more(self, room: int, patience: float) -> None:
        """Send the next part, unless another process is sending it.

        Making a folder is the lock, since it is atomic on NFS and on file systems with no locks.
        It is named for the part, and the record is read again under it, so no part goes twice.
        """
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
            except TooManyJobs:
                if time.monotonic() > deadline:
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
        except NoAnswer:
            # It may have been accepted. If it turns up later it finds no folder, and ends.
            slurm_id = self._new_id()
            if not slurm_id:
                raise
        except SchedulerError as error:
            kind = TooManyJobs if isinstance(error, TooManyJobs) else SchedulerError
            raise kind(f"Slurm did not take the job. {error}") from None
        else:
            slurm_id = sbatch.job_id_in(output) or self._new_id()
            if not slurm_id:  # a site's wrapper can refuse a job, and exit with status 0
                words = f"sbatch gave no job id. It said: {output.strip()!r}"
                raise classify("sbatch", output)(words)
        self._queued.ids[slurm_id] = self._tasks[offset : offset + count]
        self._queued.cluster = self._queued.cluster or sbatch.cluster_in(output)

    def _argv(self, count: int) -> list[str]:
        folder, spec, offset = self._folder, self._spec, self._queued.count
        argv = ["sbatch", "--parsable", f"--chdir={folder.path}", f"--output={self._log_pattern()}"]
        if sbatch.value_of(spec.resources, "--comment") is None:
            argv.append(f"--comment={tag_for(folder, offset)}")
        if cluster := self._client.cluster:
            argv.append(f"--clusters={cluster}")
        if spec.sweep:
            limit = f"%{spec.max_parallel}" if spec.max_parallel else ""
            argv.append(f"--array=0-{count - 1}{limit}")
        return [*argv, *self._dependencies(), str(folder.script), str(offset)]

    def _log_pattern(self) -> str:
        """Slurm puts an array's index for `%a`, so any `%` in the folder's path is doubled."""
        log = self._folder.log_named(len(self._queued.ids), "%a" if self._spec.sweep else 0)
        return f"{str(log.parent).replace('%', '%%')}/{log.name}"

    def _dependencies(self) -> list[str]:
        after = _unfinished_parents(self._folder)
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
        # A comment can hold line breaks, so a job's text runs on to the next line with an id.
        pattern = rf"^(\d+)\|(?:(?!^\d+\|).)*?{self._folder.id}"
        return sorted(set(re.findall(pattern, listing, re.M | re.S)), key=int)

    def _new_id(self) -> str | None:
        with suppress(SchedulerError):
            for slurm_id in self.ids_in_queue():
                if slurm_id not in self._queued.ids:
                    return slurm_id
        return None


def _unfinished_parents(folder: JobFolder) -> list[str]:
    """Slurm's dependencies for --after. It refuses those on jobs that it has forgotten.

    A search may lose trials, so there any end will do, and the job checks the rest as it starts.
    """
    named = folder.parent()
    if not named:
        return []
    parent, wanted = named
    any_end = wanted is None and bool(parent.spec.search)
    is_done = Task.has_ended if any_end else Task.is_completed
    names = set()
    for task, name in names_by_task(parent).items():
        if wanted in (None, task) and not is_done(parent.task(task)):
            array = name.partition("_")[0]
            names.add(array if wanted is None else name)
    return [f"{'afterany' if any_end else 'afterok'}:{name}" for name in sorted(names)]
