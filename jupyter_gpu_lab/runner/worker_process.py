"""The worker, as its supervisor sees it: a forked process, with two pipes and a socket."""

import codecs
import os
import signal
import socket
import subprocess
import sys
import time
import traceback
from dataclasses import dataclass, field
from typing import NamedTuple, NoReturn

from ..debug import suppress
from ..schedulers.processes import die_with_parent, guard_group
from .context import Context

READ_BYTES = 2**20
_TEARDOWN_SECONDS = 6  # for the worker's exit handlers, which can hang


class Stream(NamedTuple):
    name: str
    decoder: codecs.IncrementalDecoder  # a read can end in the middle of a character


@dataclass
class WorkerProcess:
    child: int  # the process that we forked, which leads a process group
    pid: int  # the one that runs the code: in an image, a descendant of the child
    control: socket.socket
    pipes: dict[int, Stream]  # by descriptor
    guard: subprocess.Popen | None  # it kills the group once we let go of it
    status: int | None = None
    signalled_at: dict[int, float] = field(default_factory=dict)

    def signal_once(self, number: int) -> None:
        if number not in self.signalled_at:
            self.signalled_at[number] = time.monotonic()
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def interrupt_all(self) -> None:
        """As Ctrl-C would. Not by its group, which may hold an image's file system too."""
        import psutil

        with suppress(psutil.Error):
            process = psutil.Process(self.pid)
            for each in [process, *process.children(recursive=True)]:
                with suppress(psutil.Error):
                    each.send_signal(signal.SIGINT)

    def has_exited(self) -> bool:
        if self.status is None:
            pid, status = os.waitpid(self.child, os.WNOHANG)
            if pid:
                self.status = os.waitstatus_to_exitcode(status)
        return self.status is not None

    def close(self) -> None:
        """Give it a while to exit, and kill whatever is left."""
        deadline = time.monotonic() + _TEARDOWN_SECONDS
        while not self.has_exited() and time.monotonic() < deadline:
            for pipe in self.pipes:  # a full pipe would hold it up
                with suppress(OSError):
                    os.read(pipe, READ_BYTES)
            time.sleep(0.02)
        with suppress(OSError):
            os.killpg(self.child, signal.SIGKILL)


def start_worker(context: Context, rank: int, variables: dict[str, str]) -> WorkerProcess:
    """It is forked, which spares a second start of Python. So this must come before the supervisor
    starts a thread or asks NVML anything: a fork copies neither soundly."""
    ours, theirs = socket.socketpair()
    pipes = {"stdout": os.pipe(), "stderr": os.pipe()}
    child = os.fork()
    if child == 0:
        ours.close()
        _become_worker(context, rank, variables, theirs, [write for _, write in pipes.values()])
    theirs.close()
    guard = guard_group(child)
    streams = {}
    for name, (read, write) in pipes.items():
        os.close(write)
        os.set_blocking(read, False)
        streams[read] = Stream(name, codecs.getincrementaldecoder("utf-8")("replace"))
    return WorkerProcess(child=child, pid=child, control=ours, pipes=streams, guard=guard)


def _become_worker(
    context: Context,
    rank: int,
    variables: dict[str, str],
    control: socket.socket,
    outputs: list[int],
) -> NoReturn:
    """Whatever happens it must not return, since its callers are the supervisor's code."""
    try:
        die_with_parent()
        os.setpgid(0, 0)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.signal(signal.SIGUSR2, signal.SIG_IGN)
        for target, source in enumerate([os.open(os.devnull, os.O_RDONLY), *outputs]):
            os.dup2(source, target)
        if context.spec.image:
            from .contained import enter_image

            enter_image(context, rank, control, variables)
        from .worker import work

        work(context.folder, context.task.index, context.attempt.number, rank, control, variables)
    except BaseException:
        traceback.print_exc()
        sys.stderr.flush()
    os._exit(1)
