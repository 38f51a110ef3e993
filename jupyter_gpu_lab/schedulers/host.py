"""Does for one job what Slurm would: waits for GPUs and parents, and enforces limits.

It serves the local backend, and jobs inside a held allocation. Its reports are a file in the job's
folder, and it takes cancellations from there, so any process on any machine can use it.
"""

import math
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple, Protocol

from .. import debug
from ..debug import suppress
from ..gpus import vendors
from ..patterns import lazy_pattern
from ..resources import format_size
from ..store import nfs
from ..store.files import open_private, touch
from ..store.folder import JobFolder
from ..store.records import State
from . import host_record, locks
from .base import Report
from .host_record import HostState
from .node import GPU_SLOTS, REQUEUE_EXIT
from .processes import adopt_orphans, describe_exit, kill_descendants, process_exists

_TICK = 0.05
_YOUNG_SECONDS, _YOUNG_TICK = 1, 0.01  # a short job's GPUs pass to the next one without delay
_REMOTE_LOOK_SECONDS = 2  # between looks into a folder on a file server
_MEMORY_SECONDS = 0.5
_KILL_WAIT = 10
_OWN_SHARE = lazy_pattern(r"Pss_Anon: +(\d+) kB")


def start_host(folder: JobFolder, python: str, environment: dict[str, str]) -> subprocess.Popen:
    """It ends with the job, which has a time limit if the user wants one."""
    argv = [python, "-P", "-m", "jupyter_gpu_lab.schedulers.host", str(folder.path)]
    debug.note_command(argv)
    with open(open_private(folder.path / "host.log", os.O_WRONLY | os.O_APPEND), "ab") as log:
        return subprocess.Popen(
            argv,
            cwd=folder.path,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )


class Launch(NamedTuple):
    """What a task's leader is started with."""

    place: int
    variables: dict[str, str]
    log: Path
    locks: list[int]  # its GPUs', which are taken for as long as it lives, even if the host dies


class Process(Protocol):
    pid: int

    def poll(self) -> int | None: ...
    def send_signal(self, number: int, /) -> None: ...


def run_script(folder: JobFolder, launch: Launch) -> Process:
    argv = ["/bin/bash", str(folder.script), str(launch.place)]
    debug.note_command(argv)
    with open(open_private(launch.log, os.O_WRONLY | os.O_APPEND), "ab") as log:
        environment = os.environ | launch.variables
        return subprocess.Popen(
            argv, env=environment, stdout=log, stderr=log, pass_fds=launch.locks
        )


@dataclass(frozen=True)
class _GpuPool:
    """The GPUs that a job's tasks choose from, each with a lock in `folder`."""

    folder: Path
    names: list[str]
    wanted: int  # by each task
    shared: bool
    variable: str  # that tells a task which are its own

    def take(self) -> dict[str, int] | None:
        """A task's GPUs with their locks, or None if too few are free."""
        taken: dict[str, int] = {}
        for name in self.names:
            if len(taken) < self.wanted:
                lock = locks.take(self.folder / name, self.shared)
                if lock is not None:
                    taken[name] = lock
        if len(taken) == self.wanted:
            return taken
        for lock in taken.values():
            os.close(lock)
        return None


def _pool_for(folder: JobFolder) -> _GpuPool:
    resources = folder.spec.resources
    shared = bool(resources.shards)
    if folder.spec.allocation:
        held = folder.sibling(folder.spec.allocation)
        slots = [str(slot) for slot in range(held.spec.resources.gpus_per_node)]
        # Live workers never end, so a job that waited for their GPUs would wait for ever.
        locked = held.path / ("live-gpus" if folder.spec.kind == "live" else "gpus")
        return _GpuPool(locked, slots, resources.gpus_per_node, shared, GPU_SLOTS)
    devices = folder.read("devices")
    names = devices["uuids"]
    wanted = (resources.gpus or min(resources.shards, 1)) if names else 0
    variable = vendors.AMD if devices.get("amd") else vendors.NVIDIA
    locked = folder.home / "gpus" / devices["host"]
    if within := folder.read("within"):
        # A notebook's job holds these GPUs already. Its allocation must not keep them from its
        # sweeps, which in a queue would have had others.
        users = "allocations" if folder.spec.kind == "allocation" else "jobs"
        locked = folder.sibling(within["job"]).path / "gpus" / f"{within['task']}-{users}"
    return _GpuPool(locked, names, wanted, shared, variable)


@dataclass
class _Run:
    """A task that has been started."""

    process: Process
    locks: list[int]
    began: float = field(default_factory=time.monotonic)
    warned: bool = False
    verdict: Report | None = None  # why we are stopping it
    kill_at: float = math.inf

    def warn(self) -> None:
        if not self.warned:
            self.warned = True
            self.process.send_signal(signal.SIGUSR2)

    def stop(self, verdict: Report) -> None:
        if self.verdict is None:
            self.verdict = verdict
            self.kill_at = time.monotonic() + _KILL_WAIT
            self.process.send_signal(signal.SIGTERM)


class Host:
    def __init__(self, folder: JobFolder, start_leader: Callable[[Launch], Process]) -> None:
        self.folder, self.spec, self.gpus = folder, folder.spec, _pool_for(folder)
        self._start_leader = start_leader
        self.waiting = list(self.spec.queued_tasks)
        self.places = {task: place for place, task in enumerate(self.waiting)}
        self.running: dict[int, _Run] = {}
        self.reports = dict.fromkeys(self.waiting, Report(State.PENDING))
        self.interrupted = False
        self._allocations_pid = folder.allocations_pid()
        self._cancelled: set[int] = set()
        self._published: dict[int, Report] = {}
        self._published_at = self._memory_checked_at = self._looked_at = 0.0

    def run(self) -> None:
        signal.signal(signal.SIGTERM, self._on_interrupt)
        adopt_orphans()
        look_seconds = _REMOTE_LOOK_SECONDS if nfs.is_remote(self.folder.home) else 0
        began = time.monotonic()
        try:
            while (self.waiting and not self.interrupted) or self.running:
                # Without cgroups, Slurm loses sight of us if the allocation's process is killed.
                if self._allocations_pid and not process_exists(self._allocations_pid):
                    self.interrupted = True
                self._watch_running()
                is_young = time.monotonic() < began + _YOUNG_SECONDS
                is_next = is_young and self.waiting and self.spec.allocation
                if is_next or time.monotonic() >= self._looked_at + look_seconds:
                    self._looked_at = time.monotonic()
                    self._cancelled = self.folder.cancelled_among([*self.waiting, *self.running])
                    if not (self.folder.path / "job.json").exists():
                        return
                    self._start_waiting()
                self._publish()
                time.sleep(_YOUNG_TICK if is_young else _TICK)
        finally:
            kill_descendants()

    def _on_interrupt(self, *_: object) -> None:
        self.interrupted = True

    def _publish(self) -> None:
        is_due = time.time() > self._published_at + host_record.HEARTBEAT_SECONDS
        if is_due or self.reports != self._published:
            self._published, self._published_at = dict(self.reports), time.time()
            leaders = {task: run.process.pid for task, run in self.running.items()}
            with suppress(OSError):  # a full disk must not stop the limits from being enforced
                host_record.write_record(self.folder, self.reports, leaders)

    def _most_at_once(self) -> int:
        resources = self.spec.resources
        fitting = len(os.sched_getaffinity(0)) // (resources.cpus_per_node * resources.nodes)
        return self.spec.max_parallel or max(fitting, 1)

    def _start_waiting(self) -> None:
        """In order. Whatever holds one task back is the report of all those after it too."""
        hold = self._held_by_parent() if self.waiting else None
        for task in list(self.waiting):
            if task in self._cancelled:
                self.reports[task] = Report(State.CANCELLED)
            elif hold is None:
                hold = self._start_if_there_is_room(task)
            if hold and self.reports[task].state is State.PENDING:
                self.reports[task] = hold
            if self.reports[task].state is not State.PENDING:
                self.waiting.remove(task)

    def _held_by_parent(self) -> Report | None:
        """None once the job that this one comes after has completed."""
        named = self.folder.parent()
        if not named:
            return None
        parent, task = named
        if not (parent.path / "job.json").exists():
            return Report(State.CANCELLED)
        host_exited = host_record.host_state(parent) is HostState.EXITED
        reports = host_record.read_reports(parent)
        for index in parent.spec.tasks if task is None else [task]:
            if parent.task(index).is_completed():
                continue
            ended = index in reports and reports[index].state.is_final
            died = host_exited and index not in host_record.orphaned_tasks(parent)
            if ended or died or "final.json" in parent.task(index).names():
                if task is None and parent.may_lose_tasks:
                    continue
                return Report(State.CANCELLED)
            return Report(State.PENDING, "Waiting for the job that it comes after.")
        return None

    def _start_if_there_is_room(self, task: int) -> Report | None:
        """Returns what it has to wait for, if anything."""
        if len(self.running) >= self._most_at_once():
            return Report(State.PENDING, "Waiting for other tasks of this sweep to end.")
        if self.interrupted:
            return None
        gpus = self.gpus.take()
        if gpus is None:
            return Report(State.PENDING, "Waiting for GPUs that other jobs are using.")
        self._start(task, gpus)
        return None

    def _start(self, task: int, gpus: dict[str, int]) -> None:
        place, held = self.places[task], list(gpus.values())
        variables = {self.gpus.variable: ",".join(gpus)}
        launch = Launch(place, variables, self.folder.log_named(0, place), held)
        self.running[task] = _Run(self._start_leader(launch), held)
        self.reports[task] = Report(State.RUNNING)

    def _watch_running(self) -> None:
        checks_memory = time.monotonic() > self._memory_checked_at + _MEMORY_SECONDS
        if checks_memory:
            self._memory_checked_at = time.monotonic()
        for task, run in list(self.running.items()):
            status = run.process.poll()
            if status is not None:
                self._finish(task, status)
                continue
            self._stop_if_due(task, run)
            if checks_memory:
                self._limit_memory(task, run)

    def _stop_if_due(self, task: int, run: _Run) -> None:
        seconds_left = (self.spec.resources.seconds or math.inf) - (time.monotonic() - run.began)
        if time.monotonic() > run.kill_at:
            run.process.send_signal(signal.SIGKILL)
        elif task in self._cancelled:
            run.stop(Report(State.CANCELLED))
        elif self.interrupted:
            run.stop(Report(State.UNKNOWN))
        elif seconds_left < 0:
            run.stop(Report(State.TIMEOUT))
        elif self.spec.requeue and seconds_left < self.spec.warning_seconds:
            run.warn()

    def _limit_memory(self, task: int, run: _Run) -> None:
        resources = self.spec.resources
        if resources.memory_mb:
            limit = resources.memory_mb * 2**20 * resources.nodes
            if (used := _memory_of(run.process.pid, limit)) > limit:
                if attempt := self.folder.task(task).latest():
                    with suppress(OSError):  # or it would take yet more, to keep its work
                        touch(attempt.path / "abandoned")
                run.stop(Report(State.OUT_OF_MEMORY, f"It used {format_size(used)}."))

    def _finish(self, task: int, status: int) -> None:
        run = self.running.pop(task)
        self._looked_at = 0  # so that the next starts at once
        if not self.running:
            kill_descendants()
        for lock in run.locks:
            os.close(lock)
        if status == REQUEUE_EXIT and (not run.verdict or run.verdict.state is State.TIMEOUT):
            self.waiting.append(task)
            self.reports[task] = Report(State.PENDING)
        elif status == 0:
            self.reports[task] = Report(State.COMPLETED)
        elif run.verdict:
            self.reports[task] = run.verdict
        elif self._is_released():
            self.reports[task] = Report(State.UNKNOWN)
        else:
            self.reports[task] = Report(State.FAILED, f"The job's process {describe_exit(status)}.")

    def _is_released(self) -> bool:
        """Slurm signals the job and us together, and the job's end may be the first that we see."""
        if self.interrupted:
            return True
        held = self.spec.allocation
        return bool(held and self.folder.sibling(held).cancel_requested(0))


def _memory_of(pid: int, limit: int) -> int:
    """Of its descendants. Past the limit it takes the time to count once what forks share."""
    import psutil

    sizes = {}
    with suppress(psutil.Error):
        for process in psutil.Process(pid).children(recursive=True):
            with suppress(psutil.Error):
                memory = process.memory_info()
                sizes[process.pid] = memory.rss - memory.shared  # mapped files can be dropped
    if sum(sizes.values()) > limit:
        for each in sizes:
            with suppress(OSError):
                if found := _OWN_SHARE.search(Path(f"/proc/{each}/smaps_rollup").read_text()):
                    sizes[each] = int(found[1]) * 1024
    return sum(sizes.values())


def main() -> None:
    folder = JobFolder(Path(sys.argv[1]))
    debug.log_in(folder.home)
    host = Host(folder, partial(run_script, folder))
    # Started by a kernel, we fork and the first process exits: ending the kernel's children then
    # spares the job. An allocation waits for its hosts, so there we stay its child.
    if folder.spec.allocation or os.fork() == 0:
        host.run()


if __name__ == "__main__":
    main()
