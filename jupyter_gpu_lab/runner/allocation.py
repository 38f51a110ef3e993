"""What a held allocation runs: it starts the jobs sent to it, and ends itself when idle."""

import os
import subprocess
import time
from collections.abc import Callable

from ..debug import suppress
from ..errors import GpulabError
from ..resources import format_duration
from ..schedulers.environment import travels
from ..schedulers.local import start_host
from ..store import nfs
from ..store.files import make_folder, names_in, touch
from ..store.folder import JobFolder
from ..store.records import End

_TICK, _REMOTE_TICK = 0.04, 0.2
_MARK_SECONDS = 2  # between looks for a cancel, which Slurm signals too


def serve(folder: JobFolder, is_stopping: Callable[[], bool]) -> End:
    make_folder(folder.queue)
    limit = folder.spec.idle_seconds or 0
    hosts: list[subprocess.Popen] = []
    busy = looked = time.monotonic()
    is_remote = nfs.is_remote(folder.home)
    while not is_stopping():
        if not is_remote or time.monotonic() > looked + _MARK_SECONDS:
            looked = time.monotonic()
            if folder.cancel_requested(0) or not folder.queue.exists():
                break
        if idle := time.monotonic() - busy > limit:
            touch(folder.path / "closed")  # first, so that no job is left in the queue
        hosts = [host for host in hosts if host.poll() is None] + _start_queued(folder)
        if hosts:
            busy = time.monotonic()
            if idle:
                (folder.path / "closed").unlink()
        elif idle:
            return End("completed", time.time(), f"Released after {format_duration(limit)} idle.")
        time.sleep(_REMOTE_TICK if is_remote else _TICK)
    with suppress(OSError):
        touch(folder.path / "closed")
    for host in hosts:
        host.terminate()
    for host in hosts:
        with suppress(subprocess.TimeoutExpired):
            host.wait(12)
    return End("killed", time.time())


def _start_queued(folder: JobFolder) -> list[subprocess.Popen]:
    hosts = []
    allocation = {name: value for name, value in os.environ.items() if not travels(name)}
    for job_id in sorted(names_in(folder.queue)):
        job = folder.sibling(job_id)
        with suppress(OSError):
            touch(job.path / "taken")
        with suppress(OSError, GpulabError):  # taken back, or deleted
            (folder.queue / job_id).unlink()
            hosts.append(start_host(job, job.spec.python, job.read("env") | allocation))
    return hosts
