"""A warm process's forks: the job's host, and its leader, in place of the job's script."""

import importlib
import json
import os
import signal
import socket
import sys
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from ...debug import suppress
from ...schedulers.host import Host, Launch, Process, run_script
from ...state import load
from ...state.records import inputs_of
from ...state.settings import seeding, transfer
from ...store.files import open_private
from ...store.folder import JobFolder
from ..leader import lead_task
from .preloading import Preloaded

_AT_ONCE_SECONDS = 0.1


class ForkedLeader:
    """A child, with those methods of `Popen` that a host uses."""

    def __init__(self, pid: int) -> None:
        self.pid = pid
        self._status: int | None = None

    def poll(self) -> int | None:
        if self._status is None:
            pid, status = os.waitpid(self.pid, os.WNOHANG)
            if pid:
                self._status = os.waitstatus_to_exitcode(status)
        return self._status

    def send_signal(self, number: int) -> None:
        if self.poll() is None:
            os.kill(self.pid, number)


def become_host(job: JobFolder, line: socket.socket, preloaded: Preloaded) -> NoReturn:
    """As `schedulers.host.start_host` would have started it. `line` stays open until it exits."""
    checked_at = time.monotonic()

    def start_leader(launch: Launch) -> Process:
        """A job that it has waited for may have installed a package."""
        has_waited = job.spec.after or time.monotonic() > checked_at + _AT_ONCE_SECONDS
        if has_waited and not preloaded.installed.is_same_for(job.spec):
            return run_script(job, launch)
        return _fork_leader(job, line, preloaded, launch)

    def host() -> int:
        os.setsid()
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        os.chdir(job.path)
        _write_to(job.path / "host.log")
        line.send(json.dumps({"pid": os.getpid()}).encode())
        if line.recv(8):
            Host(job, start_leader).run()
        return 0

    _exit_after(host)


def _fork_leader(
    job: JobFolder, line: socket.socket, preloaded: Preloaded, launch: Launch
) -> ForkedLeader:
    def lead() -> int:
        line.close()
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.signal(signal.SIGUSR2, signal.SIG_IGN)  # as the script has it
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        _write_to(launch.log)
        os.environ.update(preloaded.variables | launch.variables)
        importlib.invalidate_caches()
        _restart_generators(job, preloaded)
        return lead_task(job, job.spec.queued_tasks[launch.place])

    # Or one that came at once would go to the child's copy of the host's handler, and be lost.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM, signal.SIGUSR2])
    try:
        if (pid := os.fork()) == 0:
            _exit_after(lead)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    return ForkedLeader(pid)


def _restart_generators(job: JobFolder, preloaded: Preloaded) -> None:
    """Those that an import seeded from the system would else draw the same in every job.

    The global ones that the notebook has are about to be given its state.
    """
    label, sent = os.urandom(16).hex(), ()
    preloaded.generators.restart_unseeded(label)
    with suppress(Exception):  # the worker waits for a blob that is late, and reports a damaged one
        sent = load.read_marshalled(job.blobs(), inputs_of(job.spec)["surroundings"])
    for name in transfer.read_all(name for name in transfer.GENERATORS if name not in sent):
        seeding.restart(name, label)


def _write_to(log: Path) -> None:
    descriptor = open_private(log, os.O_WRONLY | os.O_APPEND)
    os.dup2(descriptor, 1)
    os.dup2(descriptor, 2)
    os.close(descriptor)


def _exit_after(run: Callable[[], int]) -> NoReturn:
    """Whatever happens it must not return, since its callers are the parent's code."""
    status = 1
    try:
        status = run()
    except BaseException:
        traceback.print_exc()
        sys.stderr.flush()
    finally:
        os._exit(status)
