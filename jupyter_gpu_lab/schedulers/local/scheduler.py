"""Submits to this machine."""

import os
import re
import socket
import sys
import threading
from collections.abc import Sequence
from pathlib import Path

from ...debug import suppress
from ...errors import GpulabError, OptionError
from ...gpus.devices import Device, visible_devices
from ...gpus.vendors import amd_gpus, given_gpus, is_amd
from ...resources import Resources, count_of, format_size
from ...store import nfs
from ...store.folder import JobFolder
from ...store.home import Home
from ...store.records import Queued, Site, Spec, State
from ..base import Report
from ..host import start_host
from ..host_record import HostState, host_state, orphaned_tasks, read_reports
from ..locks import is_taken
from ..partitions import JobCounts, OpenPartition, Partition, blank_partition, tally

_IS_LINUX = hasattr(os, "sched_getaffinity")
_STARTING_SECONDS = 60
_JOBS_COUNTED = 500  # the newest


def _plain(text: str) -> str:
    return re.sub(r"[^a-z0-9]", "", text.lower())


def _devices() -> list[Device]:
    devices = visible_devices() or [Device(name, "AMD GPU", None) for name in amd_gpus()]
    if not devices and os.environ.get("GPULAB_IN_PLACE"):  # the scheduler's word for them will do
        return [Device(name, "GPU", None) for name in given_gpus() or ()]
    return devices


def _of_type(devices: list[Device], gpu_type: str | None) -> list[Device]:
    """`a100` fits an `NVIDIA A100-SXM4-80GB`."""
    return [device for device in devices if _plain(gpu_type or "") in _plain(device.name)]


class Local:
    def __init__(self, home: Path) -> None:
        self._home = Home(home)

    def cluster_for(self, resources: Resources) -> None:
        return None

    def overview(self, usual: Resources) -> list[Partition]:
        import psutil

        machine = blank_partition(socket.gethostname())
        machine["jobs"] = self._count_jobs()
        locks: dict[str, list[Path]] = {}
        for device in _devices():
            lock = self._home.path / "gpus" / machine["name"] / device.uuid
            locks.setdefault(device.name, []).append(lock)
        for model, paths in locks.items():
            machine["gpus"][model] = tally(len(paths), sum(map(is_taken, paths)))
        cores = len(os.sched_getaffinity(0)) if _IS_LINUX else os.cpu_count() or 1
        memory = psutil.virtual_memory()
        machine["cpus"] = tally(cores, min(round(os.getloadavg()[0]), cores))
        machine["memory"] = tally(memory.total, memory.total - memory.available)
        machine["nodes"] = tally(1, min(machine["jobs"]["running"], 1))
        return [machine]

    def _count_jobs(self) -> JobCounts:
        states: list[State] = []
        for folder in map(self._home.folder, self._home.ids()[:_JOBS_COUNTED]):
            with suppress(GpulabError):
                if host_state(folder) is HostState.ALIVE:
                    states += [report.state for report in read_reports(folder).values()]
        return JobCounts(running=states.count(State.RUNNING), pending=states.count(State.PENDING))

    def open_partitions(self, usual: Resources) -> list[OpenPartition]:
        return [{**partition, "accounts": []} for partition in self.overview(usual)]

    def check(self, resources: Resources, site: Site) -> list[str]:
        if not _IS_LINUX:
            raise OptionError(
                "Jobs run only on Linux. Set up a cluster or a server with `gpulab connect HOST`, "
                "and submit with --ssh HOST."
            )
        remarks = []
        memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
        if (resources.memory_mb or 0) * 2**20 > memory:
            raise OptionError(
                f"--mem asks for {format_size((resources.memory_mb or 0) * 2**20)}, "
                f"but this machine has {format_size(memory)}."
            )
        if resources.gpus or resources.shards:
            devices = _devices()
            fitting = _of_type(devices, resources.gpu_type)
            if not devices:
                remarks.append("This machine has no GPU, so the job runs on the CPU.")
            elif len(fitting) < resources.gpus:
                wanted = count_of(resources.gpus, f"{resources.gpu_type or ''} GPU".strip())
                names = ", ".join(device.name for device in devices)
                raise OptionError(f"The job asks for {wanted}, but this machine has: {names}.")
        if resources.nodes > 1:
            remarks.append(f"The local backend runs all {resources.ranks} ranks on this machine.")
        return remarks

    def directives(self, spec: Spec) -> list[str]:
        return [f"# On this machine: {str(spec.resources) or 'default resources'}"]

    def submit(self, folder: JobFolder) -> None:
        resources = folder.spec.resources
        devices = _devices() if resources.gpus or resources.shards else []
        fitting = [device.uuid for device in _of_type(devices, resources.gpu_type)]
        folder.write("devices", {"host": socket.gethostname(), "uuids": fitting, "amd": is_amd()})
        folder.mark_queued(Queued({"local": list(folder.spec.queued_tasks)}))
        starter = start_host(folder, folder.spec.python or sys.executable, folder.read("env"))
        threading.Thread(target=starter.wait, daemon=True).start()  # it forks, and exits

    def reports(self, folder: JobFolder, tasks: Sequence[int], urgent: bool) -> dict[int, Report]:
        host = host_state(folder)  # asked first: a host reports before it exits
        reports = read_reports(folder)
        if host is HostState.ALIVE and not _cut_off(folder):
            return {task: reports.get(task, Report(State.PENDING)) for task in tasks}
        if host is HostState.NOT_STARTED:
            is_young = nfs.age_of(folder.path / "job.json") < _STARTING_SECONDS
            if is_young and not _host_failed(folder):
                return {task: Report(State.PENDING) for task in tasks}
            return {}
        ended = {task: report for task, report in reports.items() if report.state.is_final}
        if cut_off := _cut_off(folder):
            return {task: ended.get(task, cut_off) for task in tasks}
        if host is HostState.QUIET:
            unknown = Report(State.UNKNOWN, "It runs on another machine, which has gone quiet.")
            return {task: ended.get(task, unknown) for task in tasks}
        return ended | dict.fromkeys(orphaned_tasks(folder), Report(State.RUNNING))

    def state_in_log(self, log: str) -> None:
        """The host says how it ended a job in its reports."""

    def cancel(self, folder: JobFolder, task: int | None) -> None:
        """The host watches for the mark in the folder."""


def _cut_off(folder: JobFolder) -> Report | None:
    """For a job that ran in place. From another machine, only its notebook's end shows its own."""
    if not (within := folder.read("within")):
        return None
    outer = folder.sibling(within["job"])
    task = outer.task(within["task"])
    if nfs.exists(outer.path) and not (task.has_ended() or task.attempt(within["attempt"]).end()):
        return None
    return Report(State.CANCELLED, f"It ended with its notebook's job, {outer.id}.")


def _host_failed(folder: JobFolder) -> bool:
    log = folder.path / "host.log"
    return log.exists() and log.stat().st_size > 0
