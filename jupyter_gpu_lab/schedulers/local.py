"""The backend for one machine: each job gets a detached host process."""

import os
import re
import socket
import subprocess
import sys
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..debug import note_command, suppress
from ..errors import GpulabError, OptionError
from ..gpus.devices import Device, visible_devices
from ..gpus.vendors import amd_gpus, is_amd
from ..resources import Resources, count_of, format_size
from ..store import nfs
from ..store.files import open_private
from ..store.folder import JobFolder
from ..store.home import Home
from ..store.records import Queued, Site, Spec, State
from .base import Report, blank_partition
from .host import host_is_alive, orphaned_tasks, read_reports
from .locks import is_taken

_STARTING_SECONDS = 60
_JOBS_COUNTED = 500  # the newest


def start_host(folder: JobFolder, python: str, environment: dict[str, str]) -> subprocess.Popen:
    """It ends with the job, which has a time limit if the user wants one."""
    argv = [python, "-P", "-m", "jupyter_gpu_lab.schedulers.host", str(folder.path)]
    note_command(argv)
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


def _plain(text: str) -> str:
    return re.sub(r"[^a-z0-9]", "", text.lower())


def _devices() -> list[Device]:
    return visible_devices() or [Device(name, "AMD GPU", None) for name in amd_gpus()]


class Local:
    def __init__(self, home: Path) -> None:
        self._home = Home(home)

    def cluster_for(self, resources: Resources) -> None:
        return None

    def overview(self, usual: Resources) -> list[dict[str, Any]]:
        import psutil

        def tally(total: int, busy: int) -> dict[str, int]:
            return {"total": total, "busy": busy, "free": total - busy}

        entry, memory = blank_partition(socket.gethostname()), psutil.virtual_memory()
        for folder in map(self._home.folder, self._home.ids()[:_JOBS_COUNTED]):
            with suppress(GpulabError):
                if host_is_alive(folder) is True:
                    for report in read_reports(folder).values():
                        if report.state in entry["jobs"]:
                            entry["jobs"][report.state] += 1
        devices = _devices()
        for name in dict.fromkeys(device.name for device in devices):
            locks = [
                self._home.path / "gpus" / entry["name"] / d.uuid for d in devices if d.name == name
            ]
            entry["gpus"][name] = tally(len(locks), sum(map(is_taken, locks)))
        cores = len(os.sched_getaffinity(0))
        entry["cpus"] = tally(cores, min(round(os.getloadavg()[0]), cores))
        entry["memory"] = tally(memory.total, memory.total - memory.available)
        entry["nodes"] = tally(1, min(entry["jobs"]["running"], 1))
        return [entry]

    def check(self, resources: Resources, site: Site) -> list[str]:
        remarks = []
        memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
        if (resources.memory_mb or 0) * 2**20 > memory:
            raise OptionError(
                f"--mem asks for {format_size((resources.memory_mb or 0) * 2**20)}, "
                f"but this machine has {format_size(memory)}."
            )
        if resources.gpus or resources.shards:
            devices = _devices()
            fitting = [d for d in devices if _plain(resources.gpu_type or "") in _plain(d.name)]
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
        fitting = [d.uuid for d in devices if _plain(resources.gpu_type or "") in _plain(d.name)]
        folder.write("devices", {"host": socket.gethostname(), "uuids": fitting, "amd": is_amd()})
        folder.mark_queued(Queued({"local": list(folder.spec.queued_tasks)}))
        # The first process forks and exits, so that ending the kernel's children spares the job.
        starter = start_host(folder, folder.spec.python or sys.executable, folder.read("env"))
        threading.Thread(target=starter.wait, daemon=True).start()

    def reports(self, folder: JobFolder, tasks: Sequence[int], urgent: bool) -> dict[int, Report]:
        alive = host_is_alive(folder)  # asked first: a host reports before it exits
        reports = read_reports(folder)
        if alive is None:
            is_young = nfs.age_of(folder.path / "job.json") < _STARTING_SECONDS
            if is_young and not _host_failed(folder):
                return {task: Report(State.PENDING) for task in tasks}
            return {}
        if alive == "elsewhere":
            unknown = Report(State.UNKNOWN, "It runs on another machine, which has gone quiet.")
            return {
                t: r if (r := reports.get(t, unknown)).state.is_final else unknown for t in tasks
            }
        if not alive:
            ended = {task: report for task, report in reports.items() if report.state.is_final}
            return ended | dict.fromkeys(orphaned_tasks(folder), Report(State.RUNNING))
        return {task: reports.get(task, Report(State.PENDING)) for task in tasks}

    def cancel(self, folder: JobFolder, task: int | None) -> None:
        """The host watches for the mark in the folder."""


def _host_failed(folder: JobFolder) -> bool:
    log = folder.path / "host.log"
    return log.exists() and log.stat().st_size > 0
