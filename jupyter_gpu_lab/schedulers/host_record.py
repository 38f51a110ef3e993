"""`host.json`: what a job's host process says of itself and of the job's tasks."""

import os
import socket
import time
from enum import Enum, auto
from pathlib import Path

from ..debug import suppress
from ..store import nfs
from ..store.folder import JobFolder
from ..store.records import State
from .base import Report

HEARTBEAT_SECONDS = 10
_QUIET_SECONDS = 120
_STATE, _START_TIME = 0, 19  # in /proc/PID/stat, after the name


class HostState(Enum):
    NOT_STARTED = auto()
    ALIVE = auto()
    EXITED = auto()
    QUIET = auto()  # it is on another machine, and has not written of late


def write_record(folder: JobFolder, reports: dict[int, Report], leaders: dict[int, int]) -> None:
    """`leaders` has the process id of each running task."""
    record = {
        "machine": socket.gethostname(),
        "pid": os.getpid(),
        "birth": _birth(os.getpid()),
        "leaders": {task: (pid, _birth(pid)) for task, pid in leaders.items()},
        "time": time.time(),
        "tasks": {task: (report.state, report.reason) for task, report in reports.items()},
    }
    folder.write("host", record)


def read_reports(folder: JobFolder) -> dict[int, Report]:
    tasks = (folder.read("host") or {}).get("tasks", {})
    return {int(task): Report(State(state), reason) for task, (state, reason) in tasks.items()}


def host_state(folder: JobFolder) -> HostState:
    record = folder.read("host")
    if record is None:
        return HostState.NOT_STARTED
    if record["machine"] == socket.gethostname():
        return HostState.ALIVE if _birth(record["pid"]) == record["birth"] else HostState.EXITED
    is_recent = nfs.age_of(folder.path / "host.json") < _QUIET_SECONDS
    return HostState.ALIVE if is_recent else HostState.QUIET


def orphaned_tasks(folder: JobFolder) -> list[int]:
    """Those that are running on, though their host has died."""
    leaders = (folder.read("host") or {}).get("leaders", {})
    return [int(task) for task, (pid, birth) in leaders.items() if birth and _birth(pid) == birth]


def _birth(pid: int) -> str | None:
    """Tells a process from a later one with its number. None once it has exited."""
    with suppress(OSError):
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
        return None if fields[_STATE] == "Z" else fields[_START_TIME]
    return None
