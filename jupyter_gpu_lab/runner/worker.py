"""The process that runs the user's code."""

import atexit
import io
import marshal
import os
import signal
import socket
import sys
from pathlib import Path
from typing import NoReturn

from .. import checkpoint, debug
from ..debug import suppress
from ..errors import GpulabError, StoreError
from ..state.settings import hash_seed
from ..store.files import wait_for_file
from ..store.folder import JobFolder
from ..store.manifest import has_lost_files
from ..store.records import TEMPLATE_SCRIPT, Spec
from . import boards
from .channel import Channel


def work(
    folder: JobFolder,
    task: int,
    attempt: int,
    rank: int,
    control: socket.socket,
    variables: dict[str, str],
) -> NoReturn:
    spec, channel = folder.spec, Channel(control)
    hash_seed.restore_variable()
    os.environ.update(variables)
    debug.log_in(folder.home)
    if not os.path.isdir(os.environ.get("TMPDIR", "/")):
        del os.environ["TMPDIR"]
    if spec.packages:
        for name, path in (("PYTHONPATH", spec.packages), ("PATH", f"{spec.packages}/bin")):
            os.environ[name] = os.pathsep.join(filter(None, [path, os.environ.get(name)]))
    os.environ.setdefault("PYTHONUNBUFFERED", "1")
    sys.stdout, sys.stderr = sys.__stdout__, sys.__stderr__ = _unbuffered(1), _unbuffered(2)  # type: ignore[misc]
    if spec.requeue:
        _listen_for_warnings(folder, task, channel)
    channel.send(pid=os.getpid())
    boards.install()
    try:
        _enter(spec.cwd)
        _check_packages(folder)
        if spec.kind == "template":
            _prepare_template(folder, task)
        if spec.sweep and spec.argv:  # a program gets its task's parameters as options
            spec.argv += [f"--{name}={value}" for name, value in spec.sweep[task].items()]
        if spec.kind in ("command", "template"):
            _run_command(spec)
        if spec.kind == "script":
            _run_script(folder)
        from .cell import CellRun

        # Held to the end: a copy's __del__ would release what the notebook's object still uses.
        run = CellRun(folder, task, attempt, rank, channel)
        outcome, message = run.run()
    except checkpoint._Requeue:
        outcome, message = "requeue", ""
    except GpulabError as error:
        outcome, message = "failed", str(error)
    if channel.is_ours():
        if outcome == "completed":
            _leave_mpi()
        channel.send(outcome=outcome, message=message)
        atexit._run_exitfuncs()
    os._exit(0)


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
    if folder.spec.kind not in ("command", "template"):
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


def _prepare_template(folder: JobFolder, task: int) -> None:
    os.environ["GPULAB_PYTHON"] = sys.executable  # the image's, if we are in one
    folder.spec.argv = ["bash", str(folder.task(task).files / TEMPLATE_SCRIPT)]


def _leave_mpi() -> None:
    """mpi4py does this as Python exits. It waits for the other ranks, so it precedes our end."""
    mpi = sys.modules.get("mpi4py.MPI")
    if mpi and mpi.Is_initialized() and not mpi.Is_finalized():
        mpi.Finalize()


def _run_command(spec: Spec) -> NoReturn:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    debug.note_command(spec.argv[:1], "as the job's command")  # its arguments are the user's
    try:
        os.execvp(spec.argv[0], spec.argv)
    except OSError as error:
        raise GpulabError(f"Cannot run {spec.argv[0]!r}: {error.strerror}.") from None


def _run_script(folder: JobFolder) -> NoReturn:
    """As `python script.py` would, but from the source as it was at the submit."""
    import linecache
    import threading
    import traceback
    from importlib.util import decode_source
    from types import ModuleType

    from ..state.analysis.user_modules import SnapshotFinder

    spec = folder.spec
    snapshot = marshal.loads(folder.blobs().read((spec.inputs or {})["snapshot"]))
    path, source = snapshot.pop("__main__")
    SnapshotFinder(snapshot).install()
    sys.argv, status = spec.argv, 0
    sys.path[:0] = [os.path.dirname(path), *filter(None, [spec.packages])]
    sys.modules["__main__"] = main = ModuleType("__main__")
    main.__file__ = path
    try:
        code = compile(source, path, "exec", dont_inherit=True)
        linecache.cache[path] = (len(source), None, decode_source(source).splitlines(True), path)
        exec(code, vars(main))
    except SystemExit as stop:
        if not isinstance(stop.code, int | None):
            print(stop.code, file=sys.stderr)
        status = stop.code if isinstance(stop.code, int) else int(stop.code is not None)
    except checkpoint._Requeue:
        raise
    except BaseException as error:
        traceback.print_exception(error.with_traceback(error.__traceback__.tb_next))  # type: ignore[union-attr]
        status = 1
    boards.close_writers()
    threading._shutdown()  # type: ignore[attr-defined]
    atexit._run_exitfuncs()
    _flush_open_files()
    if status == 0:
        _leave_mpi()
    os._exit(status)


def _flush_open_files() -> None:
    """Python does this as it exits; we leave without unwinding into the supervisor's code."""
    import gc

    for kind in (io.TextIOWrapper, io.BufferedWriter | io.BufferedRandom):
        for each in gc.get_objects():
            with suppress(Exception):
                if issubclass(type(each), kind):
                    each.flush()
