"""The process that runs the user's code."""

import atexit
import io
import os
import signal
import socket
import sys
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from .. import checkpoint, debug
from ..errors import GpulabError, StoreError
from ..garbage import as_permanent
from ..state.settings import hash_seed
from ..store.files import wait_for_file
from ..store.folder import JobFolder
from ..store.manifest import has_lost_files
from . import boards
from .channel import Channel
from .control.line import Line
from .control.listener import Listener
from .debugging import postmortem, stack_listener
from .exiting import close_libraries, leave_mpi

if TYPE_CHECKING:  # most jobs have no need of it
    from .live.worker import LiveWorker


def work(
    folder: JobFolder,
    task: int,
    attempt: int,
    rank: int,
    control: socket.socket,
    variables: dict[str, str],
) -> NoReturn:
    """The worker's steps."""
    set_environment(folder, variables)
    line = Line.inherited()
    channel = _connect(control, folder, task, listens=line is not None)
    listener = Listener(line) if line and folder.spec.kind != "live" else None
    stack_listener.listen()
    postmortem.install(folder, task, attempt, rank, channel)
    boards.install()
    try:
        _enter(folder.spec.cwd)
        _check_packages(folder)
        if folder.spec.is_program:
            from .programs import run_program

            run_program(folder, task)
        if folder.spec.kind == "notebook":
            from .notebook.run import NotebookRun

            _report_and_exit(channel, *NotebookRun(folder, task, attempt, channel).run())
        with as_permanent():
            from .cell import CellRun

        assert line
        # Held to the end: a copy's __del__ would release what the notebook's object still uses.
        if listener:
            run: CellRun | LiveWorker = CellRun(folder, task, attempt, rank, channel, listener)
        else:
            run = _live_worker(folder, rank, channel, line)
        outcome, message = run.run()
    except checkpoint._Requeue:
        outcome, message = "requeue", ""
    except GpulabError as error:
        outcome, message = "failed", str(error)
    if channel.is_ours() and not folder.spec.is_program:
        close_libraries()
    postmortem.keep(outcome, message)
    _report_and_exit(channel, outcome, message)


def _live_worker(folder: JobFolder, rank: int, channel: Channel, line: Line) -> "LiveWorker":
    with as_permanent():
        from .live.worker import LiveWorker

    return LiveWorker(folder, rank, channel, line)


def set_environment(folder: JobFolder, variables: dict[str, str]) -> None:
    hash_seed.restore_variable()
    os.environ.update(variables)
    debug.log_in(folder.home)
    if not os.path.isdir(os.environ.get("TMPDIR", "/")):
        del os.environ["TMPDIR"]
    if packages := folder.spec.packages:
        for name, path in (("PYTHONPATH", packages), ("PATH", f"{packages}/bin")):
            os.environ[name] = os.pathsep.join(filter(None, [path, os.environ.get(name)]))
    os.environ.setdefault("PYTHONUNBUFFERED", "1")


def _connect(control: socket.socket, folder: JobFolder, task: int, listens: bool) -> Channel:
    """Set up the streams and the signals, and tell the supervisor that we are ready for them."""
    control.set_inheritable(False)
    channel = Channel(control)
    open_streams()
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a batch script may ignore it
    if folder.spec.is_warned:
        _listen_for_warnings(folder, task, channel)
    channel.send(pid=os.getpid(), listens=listens)
    return channel


def _report_and_exit(channel: Channel, outcome: str, message: str) -> NoReturn:
    """A child that the cell forked can get here too, and only exits."""
    if channel.is_ours():
        if outcome == "completed":
            leave_mpi()
        channel.send(outcome=outcome, message=message)
        atexit._run_exitfuncs()
    os._exit(0)


def open_streams() -> None:
    sys.stdout = sys.__stdout__ = _unbuffered(1)  # type: ignore[misc]
    sys.stderr = sys.__stderr__ = _unbuffered(2)  # type: ignore[misc]


def _unbuffered(descriptor: int) -> io.TextIOWrapper:
    raw = _WholeWrites(descriptor, "w", closefd=False)
    return io.TextIOWrapper(raw, "utf-8", "backslashreplace", write_through=True)


class _WholeWrites(io.FileIO):
    def write(self, data: bytes) -> int:  # type: ignore[override]
        view, done = memoryview(data).cast("B"), 0
        while done < len(view):  # a signal can cut a write short
            done += super().write(view[done:])
        return done


def _listen_for_warnings(folder: JobFolder, task: int, channel: Channel) -> None:
    def on_signal(number: int, _: object) -> None:
        # Preemption may give no other warning than SIGTERM. A cancel needs no checkpoint.
        if number == signal.SIGTERM and (not channel.is_ours() or folder.cancel_requested(task)):
            signal.signal(number, signal.SIG_DFL)
            os.kill(os.getpid(), number)
        checkpoint._warned = True

    signal.signal(signal.SIGUSR2, on_signal)
    if folder.spec.requeue and folder.spec.kind not in ("command", "template"):
        signal.signal(signal.SIGTERM, on_signal)


def _enter(cwd: str) -> None:
    try:
        os.chdir(cwd)
    except OSError as error:
        raise GpulabError(
            f"{socket.gethostname()} cannot enter the working directory {cwd} ({error.strerror}). "
            "Work in a folder that the compute nodes share."
        ) from None
    os.environ["PWD"] = cwd


def _check_packages(folder: JobFolder) -> None:
    """Without them it could import other versions, and finish with no error."""
    if packages := folder.spec.packages:
        is_there = wait_for_file(Path(packages), folder.path / "job.json")
        if not is_there or has_lost_files(Path(packages)):
            raise StoreError(f"The packages of --pip, {packages}, are gone. Submit it again.")
