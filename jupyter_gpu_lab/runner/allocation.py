"""What a held allocation runs: it starts the jobs sent to it, and ends itself when idle."""

import os
import subprocess
import time
from collections.abc import Callable

from ..debug import suppress
from ..errors import GpulabError
from ..resources import format_duration
from ..schedulers import host_record
from ..schedulers.base import Report
from ..schedulers.environment import travels
from ..store import nfs
from ..store.files import make_folder, names_in, touch
from ..store.folder import JobFolder
from ..store.records import End, State
from .doorbell import Doorbell
from .live.idling import Idling
from .warm.starter import StartedHost, Starter

_TICK, _REMOTE_TICK = 0.04, 0.2
_MARK_SECONDS = 2  # between looks for a cancel, which the scheduler signals too
_HOST_EXIT_SECONDS = 12  # a host waits 10 for its job


def serve(folder: JobFolder, is_stopping: Callable[[], bool]) -> End:
    make_folder(folder.queue)
    with suppress(OSError, GpulabError):  # its jobs' hosts end with this process
        folder.write("served", {"pid": os.getpid()})
    closed, limit = folder.path / "closed", folder.spec.idle_seconds or 0
    hosts: dict[StartedHost, JobFolder] = {}
    workers: dict[StartedHost, Idling] = {}  # those of the hosts that run live workers
    starter, doorbell = Starter(folder, is_stopping), Doorbell(folder.queue)
    busy_at = looked_at = time.monotonic()
    is_remote = nfs.is_remote(folder.home)
    while not is_stopping():
        if not is_remote or time.monotonic() > looked_at + _MARK_SECONDS:
            looked_at = time.monotonic()
            if folder.cancel_requested(0) or not folder.queue.exists():
                break
        is_idle = time.monotonic() - busy_at > limit
        if is_idle:
            touch(closed)  # before the last look at the queue: see `InAllocation.submit`
        hosts = {
            host: job for host, job in hosts.items() if host.poll() is None or not _settle(job)
        }
        workers = {host: workers[host] for host in hosts if host in workers}
        hosts |= _start_queued(folder, starter, workers)
        if not all(host in workers and workers[host].is_idle(afresh=is_idle) for host in hosts):
            busy_at = time.monotonic()
            if is_idle:
                closed.unlink()
        elif is_idle and hosts:
            for each in workers.values():
                each.ask_to_store()
        elif is_idle:
            return End("completed", time.time(), f"Released after {format_duration(limit)} idle.")
        doorbell.pause(_REMOTE_TICK if is_remote else _TICK)
    with suppress(OSError):
        touch(closed)
    _stop(list(hosts))
    return End("killed", time.time())


def _settle(job: JobFolder) -> bool:
    """For a job whose host has exited. False while its leader runs on.

    A host that was killed has left it as running, and only we can tell that it no longer is.
    """
    with suppress(OSError, GpulabError):
        report = host_record.read_reports(job).get(0)
        if report and report.state.is_final:
            return True
        if host_record.orphaned_tasks(job):
            return False
        host_record.write_record(job, {0: Report(State.FAILED, "Its processes were killed.")}, {})
    return True


def _stop(hosts: list[StartedHost]) -> None:
    for host in hosts:
        host.terminate()
    for host in hosts:
        with suppress(subprocess.TimeoutExpired):
            host.wait(_HOST_EXIT_SECONDS)


def _start_queued(
    folder: JobFolder, starter: Starter, workers: dict[StartedHost, Idling]
) -> dict[StartedHost, JobFolder]:
    """Each job gets its notebook's environment, and those variables that describe this one."""
    hosts = {}
    allocation = {name: value for name, value in os.environ.items() if not travels(name)}
    for job_id in sorted(names_in(folder.queue)):
        job = folder.sibling(job_id)
        with suppress(OSError):
            touch(job.path / "taken")
        with suppress(OSError, GpulabError):  # taken back, or deleted
            (folder.queue / job_id).unlink()
            host = starter.start(job, job.read("env") | allocation)
            hosts[host] = job
            if job.spec.kind == "live":
                workers[host] = Idling(job)
    return hosts
