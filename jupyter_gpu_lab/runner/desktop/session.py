"""A desktop's life, in the worker: from its start until its program ends or it is idle."""

import asyncio
import json
import os
import signal
import subprocess
import tempfile
import time
from pathlib import Path
from typing import NoReturn

from ...debug import suppress
from ...schedulers.choice import is_this_machine
from ...store.desktop import RECORD, Plan
from ...store.folder import JobFolder
from ...store.records import DESKTOP_PLAN
from . import display
from .children import Children
from .gateway import Gateway
from .software import Software, find_software

_MANAGER = "window manager"
_TICK = 0.25
_MANAGER_SECONDS = 0.5  # its head start, so that the first window gets a frame and the keyboard
_SAMPLE_SECONDS = 30
_BUSY_CORES = 0.25
_LONGEST_TEMPORARY = 60  # a Unix socket's path must be short
_STOPS = (signal.SIGINT, signal.SIGTERM)
_ENDED_UNSEEN = (
    "The program ended before the desktop was opened, so the job ends too. "
    "If it goes to the background, give it its option to stay in the foreground."
)


def run_desktop(folder: JobFolder, task: int, program: list[str]) -> NoReturn:
    """The worker ends as the program did, or by the signal that stopped it."""
    plan: Plan = json.loads(folder.spec.files[DESKTOP_PLAN])
    software = find_software(plan, folder.spec.image)
    if "inline" in os.environ.get("MPLBACKEND", ""):  # a kernel's; here a figure gets a window
        del os.environ["MPLBACKEND"]
    parent = None if len(tempfile.gettempdir()) <= _LONGEST_TEMPORARY else "/tmp"
    with tempfile.TemporaryDirectory("", "gpulab-", parent, ignore_cleanup_errors=True) as private:
        status = asyncio.run(_Session(folder, task, plan, Path(private)).run(software, program))
    if status < 0:
        with suppress(OSError):  # SIGKILL has no handler to reset
            signal.signal(-status, signal.SIG_DFL)
        signal.raise_signal(-status)
    os._exit(status)


class _Session:
    def __init__(self, folder: JobFolder, task: int, plan: Plan, private: Path) -> None:
        self._folder, self._plan, self._private = folder, plan, private
        self._attempt = folder.task(task).attempt(int(os.environ["GPULAB_ATTEMPT"]))
        self._children, self._gateway = Children(private), Gateway(display.vnc_socket(private))
        self._signals: list[int] = []

    async def run(self, software: Software, argv: list[str]) -> int:
        children = self._children
        for number in _STOPS:
            signal.signal(number, lambda number, _: self._signals.append(number))
        server = display.start_display(children, software.server, self._private)
        try:
            manager = children.start_quietly(_MANAGER, software.manager)
            await asyncio.sleep(_MANAGER_SECONDS)
            if software.terminal:
                children.start_quietly("terminal", [software.terminal])
            await self._open()
            program = children.start(argv) if self._plan["has_program"] else None
            return await self._watch(server, manager, program)
        finally:
            (self._attempt.path / f"{RECORD}.json").unlink(missing_ok=True)
            children.stop(last=server.pid)

    async def _open(self) -> None:
        address = await self._gateway.listen(is_this_machine(self._folder.spec.backend))
        self._attempt.write(RECORD, address)
        print(
            'The desktop is ready: press "Open desktop" on this job in JupyterLab. '
            f"It stops after {self._idle_time}."
        )

    @property
    def _idle_time(self) -> str:
        minutes = self._plan["idle_minutes"]
        return f"{minutes:g} idle minute{'s' * (minutes != 1)}"

    async def _watch(
        self, server: subprocess.Popen, manager: subprocess.Popen, program: subprocess.Popen | None
    ) -> int:
        """Until it is over. Returns the job's exit status."""
        children, limit = self._children, self._plan["idle_minutes"] * 60
        work = _Work(children, server.pid, min(_SAMPLE_SECONDS, limit / 2))
        while True:
            await asyncio.sleep(_TICK)
            children.reap()
            if self._signals:
                return -self._signals[0]
            if server.returncode is not None:
                raise children.failure_of(display.NAME, server)
            if program and program.returncode is not None:
                if program.returncode == 0 and not self._gateway.was_opened:
                    print(_ENDED_UNSEEN)
                return program.returncode
            # A program may hold unsaved work, so it outlives a window manager that has been in use.
            if manager.returncode and not (program and self._gateway.was_opened):
                raise children.failure_of(_MANAGER, manager)
            if manager.returncode == 0 and not program:
                print("Stopped, since the desktop's session has ended.")
                return 0
            if time.monotonic() > max(self._gateway.last_input, work.last_seen()) + limit:
                print(f"Stopped after {self._idle_time}.")
                return 0


class _Work:
    """Notices programs that compute, since a solver's run needs nobody at the keyboard."""

    def __init__(self, children: Children, server: int, sample_seconds: float) -> None:
        self._children, self._server, self._sample_seconds = children, server, sample_seconds
        self._seen = self._sampled = time.monotonic()
        self._used = children.cpu_seconds(without=server)

    def last_seen(self) -> float:
        now = time.monotonic()
        if now >= self._sampled + self._sample_seconds:
            used = self._children.cpu_seconds(without=self._server)
            if used - self._used > _BUSY_CORES * (now - self._sampled):
                self._seen = now
            self._sampled, self._used = now, used
        return self._seen
