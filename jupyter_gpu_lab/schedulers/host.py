"""Does for one job what Slurm would: waits for GPUs and parents, and enforces limits.

It serves the local backend, and jobs inside a held allocation. Its reports are a file in the job's
folder, and it takes cancellations from there, so any process on any machine can use it.
"""

import os
import signal
import socket
import subprocess
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path

from .. import debug
from ..debug import suppress
from ..gpus import vendors
from ..resources import format_size
from ..store import nfs
from ..store.files import open_private
from ..store.folder import JobFolder
from ..store.records import State
from . import locks
from .base import REQUEUE_EXIT, Report
from .processes import adopt_orphans, describe_exit, kill_descendants

_TICK = 0.05
_REMOTE_LOOK_SECONDS = 2  # between looks into a folder on a file server
_KILL_WAIT = 10
_HEARTBEAT, _QUIET = 10, 120


def read_reports(folder: JobFolder) -> dict[int, Report]:
    tasks = (folder.read("host") or {}).get("tasks", {})
    return {int(task): Report(State(state), reason) for task, (state, reason) in tasks.items()}


def _birth(pid: int) -> str | None:
    """Tells a process from a later one with its number. None once it has exited."""
    with suppress(OSError):
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
        return None if fields[0] == "Z" else fields[19]
    return None


def host_is_alive(folder: JobFolder) -> bool | str | None:
    """None before it has started; "elsewhere" if it is on another machine and has gone quiet."""
    if (record := folder.read("host")) is None:
        return None
    if record["machine"] == socket.gethostname():
        return _birth(record["pid"]) == record["birth"]
    return nfs.age_of(folder.path / "host.json") < _QUIET or "elsewhere"


def orphaned_tasks(folder: JobFolder) -> list[int]:
    """Those that are running on, though their host has died."""
    leaders = (folder.read("host") or {}).get("leaders", {})
    return [int(task) for task, (pid, birth) in leaders.items() if birth and _birth(pid) == birth]


@dataclass
class _Run:
    process: subprocess.Popen
    locks: list[int]
    began: float = field(default_factory=time.monotonic)
    warned: bool = False
    verdict: Report | None = None
    kill_at: float = float("inf")

    def stop(self, verdict: Report) -> None:
        if self.verdict is None:
            self.verdict, self.kill_at = verdict, time.monotonic() + _KILL_WAIT
            self.process.terminate()


class Host:
    def __init__(self, folder: JobFolder) -> None:
        self.folder, self.spec = folder, folder.spec
        self.waiting = list(self.spec.queued_tasks)
        self.places = {task: place for place, task in enumerate(self.waiting)}
        self.running: dict[int, _Run] = {}
        self.reports = dict.fromkeys(self.waiting, Report(State.PENDING))
        self.interrupted = False
        self._written: tuple[dict, float] = ({}, 0)
        self._memory_checked = self._looked = 0.0
        self._look_seconds = _REMOTE_LOOK_SECONDS if nfs.is_remote(folder.home) else 0
        self._cancelled: set[int] = set()
        self._variable = "GPULAB_GPU_SLOTS"  # that tells a task which GPUs are its own
        resources = self.spec.resources
        cores = len(os.sched_getaffinity(0)) // (resources.cpus_per_node * resources.nodes)
        self.parallel = self.spec.max_parallel or max(cores, 1)
        if self.spec.allocation:
            held = folder.sibling(self.spec.allocation)
            self.lock_folder, self.wanted = held.path / "gpus", resources.gpus_per_node
            self.gpus = [str(slot) for slot in range(held.spec.resources.gpus_per_node)]
        else:
            devices = folder.read("devices")
            self.lock_folder, self.gpus = folder.home / "gpus" / devices["host"], devices["uuids"]
            self.wanted = (resources.gpus or min(resources.shards, 1)) if self.gpus else 0
            self._variable = vendors.AMD if devices.get("amd") else vendors.NVIDIA

    def run(self) -> None:
        signal.signal(signal.SIGTERM, lambda *_: setattr(self, "interrupted", True))
        adopt_orphans()
        try:
            while (self.waiting and not self.interrupted) or self.running:
                self._watch_running()
                if time.monotonic() >= self._looked + self._look_seconds:
                    self._looked = time.monotonic()
                    self._cancelled = self.folder.cancelled_among([*self.waiting, *self.running])
                    if not (self.folder.path / "job.json").exists():
                        return
                    self._start_waiting()
                self._publish()
                time.sleep(_TICK)
        finally:
            kill_descendants()

    def _publish(self) -> None:
        if self.reports != self._written[0] or time.time() > self._written[1] + _HEARTBEAT:
            self._written = dict(self.reports), time.time()
            tasks = {task: (report.state, report.reason) for task, report in self.reports.items()}
            me: dict = {"machine": socket.gethostname(), "pid": os.getpid()}
            me["birth"] = _birth(os.getpid())
            pids = {task: run.process.pid for task, run in self.running.items()}
            me["leaders"] = {task: (pid, _birth(pid)) for task, pid in pids.items()}
            with suppress(OSError):  # a full disk must not stop the limits from being enforced
                self.folder.write("host", me | {"time": time.time(), "tasks": tasks})

    def _start_waiting(self) -> None:
        hold = self._held_by_parent() if self.waiting else None
        for task in list(self.waiting):
            if task in self._cancelled:
                self.reports[task] = Report(State.CANCELLED)
            elif hold is None and len(self.running) >= self.parallel:
                hold = Report(State.PENDING, "Waiting for other tasks of this sweep to end.")
            elif hold is None and not self.interrupted and not self._start(task):
                hold = Report(State.PENDING, "Waiting for GPUs that other jobs are using.")
            if hold and self.reports[task].state is State.PENDING:
                self.reports[task] = hold
            if self.reports[task].state is not State.PENDING:
                self.waiting.remove(task)

    def _held_by_parent(self) -> Report | None:
        if not (named := self.folder.parent()):
            return None
        parent, task = named
        if not (parent.path / "job.json").exists():
            return Report(State.CANCELLED)
        alive, reports = host_is_alive(parent), read_reports(parent)
        for index in parent.spec.tasks if task is None else [task]:
            if parent.task(index).is_completed():
                continue
            ended = index in reports and reports[index].state.is_final
            if (
                ended
                or (alive is False and index not in orphaned_tasks(parent))
                or "final.json" in parent.task(index).names()
            ):
                return Report(State.CANCELLED)
            return Report(State.PENDING, "Waiting for the job that it comes after.")
        return None

    def _take_gpus(self) -> dict[str, int] | None:
        taken: dict[str, int] = {}
        for gpu in self.gpus:
            if len(taken) < self.wanted:
                lock = locks.take(self.lock_folder / gpu, bool(self.spec.resources.shards))
                if lock is not None:
                    taken[gpu] = lock
        if len(taken) == self.wanted:
            return taken
        for lock in taken.values():
            os.close(lock)
        return None

    def _start(self, task: int) -> bool:
        if (gpus := self._take_gpus()) is None:
            return False
        argv = ["/bin/bash", str(self.folder.script), str(self.places[task])]
        debug.note_command(argv)
        log = open_private(self.folder.log_named(0, self.places[task]), os.O_WRONLY | os.O_APPEND)
        process = subprocess.Popen(
            argv,
            env=os.environ | {self._variable: ",".join(gpus)},
            stdout=log,
            stderr=log,
            pass_fds=list(gpus.values()),  # taken for as long as the job lives, even if we die
        )
        os.close(log)
        self.running[task] = _Run(process, list(gpus.values()))
        self.reports[task] = Report(State.RUNNING)
        return True

    def _watch_running(self) -> None:
        if check_memory := time.monotonic() > self._memory_checked + 0.5:
            self._memory_checked = time.monotonic()
        for task, run in list(self.running.items()):
            if (status := run.process.poll()) is not None:
                self._finish(task, status)
                continue
            limit, age = self.spec.resources.seconds, time.monotonic() - run.began
            if time.monotonic() > run.kill_at:
                run.process.kill()
            elif task in self._cancelled:
                run.stop(Report(State.CANCELLED))
            elif self.interrupted:
                run.stop(Report(State.UNKNOWN))
            elif limit and age > limit:
                run.stop(Report(State.TIMEOUT))
            elif limit and self.spec.requeue and age > limit - self.spec.warning_seconds:
                if not run.warned:
                    run.process.send_signal(signal.SIGUSR2)
                run.warned = True
            if check_memory and (memory := self.spec.resources.memory_mb):
                used = _memory_of(run.process.pid)
                if used > memory * 2**20 * self.spec.resources.nodes:
                    run.stop(Report(State.OUT_OF_MEMORY, f"It used {format_size(used)}."))

    def _finish(self, task: int, status: int) -> None:
        run, self._looked = self.running.pop(task), 0  # so that the next starts at once
        if not self.running:
            kill_descendants()
        for lock in run.locks:
            os.close(lock)
        if status == REQUEUE_EXIT and (not run.verdict or run.verdict.state is State.TIMEOUT):
            self.waiting.append(task)
            self.reports[task] = Report(State.PENDING)
        elif status == 0:
            self.reports[task] = Report(State.COMPLETED)
        else:
            failed = Report(State.FAILED, f"The job's process {describe_exit(status)}.")
            # Slurm signals the job and us together, and the job's end may be the first that we see.
            held = self.spec.allocation and self.folder.sibling(self.spec.allocation)
            is_released = self.interrupted or (held and held.cancel_requested(0))
            self.reports[task] = run.verdict or (Report(State.UNKNOWN) if is_released else failed)


def _memory_of(pid: int) -> int:
    import psutil

    total = 0
    with suppress(psutil.Error):
        for process in psutil.Process(pid).children(recursive=True):
            with suppress(psutil.Error):
                memory = process.memory_info()
                total += memory.rss - memory.shared  # mapped files can be dropped at any time
    return total


if __name__ == "__main__":
    debug.log_in(Path(sys.argv[1]).parent.parent)
    host = Host(JobFolder(Path(sys.argv[1])))
    if host.spec.allocation or os.fork() == 0:
        host.run()
