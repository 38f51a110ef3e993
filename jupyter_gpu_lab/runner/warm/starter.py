"""The allocation's side: gives each job a host, forked from a warm process if that is sound."""

import json
import os
import select
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from ...debug import note, note_command, suppress
from ...gpus import vendors
from ...schedulers.host import start_host
from ...schedulers.launchers import needs_launcher
from ...store.folder import JobFolder
from ...store.records import Spec

_MOST_PROCESSES, _ROOMY_MB = 3, 4096  # each takes memory, so a smaller allocation keeps one
_ANSWER_SECONDS = 120  # the first answer waits for the imports
_TICK = 0.1
_ALL = ""  # among the modules that were refused: even our own imports were


class Conditions(NamedTuple):
    """All that a job's imports depend on, but for the installed files."""

    environment: str
    cwd: str
    path: tuple[str, ...]


class ForkedHost:
    """A host that is not our child, with the methods of `Popen`. It holds `line` until it exits."""

    def __init__(self, pid: int, line: socket.socket) -> None:
        self.pid, self._line = pid, line

    def poll(self) -> int | None:
        return self.wait(0)

    def wait(self, timeout: float) -> int | None:
        if self._line.fileno() >= 0 and not select.select([self._line], [], [], timeout)[0]:
            return None
        self._line.close()
        return 0

    def terminate(self) -> None:
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGTERM)


StartedHost = subprocess.Popen | ForkedHost


class _WarmProcess:
    """Only we can reach it, since its socket has no name. It exits when that is closed."""

    def __init__(self, allocation: JobFolder, environment: dict[str, str]) -> None:
        self._socket, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        # Through bash, as a job's script is: BASH_ENV may change the environment.
        argv = ["/bin/bash", "-c", 'exec "$@"', "bash", sys.executable, "-P", "-m"]
        argv += [f"{__package__}.server", str(allocation.path), str(theirs.fileno())]
        note_command(argv)
        with theirs:
            self._process = subprocess.Popen(
                argv,
                cwd=allocation.path,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )

    def ask(self, job: JobFolder, modules: tuple[str, ...]) -> socket.socket:
        """Returns the line on which the answer comes. It is at its end if the process is gone."""
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs, suppress(OSError):
            request = json.dumps({"job": job.id, "modules": modules}).encode()
            socket.send_fds(self._socket, [request], [theirs.fileno()])
        return ours

    def close(self) -> None:
        """The hosts that it has forked go on."""
        self._socket.close()
        self._process.kill()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(1)


class Starter:
    """Its warm processes end with the allocation, whose leader kills all its descendants."""

    def __init__(self, allocation: JobFolder, is_stopping: Callable[[], bool]) -> None:
        self._allocation, self._is_stopping = allocation, is_stopping
        self._processes: dict[tuple[Conditions, tuple[str, ...]], _WarmProcess] = {}  # oldest first
        self._refused: dict[Conditions, set[str]] = {}
        is_small = 0 < (allocation.spec.resources.memory_mb or 0) < _ROOMY_MB
        self._most = 1 if is_small else _MOST_PROCESSES

    def start(self, job: JobFolder, environment: dict[str, str]) -> StartedHost:
        """It waits for a new warm process's imports, so that jobs start in the order sent."""
        if _may_start_warm(job.spec):
            with suppress(OSError):
                if host := self._start_warm(job, environment):
                    return host
        if self._most == 1 and self._processes:  # the job may need its memory
            self._processes.popitem()[1].close()
        return start_host(job, job.spec.python, environment)

    def _start_warm(self, job: JobFolder, environment: dict[str, str]) -> ForkedHost | None:
        preloads = (job.spec.inputs or {}).get("preloads", {"modules": [], "path": []})
        variables = json.dumps([environment, job.spec.env], sort_keys=True)
        conditions = Conditions(variables, job.spec.cwd, tuple(preloads["path"]))
        # No check has been made of what ROCm's libraries read as they load.
        wanted = [] if vendors.is_amd() else preloads["modules"]
        refused = self._refused.setdefault(conditions, set())
        while _ALL not in refused and not self._is_stopping():
            modules = tuple(name for name in wanted if name not in refused)
            is_new = (conditions, modules) not in self._processes
            line = self._process_for(conditions, modules, environment).ask(job, modules)
            answer = self._answer_on(line)
            if "pid" in answer:
                line.send(b"go")  # a host that we had given up on gets none, and exits
                return ForkedHost(answer["pid"], line)
            line.close()
            self._processes.pop((conditions, modules)).close()
            note(f"a warm process did not start job {job.id}: {answer or 'no answer'}")
            if "refused" in answer:
                refused.add(answer["refused"])
            elif is_new:
                break
        return None

    def _process_for(
        self, conditions: Conditions, modules: tuple[str, ...], environment: dict[str, str]
    ) -> _WarmProcess:
        process = self._processes.pop((conditions, modules), None)
        if len(self._processes) >= self._most:
            self._processes.pop(next(iter(self._processes))).close()
        process = process or _WarmProcess(self._allocation, environment)
        self._processes[conditions, modules] = process
        return process

    def _answer_on(self, line: socket.socket) -> dict[str, Any]:
        """Empty if there is none."""
        deadline = time.monotonic() + _ANSWER_SECONDS
        while not self._is_stopping() and time.monotonic() < deadline:
            if select.select([line], [], [], _TICK)[0]:
                return json.loads(line.recv(2**16) or "{}")
        return {}


def _may_start_warm(spec: Spec) -> bool:
    """A launcher's ranks have cgroups and cores of their own, and libraries read a rank's
    variables as they are imported. Other software needs another Python or other libraries."""
    has_own_software = spec.image or spec.packages or spec.modules or spec.python != sys.executable
    has_ranks = spec.distributed or needs_launcher(spec)
    return spec.kind in ("cell", "function") and not (has_own_software or has_ranks)
