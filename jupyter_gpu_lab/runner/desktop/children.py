"""The desktop's processes. It reads /proc itself, since an image may lack psutil."""

import os
import signal
import subprocess
import time
from pathlib import Path
from typing import Any

from ... import debug
from ...errors import GpulabError
from ...schedulers.processes import adopt_orphans, describe_exit
from ...store.files import read_tail

_LAST_WORDS_BYTES = 1000
_GRACE_SECONDS = 3
_PARENT, _TIMES = 1, slice(11, 15)  # in /proc/PID/stat, after the name


class Children:
    """Those that we start, and all that they start: a menu's programs leave their parents."""

    def __init__(self, logs: Path) -> None:
        self._logs, self._started = logs, dict[int, subprocess.Popen]()
        adopt_orphans()

    def start(self, argv: list[str], **options: Any) -> subprocess.Popen:
        debug.note_command(argv[:1], "for the desktop")
        try:
            process = subprocess.Popen(argv, **options)
        except OSError as error:
            raise GpulabError(f"Cannot run {argv[0]!r}: {error.strerror}.") from None
        self._started[process.pid] = process
        return process

    def start_quietly(self, name: str, argv: list[str], **options: Any) -> subprocess.Popen:
        """Its chatter stays out of the job's output, but for `failure_of`."""
        with open(self._logs / name, "ab") as log:
            return self.start(argv, stdout=log, stderr=log, **options)

    def failure_of(self, name: str, process: subprocess.Popen) -> GpulabError:
        ending = (
            "did not start" if process.returncode is None else describe_exit(process.returncode)
        )
        said = read_tail(self._logs / name, _LAST_WORDS_BYTES).strip()
        return GpulabError(f"The desktop's {name} {ending}.\n{said}".strip())

    def reap(self) -> None:
        """Sets the `returncode` of those that have ended."""
        with debug.suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if process := self._started.pop(ended[0], None):
                    process.returncode = os.waitstatus_to_exitcode(ended[1])

    def cpu_seconds(self, without: int) -> float:
        """Used so far, by the living and the ended, apart from the process `without`."""
        ticks = sum(used for pid, used in _descendants().items() if pid != without)
        times = os.times()
        return ticks / os.sysconf("SC_CLK_TCK") + times.children_user + times.children_system

    def stop(self, last: int | None) -> None:
        """Asks them to end, so that they can hand back a licence. The display is `last`."""
        for spared in (last, None):
            for pid in _descendants().keys() - {spared}:
                with debug.suppress(OSError):
                    os.kill(pid, signal.SIGTERM)
            deadline = time.monotonic() + _GRACE_SECONDS
            while _descendants().keys() - {spared} and time.monotonic() < deadline:
                time.sleep(0.05)
                self.reap()


def _descendants() -> dict[int, int]:
    """Each one's clock ticks, with those of its children that have ended."""
    children: dict[int, list[tuple[int, int]]] = {}
    for pid in filter(str.isdecimal, os.listdir("/proc")):
        with debug.suppress(OSError, IndexError):
            fields = Path("/proc", pid, "stat").read_bytes().rpartition(b")")[2].split()
            ticks = sum(map(int, fields[_TIMES]))
            children.setdefault(int(fields[_PARENT]), []).append((int(pid), ticks))
    found: dict[int, int] = {}
    todo = [os.getpid()]
    while todo:
        for child, ticks in children.pop(todo.pop(), []):
            found[child] = ticks
            todo.append(child)
    return found
